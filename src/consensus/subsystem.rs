//! The consensus subsystem's data, its messages, and the trait through which its states do I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{LogId, LogIndex, NodeId};

/// Who leads the cluster, as this node sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// This node knows of no leader that a majority follows.
    #[default]
    Leaderless,
    /// This node leads. It has applied all that earlier leaders committed, and a majority has
    /// answered it within the last election timeout.
    Leading {
        /// The number of the election. It only rises, so it can serve as a fencing token.
        term: u64,
    },
    /// Another node leads, and this one has heard from it within the last election timeout.
    Following {
        /// The node that leads.
        leader: NodeId,
        /// The number of the election.
        term: u64,
    },
}

/// Why a proposal has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ProposalError {
    /// It is in no log, and never will be.
    NotTaken,
    /// Likewise, for lack of room on the leader's disk or on a majority's.
    Full,
    /// It may have been committed, or be committed yet.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no leader that a majority of the nodes follows")]
pub(crate) struct NoLeader;

pub(super) struct Consensus {
    pub(super) engine: Box<dyn RaftEngine>,
}

#[derive(Debug)]
pub(super) enum ConsensusMessage {
    /// With whether the node abstains.
    Started(bool),
    Tallied(VoterLogEnds),
    /// The engine's status has changed.
    Sampled(EngineStatus),
    /// The role has changed. The states raise this themselves.
    Observed(Role),
    /// The two newest checkpoints are of these seals.
    Checkpointed {
        newer: LogIndex,
        older: Option<LogIndex>,
    },
    Compacted,
    Failed(String),
    ShutDown,
}

/// Where the voters' logs end.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct VoterLogEnds {
    pub(super) own: Option<LogId>,
    pub(super) others: BTreeMap<NodeId, Option<LogId>>,
    pub(super) silent: usize,
}

impl VoterLogEnds {
    pub(super) fn allows(&self, candidate: Option<LogId>) -> bool {
        self.silent == 0 && self.others.values().chain([&self.own]).all(|last| *last <= candidate)
    }
}

/// The facts from which the states decide this node's [`Role`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct EngineStatus {
    pub(super) term: u64,
    /// The node that this one has voted for in `term`.
    pub(super) leader: NodeId,
    pub(super) state: EngineState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EngineState {
    Leader {
        /// An entry of this term has been applied, and so has everything from earlier terms.
        has_applied_own_term: bool,
        /// A quorum has answered within the last lease.
        has_lease: bool,
    },
    /// A follower or a learner.
    Follower {
        /// Within the last lease, a call has come from the leader while it had its quorum.
        hears_leader: bool,
    },
    Candidate,
}

/// The Raft engine. A call only enqueues, and `Failed` may come at any time.
#[cfg_attr(test, mockall::automock)]
pub(super) trait RaftEngine: Send {
    /// Answers `Started`, and from then on tells of roles and checkpoints.
    fn start(&self);
    /// Lets the rest of the node know.
    fn announce(&self, role: Role);
    /// Takes the checkpoint at `snapshot` for its snapshot, purges the log up to `purge`, and
    /// answers `Compacted`.
    fn compact(&self, snapshot: LogIndex, purge: Option<LogIndex>);
    /// Answers `Tallied`.
    fn tally(&self);
    /// Stands for election, which a node that abstains does not do by itself.
    fn campaign(&self);
    fn stop_abstaining(&self);
    /// Answers `ShutDown`.
    fn shut_down(&self);
}

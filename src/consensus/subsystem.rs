//! The consensus subsystem's data, its messages, and the trait through which its states drive the
//! Raft engine. It also defines the roles and errors that other subsystems see.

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

/// Why a proposed log entry has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ProposalError {
    /// The entry is in no log and never will be, so it is safe to propose it again.
    NotTaken,
    /// Like `NotTaken`, but because the leader or a majority lacks disk space.
    Full,
    /// The entry may have been committed, or may still be committed later.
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
    /// The engine has started. The value is whether the node abstains from elections, which it does
    /// while it may have lost acknowledged entries.
    Started(bool),
    /// The result of [`RaftEngine::poll_voters`].
    VotersPolled(VoterLogEnds),
    /// The engine's status has changed.
    StatusChanged(EngineStatus),
    /// The role has changed. The states raise this themselves.
    RoleChanged(Role),
    /// The log indexes of the two newest checkpoints, which are the catalog's snapshots on disk.
    Checkpointed {
        newer: LogIndex,
        older: Option<LogIndex>,
    },
    /// [`RaftEngine::compact_log`] has finished.
    LogCompacted,
    /// The engine has stopped with this fatal error.
    Failed(String),
    ShutDown,
}

/// The id of the last entry in each voter's log. `None` stands for an empty log.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct VoterLogEnds {
    pub(super) own: Option<LogId>,
    /// The other voters that have answered.
    pub(super) others: BTreeMap<NodeId, Option<LogId>>,
    /// How many voters must answer and have not.
    pub(super) silent: usize,
}

impl VoterLogEnds {
    /// Whether a node that abstains may vote for a candidate whose log ends at `candidate`. It may
    /// if all voters have answered, and none has a newer log.
    pub(super) fn allows_vote_for(&self, candidate: Option<LogId>) -> bool {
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
        /// A quorum has answered within the last election timeout.
        has_lease: bool,
    },
    /// A follower or a learner.
    Follower {
        /// Within the last election timeout, an append has come from a leader that had its quorum.
        hears_leader: bool,
    },
    Candidate,
}

/// The Raft engine. No method blocks: results arrive as messages, and `Failed` may arrive at any
/// time.
#[cfg_attr(test, mockall::automock)]
pub(super) trait RaftEngine: Send {
    /// Starts the engine. Sends `Started`, and from then on `StatusChanged` and `Checkpointed`.
    fn start(&self);
    /// Publishes the role to the rest of the node.
    fn publish_role(&self, role: Role);
    /// Takes the checkpoint at `snapshot` as the Raft snapshot, purges the log up to and including
    /// `purge`, and sends `LogCompacted`.
    fn compact_log(&self, snapshot: LogIndex, purge: Option<LogIndex>);
    /// Asks the voters where their logs end, and sends `VotersPolled`.
    fn poll_voters(&self);
    /// Stands for election, which a node that abstains does not do by itself.
    fn campaign(&self);
    /// Stores that the node no longer abstains, and lets the engine stand for election by itself.
    fn stop_abstaining(&self);
    /// Stops the engine, and sends `ShutDown`.
    fn shut_down(&self);
}

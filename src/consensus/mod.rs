//! Agreement on the log, by openraft. No other folder names that crate, and none of its types is
//! stored or sent.

mod abstention;
mod barrier;
mod engine;
mod follower_acks;
mod shared;
mod status;
mod writer;

mod log;
mod machine;
mod membership;
mod network;
mod service;
mod shared_read;
mod snapshot;
mod states;
#[cfg(test)]
pub(crate) mod tests;

mod types;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Policy, StartError, System};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc, watch};

pub(crate) use self::barrier::ReadBarrier;
use self::engine::OpenRaft;
pub(crate) use self::status::{ClusterStatus, FollowerProgress};
pub(crate) use self::writer::LogWriter;

pub(crate) use self::membership::{MemberControl, MembershipChange, secede};
pub(crate) use self::shared_read::SharedRead;
pub(crate) use self::snapshot::{OfferedSnapshot, SnapshotInstaller};
use crate::model::{LogId, LogIndex, NodeId, limits};
use crate::network::PeerNetwork;
use crate::storage::Store;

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

struct Consensus {
    engine: Box<dyn RaftEngine>,
}

#[derive(Debug)]
enum ConsensusMessage {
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
struct VoterLogEnds {
    own: Option<LogId>,
    others: BTreeMap<NodeId, Option<LogId>>,
    silent: usize,
}

impl VoterLogEnds {
    fn allows(&self, candidate: Option<LogId>) -> bool {
        self.silent == 0 && self.others.values().chain([&self.own]).all(|last| *last <= candidate)
    }
}

/// The facts from which the states decide this node's [`Role`].
#[derive(Clone, Copy, Debug, PartialEq)]
struct EngineStatus {
    term: u64,
    /// The node that this one has voted for in `term`.
    leader: NodeId,
    state: EngineState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum EngineState {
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
trait RaftEngine: Send {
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

/// One of each handle of consensus, for the code that starts a subsystem to pick from.
#[derive(Clone)]
pub(crate) struct Group {
    pub(crate) status: ClusterStatus,
    pub(crate) writer: LogWriter,
    pub(crate) barrier: ReadBarrier,
    pub(crate) control: MemberControl,
    pub(crate) snapshots: SnapshotInstaller,
}

/// Starts the Raft engine. `lease` is how long a leader may act without hearing from a quorum, and
/// also how long followers wait for a silent leader.
pub(crate) async fn start(
    system: &System,
    store: Store,
    network: PeerNetwork,
    lease: Duration,
) -> Result<Group, StartError> {
    let (proposals, inbox) = mpsc::unbounded_channel();
    let (announcer, role) = watch::channel(Role::Leaderless);
    let shared = Arc::new(shared::GroupShared {
        store,
        network,
        clock: system.clock(),
        lease,
        raft: Default::default(),
        proposals,
        role,
        members: Default::default(),
        heard: Default::default(),
        heard_committed: Default::default(),
        caught_up: Default::default(),
        reads: Default::default(),
        full: Default::default(),
        heard_full: false.into(),
        backing: Default::default(),
        forwarded: Semaphore::new(limits::FORWARDED_BYTES).into(),
    });
    shared.network.serve(&service::ROUTES, Arc::new(service::RaftService(shared.clone())));
    let group = Group {
        status: ClusterStatus(shared.clone()),
        writer: LogWriter(shared.clone()),
        barrier: ReadBarrier(shared.clone()),
        control: MemberControl(shared.clone()),
        snapshots: SnapshotInstaller(shared.clone()),
    };
    let mut channels = Some((inbox, announcer));
    let actor = system.actor().policy(Policy::Stop).start_deadline(limits::REPLAY);
    let started = actor.start(move |scope| {
        let (inbox, announcer) = channels.take().expect("consensus is never restarted");
        Consensus { engine: Box::new(OpenRaft::new(scope, shared.clone(), inbox, announcer)) }
    });
    started.await.map(|_| group)
}

#[cfg(any(test, feature = "testing"))]
pub(crate) fn read_call(payload: bytes::Bytes) {
    let _ =
        wire::unpack::<wire::AppendCall>(payload.clone()).map(|(head, data)| head.request(data));
    _ = (wire::unpack::<wire::VoteCall>(payload.clone()), OfferedSnapshot::parse(payload));
}

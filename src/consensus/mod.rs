//! Agreement on the log, by openraft. No other folder names that crate, and none of its types is
//! stored or sent.

mod abstention;
mod engine;
mod follower_acks;
mod group;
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

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Policy, StartError, System};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc, watch};

use self::abstention::VoterLogEnds;
use self::engine::OpenRaft;
pub(crate) use self::group::Group;
pub(crate) use self::membership::{FollowerProgress, MembershipChange, secede};
pub(crate) use self::shared_read::SharedRead;
pub(crate) use self::snapshot::OfferedSnapshot;
use crate::model::{LogIndex, NodeId, limits};
use crate::network::PeerNetwork;
use crate::storage::Store;

/// Who takes proposals now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Leaderless,
    /// This node, which has applied all that earlier terms committed, and has its lease.
    Leading {
        term: u64,
    },
    Following {
        leader: NodeId,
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

/// `lease` is also how long a silent leader is waited for.
pub(crate) async fn start(
    system: &System,
    store: Store,
    network: PeerNetwork,
    lease: Duration,
) -> Result<Group, StartError> {
    let ((proposals, inbox), (announcer, role)) =
        (mpsc::unbounded_channel(), watch::channel(Role::Leaderless));
    let (raft, members, heard, heard_committed, caught_up, reads, full) = Default::default();
    let shared = group::GroupShared {
        store,
        network,
        clock: system.clock(),
        lease,
        raft,
        proposals,
        role,
        members,
        heard,
        heard_committed,
        caught_up,
        reads,
        full,
        heard_full: false.into(),
        backing: watch::Sender::default(),
        forwarded: Semaphore::new(limits::FORWARDED_BYTES).into(),
    };
    let (group, mut once) = (Group(shared.into()), Some((inbox, announcer)));
    group.0.network.serve(&service::ROUTES, Arc::new(group.clone()));
    let (actor, handle) =
        (system.actor().policy(Policy::Stop).start_deadline(limits::REPLAY), group.clone());
    let started = actor.start(move |scope| {
        let (inbox, announcer) = once.take().expect("consensus is never restarted");
        Consensus { engine: Box::new(OpenRaft::new(scope, handle.clone(), inbox, announcer)) }
    });
    started.await.map(|_| group)
}

#[cfg(any(test, feature = "testing"))]
pub(crate) fn read_call(payload: bytes::Bytes) {
    let _ =
        wire::unpack::<wire::AppendCall>(payload.clone()).map(|(head, data)| head.request(data));
    _ = (wire::unpack::<wire::VoteCall>(payload.clone()), OfferedSnapshot::parse(payload));
}

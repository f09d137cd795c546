//! The consensus subsystem replicates the log with Raft, using the openraft crate (the "engine").
//! No other folder names that crate, and none of its types is stored or sent. [`start`] returns a
//! [`Group`], the handles through which the rest of the node uses the Raft group.
//!
//! | Files | Purpose |
//! |---|---|
//! | `writer`, `barrier`, `status`, `membership`, `snapshot` | One handle each. |
//! | `shared` | The state that the handles and the engine share. |
//! | `subsystem`, `states` | The state machine, which decides this node's [`Role`]. |
//! | `engine` | Runs openraft for that state machine. |
//! | `log`, `machine`, `network`, `types` | Adapt our storage, network and types to openraft. |
//! | `service`, `wire` | Answer peers' calls, and define their encoding. |
//! | `abstention` | Lets a node that may have lost entries vote safely. |

mod abstention;
mod barrier;
mod engine;
mod follower_acks;
mod group;
mod shared;
mod status;
mod writer;

#[cfg(test)]
pub(crate) mod exploration;
mod log;
mod machine;
mod membership;
mod network;
mod service;
mod shared_read;
mod snapshot;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

mod types;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Policy, StartError, System};
use tokio::sync::{Semaphore, mpsc, watch};

pub(crate) use self::barrier::ReadBarrier;
use self::engine::OpenRaft;
pub(crate) use self::group::Group;
pub(crate) use self::membership::{MemberControl, MembershipChange, become_only_member};
pub(crate) use self::shared_read::SharedRead;
pub(crate) use self::snapshot::{OfferedSnapshot, SnapshotInstaller};
pub(crate) use self::status::{ClusterStatus, FollowerProgress};
#[cfg(test)]
use self::subsystem::MockRaftEngine;
pub use self::subsystem::Role;
use self::subsystem::{
    Consensus, ConsensusMessage, EngineState, EngineStatus, RaftEngine, VoterLogEnds,
};
pub(crate) use self::subsystem::{NoLeader, ProposalError};
pub(crate) use self::writer::LogWriter;
use crate::model::limits;
use crate::network::PeerNetwork;
use crate::storage::Store;

/// Starts the Raft engine. `lease` is how long a leader may act without hearing from a quorum, and
/// also how long followers wait for a silent leader.
pub(crate) async fn start(
    system: &System,
    store: Store,
    network: PeerNetwork,
    lease: Duration,
) -> Result<Group, StartError> {
    let (proposals, proposal_queue) = mpsc::unbounded_channel();
    let (role_sender, role) = watch::channel(Role::Leaderless);
    let shared = Arc::new(shared::GroupShared {
        store,
        network,
        clock: system.clock(),
        lease,
        raft: Default::default(),
        proposals,
        role,
        members: Default::default(),
        last_leader_contact: Default::default(),
        leader_committed: Default::default(),
        last_barrier_start: Default::default(),
        shared_read_index: Default::default(),
        handed_over_term: 0.into(),
        full_followers: Default::default(),
        last_forwarded: Default::default(),
        leader_refuses_events: false.into(),
        follower_acks: Default::default(),
        forwarded_budget: Semaphore::new(limits::FORWARDED_BYTES).into(),
    });
    shared.network.serve(&service::ROUTES, Arc::new(service::RaftService(shared.clone())));
    let group = Group {
        status: ClusterStatus(shared.clone()),
        writer: LogWriter(shared.clone()),
        barrier: ReadBarrier(shared.clone()),
        control: MemberControl(shared.clone()),
        snapshots: SnapshotInstaller(shared.clone()),
    };

    let actor = system.actor().policy(Policy::Stop).start_deadline(limits::LOG_REPLAY_TIMEOUT);
    let started = actor.start_once(move |scope| Consensus {
        engine: Box::new(OpenRaft::new(scope, shared.clone(), proposal_queue, role_sender)),
    });
    started.await.map(|_| group)
}

/// Runs the parsers of peers' Raft calls on `payload` and discards the results, for fuzz tests.
#[cfg(any(test, feature = "testing"))]
pub(crate) fn fuzz_call_parsers(payload: bytes::Bytes) {
    let _ = wire::unpack::<wire::AppendCall>(payload.clone())
        .map(|(head, data)| head.into_request(data));
    _ = (wire::unpack::<wire::VoteCall>(payload.clone()), OfferedSnapshot::parse(payload));
}

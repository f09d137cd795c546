//! Runs openraft (the "engine") for the consensus states, and reports what it does as messages.
//!
//! The "lease" is the `election_timeout` setting: how long a leader may act without hearing from a
//! quorum. A node "abstains" from elections while it may have lost acknowledged entries.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Address, Scope};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::{Config, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::abstention::poll_voters;
use super::log::RaftLog;
use super::machine::CatalogMachine;
use super::network::PeerClients;
use super::shared::{GroupShared, Proposal, Raft};
use super::states::role_of;
use super::status::ClusterStatus;
use super::types::RaftTypes;
use super::wire::ServiceError;
use super::{Consensus, ConsensusMessage, EngineState, EngineStatus, RaftEngine, Role};
use crate::model::{LogIndex, Members, Vote};
use crate::storage::ChunkStore;

type ProposalQueue = mpsc::UnboundedReceiver<Proposal>;

/// The I/O half of the consensus subsystem.
pub(super) struct OpenRaft {
    scope: Scope<Consensus>,
    group: Arc<GroupShared>,
    /// `None` once `start` has taken it.
    proposal_queue: Mutex<Option<ProposalQueue>>,
    role_sender: watch::Sender<Role>,
}

/// openraft's settings. A follower that hears from no leader stands for election after one lease
/// plus a random 0.6 to 1 lease.
fn config(lease: Duration, abstaining: bool) -> Config {
    let lease = lease.as_millis() as u64;
    Config {
        election_timeout_max: lease,
        election_timeout_min: lease * 3 / 5,
        heartbeat_interval: lease / 5,
        enable_pre_vote: Some(true),
        enable_elect: !abstaining,
        backoff: "10ms 20ms 40ms ...200ms".into(),
        // A leader that resumed its term after a restart could give one log id to two entries.
        enable_leader_restore: Some(false),
        // A follower may lose entries to damage, and then abstains until it has them again.
        allow_log_reversion: Some(true),
        // The states ask for each snapshot and each purge, when storage has written a checkpoint.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

impl OpenRaft {
    pub(super) fn new(
        scope: &Scope<Consensus>,
        group: Arc<GroupShared>,
        proposal_queue: ProposalQueue,
        role_sender: watch::Sender<Role>,
    ) -> Self {
        OpenRaft {
            scope: scope.clone(),
            group,
            proposal_queue: Some(proposal_queue).into(),
            role_sender,
        }
    }
}

impl Drop for OpenRaft {
    // After a panic, the states have not shut the engine down. Dropping our handle would not stop
    // it, because its own tasks hold handles too.
    fn drop(&mut self) {
        if let Some((raft, runtime)) =
            self.group.raft.write().take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(async move { raft.shutdown().await });
        }
    }
}

impl RaftEngine for OpenRaft {
    fn start(&self) {
        let group = self.group.clone();
        let address = self.scope.address().clone();
        let Some(proposal_queue) = self.proposal_queue.lock().take() else { return };
        self.scope.spawn_for("engine", async move {
            let raft = match start_raft(&group).await {
                Ok(raft) => raft,
                Err(error) => return ConsensusMessage::Failed(error.to_string()),
            };
            address.tell(ConsensusMessage::Started(group.store.metadata.is_abstaining()));
            tokio::select! {
                biased;
                () = submit_proposals(&raft, proposal_queue) => {}
                () = report_status(&raft, &group, &address) => {}
                () = report_checkpoints(&group.store.chunks, &address) => {}
            }
            ConsensusMessage::Failed(
                raft.with_raft_state(|_| ()).await.err().unwrap_or(Fatal::Stopped).to_string(),
            )
        });
    }

    fn publish_role(&self, role: Role) {
        self.role_sender.send_replace(role);
    }

    fn compact_log(&self, snapshot: LogIndex, purge: Option<LogIndex>) {
        let Ok(raft) = self.group.raft() else { return };
        self.scope.spawn_for("compaction", async move {
            match snapshot_and_purge(&raft, snapshot, purge).await {
                Ok(()) => ConsensusMessage::LogCompacted,
                Err(fatal) => ConsensusMessage::Failed(fatal.to_string()),
            }
        });
    }

    fn poll_voters(&self) {
        let group = self.group.clone();
        self.scope.spawn_for("voter poll", async move {
            ConsensusMessage::VotersPolled(poll_voters(&group).await)
        });
    }

    fn campaign(&self) {
        let Ok(raft) = self.group.raft() else { return };
        self.scope.spawn("campaign", async move { _ = raft.trigger().elect(true).await });
    }

    fn stop_abstaining(&self) {
        let Ok(raft) = self.group.raft() else { return };
        let store = self.group.store.clone();
        self.scope.spawn("end of abstention", async move {
            if store.metadata.stop_abstaining().await.is_ok() {
                tracing::info!(
                    "this node has every entry that it may have lost, so it votes again"
                );
                raft.runtime_config().elect(true);
            }
        });
    }

    fn shut_down(&self) {
        let raft = self.group.raft.write().take();
        self.scope.spawn_for("shutdown", async move {
            if let Some(raft) = raft {
                let _ = raft.shutdown().await;
            }
            ConsensusMessage::ShutDown
        });
    }
}

/// Starts the engine and stores it in `group`. A cluster's only voter stands for election at once.
async fn start_raft(group: &Arc<GroupShared>) -> Result<Raft, ServiceError> {
    let config = Arc::new(config(group.lease, group.store.metadata.is_abstaining()).validate()?);
    let store = &group.store;
    let raft = Raft::new(
        store.metadata.node(),
        config,
        PeerClients(group.clone()),
        RaftLog::new(store),
        CatalogMachine::new(store),
    );
    // Seed openraft's random timeouts, so that a simulation can be repeated from its own seed.
    #[cfg(test)]
    let raft = <RaftTypes as openraft::RaftTypeConfig>::AsyncRuntime::scope(
        store.metadata.node().0 ^ store.metadata.vote().map_or(0, |it| it.term),
        raft,
    );
    let raft = raft.await?;
    *group.raft.write() = Some(raft.clone());
    let members = raft
        .with_raft_state(|state| Members::from(state.membership_state.effective().membership()))
        .await?;
    group.members.send_replace(members);
    if ClusterStatus(group.clone()).is_only_voter() {
        raft.trigger().elect(false).await?;
    }
    Ok(raft)
}

/// Passes queued proposals to the engine, in order. Returns only when the engine has stopped.
async fn submit_proposals(raft: &Raft, mut proposal_queue: ProposalQueue) {
    while let Some((command, callback)) = proposal_queue.recv().await {
        if raft.client_write_ff(command, Some(callback)).await.is_err() {
            return;
        }
    }
    std::future::pending().await
}

/// Sends `StatusChanged` whenever the engine's status has changed, and publishes the members.
/// Returns only when the engine has stopped.
async fn report_status(raft: &Raft, group: &Arc<GroupShared>, address: &Address<Consensus>) {
    let cluster = ClusterStatus(group.clone());
    let mut server = raft.server_metrics();
    let mut data = raft.data_metrics();
    let mut last_status = None;
    let mut last_membership = None;
    loop {
        let (state, vote, membership) = {
            let it = server.borrow_and_update();
            (it.state, Vote::from(it.vote), it.membership_config.clone())
        };
        if membership.log_id().is_some()
            && last_membership.replace(*membership.log_id()) != Some(*membership.log_id())
        {
            group.members.send_replace(membership.membership().into());
        }
        let Vote { term, leader, .. } = vote;
        let last_applied = data.borrow_and_update().last_applied.map(|it| it.leader_id);
        let last_contact = *group.last_leader_contact.lock();
        let state = match state {
            ServerState::Leader => EngineState::Leader {
                has_applied_own_term: last_applied
                    .is_some_and(|it| (it.term, it.node_id) == (term, leader)),
                has_lease: !cluster.lacks_leader_lease(),
            },
            ServerState::Follower | ServerState::Learner => EngineState::Follower {
                hears_leader: last_contact.is_some_and(|(sender_vote, at)| {
                    sender_vote == vote && at.elapsed() < group.lease
                }),
            },
            _ => EngineState::Candidate,
        };
        let status = EngineStatus { term, leader, state };
        if last_status.replace(status) != Some(status) {
            address.tell(ConsensusMessage::StatusChanged(status));
        }
        // The data metrics change with every entry, so they are watched only while there is no
        // leader. Nothing signals that a lease has expired, so it is polled. The exception is the
        // lease of a cluster's only voter, which cannot expire.
        let has_endless_lease =
            matches!(state, EngineState::Leader { .. }) && cluster.is_only_voter();
        let changed = tokio::select! {
            biased;
            changed = server.changed() => changed,
            changed = data.changed(), if role_of(status) == Role::Leaderless => changed,
            () = tokio::time::sleep(group.lease / 10), if !has_endless_lease => Ok(()),
        };
        if changed.is_err() {
            return;
        }
    }
}

/// Sends `Checkpointed` for the present checkpoints, if any, and again whenever they change.
async fn report_checkpoints(chunks: &ChunkStore, address: &Address<Consensus>) {
    let mut checkpoints = chunks.checkpoints();
    loop {
        let it = checkpoints.borrow_and_update().clone();
        if let Some(newer) = it.newer {
            address.tell(ConsensusMessage::Checkpointed {
                newer: newer.seal.index,
                older: it.older.map(|it| it.seal.index),
            });
        }
        if checkpoints.changed().await.is_err() {
            return;
        }
    }
}

/// Makes the engine take the checkpoint at `snapshot` as its snapshot, and then purge the log up to
/// and including `purge`.
async fn snapshot_and_purge(
    raft: &Raft,
    snapshot: LogIndex,
    purge: Option<LogIndex>,
) -> Result<(), Fatal<RaftTypes>> {
    let reached = |id: Option<openraft::type_config::alias::LogIdOf<RaftTypes>>| {
        id.is_some_and(|id| id.index >= snapshot.0)
    };
    let mut data = raft.data_metrics();
    let mut is_requested = false;
    loop {
        let (applied, has_snapshot) = {
            let it = data.borrow_and_update();
            (reached(it.last_applied), reached(it.snapshot))
        };
        if has_snapshot {
            break;
        }
        // A checkpoint can be on disk before the engine knows that the checkpoint's last entry was
        // applied, so wait for that before asking for the snapshot.
        if applied && !std::mem::replace(&mut is_requested, true) {
            raft.trigger().snapshot().await?;
        }
        data.changed().await.map_err(|_| Fatal::Stopped)?;
    }
    match purge {
        Some(through) => raft.trigger().purge_log(through.0).await,
        None => Ok(()),
    }
}

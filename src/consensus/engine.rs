//! Runs openraft for the states.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Address, Scope};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::{Config, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::group::Proposal;
use super::log::RaftLog;
use super::machine::CatalogMachine;
use super::network::PeerClients;
use super::service::ServiceError;
use super::types::RaftTypes;
use super::{Consensus, ConsensusMessage, Group, RaftEngine, Role};
use crate::model::{LogIndex, Members, Vote};
use crate::storage::Store;

pub(super) type Raft = openraft::Raft<RaftTypes, CatalogMachine>;
type ProposalQueue = mpsc::UnboundedReceiver<Proposal>;

pub(super) struct OpenRaft {
    scope: Scope<Consensus>,
    group: Group,
    inbox: Mutex<Option<ProposalQueue>>,
    announcer: watch::Sender<Role>,
}

/// A follower stands for election after the lease and a further 0.6 to 1 of it.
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
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

impl OpenRaft {
    pub(super) fn new(
        scope: &Scope<Consensus>,
        group: Group,
        inbox: ProposalQueue,
        announcer: watch::Sender<Role>,
    ) -> Self {
        OpenRaft { scope: scope.clone(), group, inbox: Some(inbox).into(), announcer }
    }
}

impl Drop for OpenRaft {
    // After a panic the states have not shut it down, and its own tasks hold handles to it.
    fn drop(&mut self) {
        if let Some((raft, runtime)) =
            self.group.0.raft.write().take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(async move { raft.shutdown().await });
        }
    }
}

impl RaftEngine for OpenRaft {
    fn start(&self) {
        let (group, address) = (self.group.clone(), self.scope.address().clone());
        let Some(inbox) = self.inbox.lock().take() else { return };
        self.scope.spawn_for("engine", async move {
            let raft = match start(&group).await {
                Ok(raft) => raft,
                Err(error) => return ConsensusMessage::Failed(error.to_string()),
            };
            address.tell(ConsensusMessage::Started(group.0.store.is_abstaining()));
            tokio::select! {
                biased;
                () = propose(&raft, inbox) => {}
                () = observe(&raft, &group, &address) => {}
                () = follow_checkpoints(&group.0.store, &address) => {}
            }
            ConsensusMessage::Failed(
                raft.with_raft_state(|_| ()).await.err().unwrap_or(Fatal::Stopped).to_string(),
            )
        });
    }

    fn announce(&self, role: Role) {
        self.announcer.send_replace(role);
    }

    fn compact(&self, snapshot: LogIndex, purge: Option<LogIndex>) {
        let Ok(raft) = self.group.raft() else { return };
        self.scope.spawn_for("compaction", async move {
            match compact(&raft, snapshot, purge).await {
                Ok(()) => ConsensusMessage::Compacted,
                Err(fatal) => ConsensusMessage::Failed(fatal.to_string()),
            }
        });
    }

    fn tally(&self) {
        let group = self.group.clone();
        self.scope
            .spawn_for("tally", async move { ConsensusMessage::Tallied(group.tally().await) });
    }

    fn campaign(&self) {
        let Ok(raft) = self.group.raft() else { return };
        self.scope.spawn("campaign", async move { _ = raft.trigger().elect(true).await });
    }

    fn stop_abstaining(&self) {
        let (Ok(raft), store) = (self.group.raft(), self.group.0.store.clone()) else { return };
        self.scope.spawn("end of abstention", async move {
            if store.stop_abstaining().await.is_ok() {
                tracing::info!("this node has all that it may have lost, and votes again");
                raft.runtime_config().elect(true);
            }
        });
    }

    fn shut_down(&self) {
        let raft = self.group.0.raft.write().take();
        self.scope.spawn_for("shutdown", async move {
            if let Some(raft) = raft {
                let _ = raft.shutdown().await;
            }
            ConsensusMessage::ShutDown
        });
    }
}

async fn start(group: &Group) -> Result<Raft, ServiceError> {
    let (config, store) = (
        Arc::new(config(group.0.lease, group.0.store.is_abstaining()).validate()?),
        &group.0.store,
    );
    let raft = Raft::new(
        store.node(),
        config,
        PeerClients(group.clone()),
        RaftLog(store.clone()),
        CatalogMachine(store.clone()),
    );
    // Its timeouts must follow from a simulation's seed too.
    #[cfg(test)]
    let raft = <RaftTypes as openraft::RaftTypeConfig>::AsyncRuntime::scope(
        store.node().0 ^ store.vote().map_or(0, |it| it.term),
        raft,
    );
    let raft = raft.await?;
    *group.0.raft.write() = Some(raft.clone());
    let members = raft
        .with_raft_state(|state| Members::from(state.membership_state.effective().membership()))
        .await?;
    group.0.members.send_replace(members);
    if group.is_only_voter() {
        raft.trigger().elect(false).await?;
    }
    Ok(raft)
}

/// This and the next two return only when the engine has ended.
async fn propose(raft: &Raft, mut inbox: ProposalQueue) {
    while let Some((command, callback)) = inbox.recv().await {
        if raft.client_write_ff(command, Some(callback)).await.is_err() {
            return;
        }
    }
    std::future::pending().await
}

async fn observe(raft: &Raft, group: &Group, address: &Address<Consensus>) {
    let (mut server, mut data, mut told) =
        (raft.server_metrics(), raft.data_metrics(), Role::Leaderless);
    let mut known = None;
    loop {
        let (state, vote, membership) = {
            let it = server.borrow_and_update();
            (it.state, Vote::from(it.vote), it.membership_config.clone())
        };
        if membership.log_id().is_some()
            && known.replace(*membership.log_id()) != Some(*membership.log_id())
        {
            group.0.members.send_replace(membership.membership().into());
        }
        let (Vote { term, leader, .. }, alone) = (vote, group.is_only_voter());
        let applied = data
            .borrow_and_update()
            .last_applied
            .is_some_and(|it| (it.leader_id.term, it.leader_id.node_id) == (term, leader));
        let heard = group
            .0
            .heard
            .lock()
            .is_some_and(|(whom, at)| whom == vote && at.elapsed() < group.0.lease);
        // The engine goes on calling a node the leader when it has long been cut off.
        let role = match state {
            ServerState::Leader if applied && !group.has_lapsed() => Role::Leading { term },
            ServerState::Follower | ServerState::Learner if heard => {
                Role::Following { leader, term }
            }
            _ => Role::Leaderless,
        };
        if std::mem::replace(&mut told, role) != role {
            address.tell(ConsensusMessage::Observed(role));
        }
        let changed = tokio::select! {
            biased;
            changed = server.changed() => changed,
            changed = data.changed(), if role == Role::Leaderless => changed,
            () = tokio::time::sleep(group.0.lease / 10), if !alone || state != ServerState::Leader => Ok(()),
        };
        if changed.is_err() {
            return;
        }
    }
}

async fn follow_checkpoints(store: &Store, address: &Address<Consensus>) {
    let mut checkpoints = store.checkpoints();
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

async fn compact(
    raft: &Raft,
    snapshot: LogIndex,
    purge: Option<LogIndex>,
) -> Result<(), Fatal<RaftTypes>> {
    let reached = |id: Option<openraft::type_config::alias::LogIdOf<RaftTypes>>| {
        id.is_some_and(|id| id.index >= snapshot.0)
    };
    let (mut data, mut asked) = (raft.data_metrics(), false);
    loop {
        let (applied, taken) = {
            let it = data.borrow_and_update();
            (reached(it.last_applied), reached(it.snapshot))
        };
        if taken {
            break;
        }
        // A checkpoint can be on disk before the engine has heard that its seal was applied.
        if applied && !std::mem::replace(&mut asked, true) {
            raft.trigger().snapshot().await?;
        }
        data.changed().await.map_err(|_| Fatal::Stopped)?;
    }
    match purge {
        Some(through) => raft.trigger().purge_log(through.0).await,
        None => Ok(()),
    }
}

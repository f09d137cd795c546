//! Runs openraft for the states.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use nightdesk_actors::{Address, Scope};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::{Config, ReadPolicy, ServerState, SnapshotPolicy};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, watch};

use super::log::Log;
use super::machine::Machine;
use super::network::Nobody;
use super::types::{Callback, Command, Types, WriteResult};
use super::{Consensus, Engine, NoLeader, Request, Role};
use crate::model::{LogIndex, Member};
use crate::storage::Store;

type Raft = openraft::Raft<Types, Machine>;
type Inbox = mpsc::UnboundedReceiver<(Command, Callback<WriteResult>)>;

/// Holds the engine while it runs.
#[derive(Clone, Default)]
pub(super) struct RaftSlot(Arc<RwLock<Option<Raft>>>);

impl RaftSlot {
    fn get(&self) -> Option<Raft> {
        self.0.read().clone()
    }

    /// Asks a quorum, never the lease: a follower that has restarted has forgotten that.
    pub(super) async fn confirm(&self) -> Result<(), NoLeader> {
        let confirmed =
            self.get().ok_or(NoLeader)?.ensure_linearizable(ReadPolicy::ReadIndex).await;
        confirmed.map(drop).map_err(|_| NoLeader)
    }
}

pub(super) struct OpenRaft {
    scope: Scope<Consensus>,
    store: Store,
    raft: RaftSlot,
    inbox: Mutex<Option<Inbox>>,
    announcer: watch::Sender<Role>,
}

fn config() -> Config {
    Config {
        // A leader that resumed its term after a restart could give one log id to two entries.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

impl OpenRaft {
    pub(super) fn new(
        scope: &Scope<Consensus>,
        store: Store,
        raft: RaftSlot,
        inbox: Inbox,
        announcer: watch::Sender<Role>,
    ) -> Self {
        OpenRaft { scope: scope.clone(), store, raft, inbox: Some(inbox).into(), announcer }
    }
}

impl Drop for OpenRaft {
    // After a panic nobody shuts it down, but it ends with its last handle.
    fn drop(&mut self) {
        self.raft.0.write().take();
    }
}

impl Engine for OpenRaft {
    fn start(&self) {
        let (store, slot, address) =
            (self.store.clone(), self.raft.clone(), self.scope.address().clone());
        let Some(inbox) = self.inbox.lock().take() else { return };
        self.scope.spawn_for("engine", async move {
            let raft = match start(&store).await {
                Ok(raft) => raft,
                Err(error) => return Request::Failed(error.to_string()),
            };
            *slot.0.write() = Some(raft.clone());
            address.tell(Request::Started);
            tokio::select! {
                biased;
                () = propose(&raft, inbox) => {}
                () = observe(&raft, &address) => {}
                () = follow_checkpoints(&store, &address) => {}
            }
            Request::Failed(
                raft.with_raft_state(|_| ()).await.err().unwrap_or(Fatal::Stopped).to_string(),
            )
        });
    }

    fn announce(&self, role: Role) {
        self.announcer.send_replace(role);
    }

    fn compact(&self, snapshot: LogIndex, purge: Option<LogIndex>) {
        let Some(raft) = self.raft.get() else { return };
        self.scope.spawn_for("compaction", async move {
            match compact(&raft, snapshot, purge).await {
                Ok(()) => Request::Compacted,
                Err(fatal) => Request::Failed(fatal.to_string()),
            }
        });
    }

    fn shut_down(&self) {
        let raft = self.raft.get();
        self.scope.spawn_for("shutdown", async move {
            if let Some(raft) = raft {
                let _ = raft.shutdown().await;
            }
            Request::ShutDown
        });
    }
}

async fn start(store: &Store) -> Result<Raft, Box<dyn Error + Send + Sync>> {
    let config = Arc::new(config().validate()?);
    let raft =
        Raft::new(store.node(), config, Nobody, Log(store.clone()), Machine(store.clone())).await?;
    if store.bounds().1.is_none() {
        raft.initialize(BTreeMap::from([(store.node(), Member::default())])).await?;
    } else {
        raft.trigger().elect(false).await?;
    }
    Ok(raft)
}

/// This and the next two return only when the engine has ended.
async fn propose(raft: &Raft, mut inbox: Inbox) {
    while let Some((command, callback)) = inbox.recv().await {
        if raft.client_write_ff(command, Some(callback)).await.is_err() {
            return;
        }
    }
    std::future::pending().await
}

async fn observe(raft: &Raft, address: &Address<Consensus>) {
    let (mut server, mut data, mut told) =
        (raft.server_metrics(), raft.data_metrics(), Role::Leaderless);
    loop {
        let (state, vote, leader) = {
            let it = server.borrow_and_update();
            (it.state, it.vote, it.current_leader)
        };
        let applied =
            data.borrow_and_update().last_applied.is_some_and(|it| it.leader_id == vote.leader_id);
        let term = vote.leader_id.term;
        let role = match (state, leader) {
            (ServerState::Leader, _) if applied => Role::Leading { term },
            (ServerState::Follower | ServerState::Learner, Some(leader)) if applied => {
                Role::Following { leader, term }
            }
            _ => Role::Leaderless,
        };
        if std::mem::replace(&mut told, role) != role {
            address.tell(Request::Observed(role));
        }
        let changed = tokio::select! {
            changed = server.changed() => changed,
            changed = data.changed(), if !applied => changed,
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
            address.tell(Request::Checkpointed {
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
) -> Result<(), Fatal<Types>> {
    let reached = |id: Option<openraft::type_config::alias::LogIdOf<Types>>| {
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

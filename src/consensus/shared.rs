//! The state that the Raft engine and all the handles of consensus share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use nightdesk_states::Clock;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::Instant;

use super::follower_acks::FollowerAcks;
use super::machine::CatalogMachine;
use super::types::{Callback, ProposedEntry, RaftTypes, WriteResult};
use super::{NoLeader, Role, SharedRead};
use crate::model::{LogIndex, Members, NodeId, Vote};
use crate::network::PeerNetwork;
use crate::storage::Store;

pub(super) type Raft = openraft::Raft<RaftTypes, CatalogMachine>;
pub(super) type Proposal = (ProposedEntry, Callback<WriteResult>);

pub(super) struct GroupShared {
    pub(super) store: Store,
    pub(super) network: PeerNetwork,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) lease: Duration,
    /// While the engine runs.
    pub(super) raft: RwLock<Option<Raft>>,
    /// Unbounded, since each proposer bounds what it has under way.
    pub(super) proposals: mpsc::UnboundedSender<Proposal>,
    pub(super) role: watch::Receiver<Role>,
    /// The newest in the log, committed or not.
    pub(super) members: watch::Sender<Members>,
    /// When a leader that had its quorum was last heard.
    pub(super) heard: Mutex<Option<(Vote, Instant)>>,
    /// The last entry that a leader has called committed.
    pub(super) heard_committed: AtomicU64,
    /// When the last catch-up that succeeded began.
    pub(super) caught_up: Mutex<Option<Instant>>,
    pub(super) reads: SharedRead<Result<LogIndex, NoLeader>>,
    pub(super) backing: watch::Sender<FollowerAcks>,
    /// The followers whose last word was that their disks are full.
    pub(super) full: Mutex<std::collections::BTreeSet<NodeId>>,
    /// The leader's last word was that it refuses events for lack of disk space.
    pub(super) heard_full: AtomicBool,
    /// For what followers have forwarded, until this node's own disk has it.
    pub(super) forwarded: Arc<Semaphore>,
}

impl GroupShared {
    pub(super) fn role(&self) -> Role {
        *self.role.borrow()
    }

    pub(super) fn is_backed(&self, fresh: impl Fn(Instant) -> bool) -> bool {
        let own = self.store.metadata.node();
        self.backing.borrow().holds(&self.members.borrow(), own, fresh)
    }

    pub(super) fn raft(&self) -> Result<Raft, NoLeader> {
        self.raft.read().clone().ok_or(NoLeader)
    }

    pub(super) fn heard_from(&self, leader: Vote) {
        let mut heard = self.heard.lock();
        if heard.is_none_or(|(last, _)| (last.term, last.leader) <= (leader.term, leader.leader)) {
            *heard = Some((leader, Instant::now()));
        }
    }
}

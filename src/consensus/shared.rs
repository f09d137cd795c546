//! The state that the Raft engine (openraft) and all the handles of the consensus subsystem share.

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
/// An entry to append, and the callback for its result.
pub(super) type Proposal = (ProposedEntry, Callback<WriteResult>);

/// What this node knows of the Raft group, which is the set of nodes that replicate the log.
pub(super) struct GroupShared {
    pub(super) store: Store,
    pub(super) network: PeerNetwork,
    pub(super) clock: Arc<dyn Clock>,
    /// How long a leader may act without hearing from a quorum: the `election_timeout` setting.
    pub(super) lease: Duration,
    /// `None` unless the engine is running.
    pub(super) raft: RwLock<Option<Raft>>,
    /// The queue to the engine. It is unbounded, because each proposer limits how much it has in
    /// flight.
    pub(super) proposals: mpsc::UnboundedSender<Proposal>,
    pub(super) role: watch::Receiver<Role>,
    /// The members that the newest membership entry in the log names, committed or not.
    pub(super) members: watch::Sender<Members>,
    /// The vote and the arrival time of the last append from a leader that had its quorum.
    pub(super) last_leader_contact: Mutex<Option<(Vote, Instant)>>,
    /// The highest log index that any leader has announced as committed.
    pub(super) leader_committed: AtomicU64,
    /// When the latest successful `ReadBarrier::wait_until_current` began.
    pub(super) last_barrier_start: Mutex<Option<Instant>>,
    /// Lets concurrent readers share one request for the read index.
    pub(super) shared_read_index: SharedRead<Result<LogIndex, NoLeader>>,
    /// Which followers have accepted this node's appends, and how recently.
    pub(super) follower_acks: watch::Sender<FollowerAcks>,
    /// The last term in which this node began to hand over its leadership, or 0.
    pub(super) handed_over_term: AtomicU64,
    /// The followers whose last answer said that their disk is full.
    pub(super) full_followers: Mutex<std::collections::BTreeSet<NodeId>>,
    /// When each follower last forwarded a proposal.
    pub(super) last_forwarded: Mutex<std::collections::BTreeMap<NodeId, Instant>>,
    /// Whether the leader's last append said that it refuses events for lack of disk space.
    pub(super) leader_refuses_events: AtomicBool,
    /// The memory budget, in bytes, for proposals that followers have forwarded. A proposal counts
    /// against it until this node has written the proposal to disk.
    pub(super) forwarded_budget: Arc<Semaphore>,
}

impl GroupShared {
    pub(super) fn role(&self) -> Role {
        *self.role.borrow()
    }

    /// Whether a quorum has accepted appends from this node whose send times satisfy `is_recent`.
    pub(super) fn has_quorum_of_acks(&self, is_recent: impl Fn(Instant) -> bool) -> bool {
        let own = self.store.metadata.node();
        self.follower_acks.borrow().has_quorum(&self.members.borrow(), own, is_recent)
    }

    /// Returns the engine, or fails if it is not running.
    pub(super) fn raft(&self) -> Result<Raft, NoLeader> {
        self.raft.read().clone().ok_or(NoLeader)
    }

    /// Records that `leader` has just sent an append, unless a later leader has already done so.
    pub(super) fn record_leader_contact(&self, leader: Vote) {
        let mut contact = self.last_leader_contact.lock();
        if contact.is_none_or(|(last, _)| (last.term, last.leader) <= (leader.term, leader.leader))
        {
            *contact = Some((leader, Instant::now()));
        }
    }
}

//! The way to the replicated log for the layers above, from whichever node.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use nightdesk_actors::{Reply, Scope};
use nightdesk_states::{Clock, Subsystem};
use openraft::ReadPolicy;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::engine::Raft;
use super::follower_acks::FollowerAcks;
use super::types::{Callback, ProposedEntry, WriteResult, answer_of};
use super::wire::pack;
use super::{NoLeader, ProposalError, Role, SharedRead};
use crate::catalog::ApplyResult;
use crate::model::{EntryKind, LogIndex, Members, NodeId, Vote, limits};
use crate::network::{CallError, CallKind, Channel, PeerNetwork};
use crate::storage::Store;

const AGAIN: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct Group(pub(super) Arc<GroupShared>);

pub(super) type Proposal = (ProposedEntry, Callback<WriteResult>);
type ProposalCallback = Box<dyn FnOnce(Result<ApplyResult, ProposalError>) + Send + Sync>;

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

pub(super) async fn awaited(
    propose: impl FnOnce(ProposalCallback),
) -> Result<ApplyResult, ProposalError> {
    let (reply, answer) = Reply::channel();
    propose(Box::new(|result| reply.send(result)));
    answer.await.unwrap_or(Err(ProposalError::Unknown))
}

impl Group {
    /// Only if this node leads. `done` is called once, and must only enqueue.
    pub(crate) fn propose_here(
        &self,
        kind: EntryKind,
        data: Bytes,
        done: impl FnOnce(Result<ApplyResult, ProposalError>) + Send + Sync + 'static,
    ) {
        if kind == EntryKind::Events && matches!(self.role(), Role::Leading { .. }) {
            if !self.majority_has_space() {
                return done(Err(ProposalError::Full));
            }
            if !self.0.store.take_room(data.len() as u64) {
                // A full leader is about to hand over, and the next one will take the batch.
                let is_handing_over = self.0.store.is_full() && !self.is_only_voter();
                return done(Err(if is_handing_over {
                    ProposalError::NotTaken
                } else {
                    ProposalError::Full
                }));
            }
        }
        let command = ProposedEntry { time: self.0.clock.wall().into(), kind, data };
        let _ = self.0.proposals.send((command, Callback::new(|result| done(answer_of(result)))));
    }

    /// Whether a majority could store events without any node whose disk is full. Only a leader knows.
    pub(crate) fn majority_has_space(&self) -> bool {
        let (store, full) = (&self.0.store, self.0.full.lock().clone());
        if full.is_empty() && !store.is_full() {
            return true;
        }
        let (backing, members) = (self.0.backing.borrow(), self.0.members.borrow());
        let answers =
            |peer| backing.last_of(peer).is_some_and(|it| it.elapsed() < self.0.lease * 4);
        members.has_quorum(|node| match node == store.node() {
            true => !store.is_full(),
            false => !full.contains(&node) && answers(node),
        })
    }

    /// Whether an event that is sent to this node now would be refused for lack of disk space.
    pub(crate) fn refuses_events(&self) -> bool {
        match self.role() {
            Role::Leading { .. } => !self.majority_has_space(),
            _ => self.0.heard_full.load(SeqCst),
        }
    }

    /// To the leader, wherever that is. It is on its way before the answer is awaited.
    pub(crate) fn submit(
        &self,
        kind: EntryKind,
        data: Bytes,
    ) -> impl Future<Output = Result<ApplyResult, ProposalError>> + use<> {
        let Role::Following { leader, .. } = self.role() else {
            let (reply, answer) = Reply::channel();
            self.propose_here(kind, data, |result| reply.send(result));
            return futures_util::future::Either::Left(async {
                answer.await.unwrap_or(Err(ProposalError::Unknown))
            });
        };
        let answer = self.0.network.call(
            leader,
            Channel::Bulk,
            CallKind::Propose,
            pack(&(kind as u32), [data]),
        );
        futures_util::future::Either::Right(async {
            match answer.await {
                Ok(answer) => {
                    serde_json::from_slice(&answer).unwrap_or(Err(ProposalError::Unknown))
                }
                Err(CallError::NotSent) => Err(ProposalError::NotTaken),
                Err(_) => Err(ProposalError::Unknown),
            }
        })
    }

    pub(crate) fn role(&self) -> Role {
        *self.0.role.borrow()
    }

    /// How long a leader may act without a word from a quorum.
    pub(crate) fn lease(&self) -> Duration {
        self.0.lease
    }

    /// Unlike the role, this is right even just after the process was frozen.
    pub(crate) fn has_lapsed(&self) -> bool {
        !self.raft().is_ok_and(|it| it.is_leader())
            || !self.is_backed(|sent| sent.elapsed() < self.0.lease)
    }

    fn is_backed(&self, fresh: impl Fn(Instant) -> bool) -> bool {
        let own = self.0.store.node();
        self.0.backing.borrow().holds(&self.0.members.borrow(), own, fresh)
    }

    pub(crate) fn is_only_voter(&self) -> bool {
        self.0.members.borrow().has_only_voter(self.0.store.node()) && !self.0.store.is_abstaining()
    }

    /// Tells the actor of `scope` the role now, and whenever it has changed.
    pub(crate) fn report_to<S: Subsystem>(
        &self,
        scope: &Scope<S>,
        message: fn(Role) -> S::Message,
    ) {
        report(self.0.role.clone(), scope, message);
    }

    pub(crate) fn report_members_to<S: Subsystem>(
        &self,
        scope: &Scope<S>,
        message: fn(Members) -> S::Message,
    ) {
        report(self.0.members.subscribe(), scope, message);
    }

    /// Returns when consensus has stopped.
    pub(crate) async fn ended(&self) {
        let _ = self.0.role.clone().wait_for(|_| false).await;
    }

    /// Returns when there is a leader.
    pub(crate) async fn led(&self) -> Result<Role, NoLeader> {
        self.0
            .role
            .clone()
            .wait_for(|role| *role != Role::Leaderless)
            .await
            .map(|role| *role)
            .map_err(|_| NoLeader)
    }

    /// Returns once this node has applied everything that was acknowledged before the call.
    pub(crate) async fn catch_up(&self) -> Result<(), NoLeader> {
        let caught_up = async {
            let began = Instant::now();
            self.0.store.reaches_position(self.committed().await?).await;
            let mut last = self.0.caught_up.lock();
            *last = last.max(Some(began));
            Ok(())
        };
        timeout(limits::HOLD, caught_up).await.unwrap_or(Err(NoLeader))
    }

    /// A position that covers everything that was acknowledged before the call. It waits for a leader.
    pub(crate) async fn committed(&self) -> Result<LogIndex, NoLeader> {
        let attempts = async {
            loop {
                let role = self.led().await?;
                match timeout(self.0.lease * 2, self.read_index(role)).await {
                    Ok(Ok(index)) => return Ok(index),
                    _ => self.raft().map(|_| sleep(AGAIN))?.await,
                }
            }
        };
        // Boxed, so that the engine's futures do not become part of every caller's.
        let shared: BoxFuture<_> = Box::pin(self.0.reads.share(attempts));
        shared.await
    }

    /// Whether it has every change that has been answered after a wait [`everywhere`](Self::everywhere).
    pub(crate) fn is_current(&self) -> bool {
        self.0.caught_up.lock().is_some_and(|it| it.elapsed() < limits::ACCESS_LEASE)
    }

    /// Returns once each member has applied what was committed before the call, or is no longer current.
    pub(crate) async fn everywhere(&self) {
        let all = async {
            self.catch_up().await.ok()?;
            let position = crate::catalog::to_json(&self.0.store.catalog().tip());
            let others = self.members().nodes.into_keys().filter(|it| *it != self.0.store.node());
            let asked = others.map(|node| {
                self.0.network.call(node, Channel::Control, CallKind::Reach, vec![position.clone()])
            });
            futures_util::future::try_join_all(asked).await.ok()
        };
        let end = Instant::now() + limits::ACCESS_LEASE;
        if !matches!(tokio::time::timeout_at(end, all).await, Ok(Some(_))) {
            tokio::time::sleep_until(end).await;
        }
    }

    pub(crate) fn heard_committed(&self) -> LogIndex {
        LogIndex(self.0.heard_committed.load(SeqCst))
    }

    pub(crate) fn is_only_member(&self) -> bool {
        self.0.members.borrow().nodes.keys().eq([&self.0.store.node()])
    }

    async fn read_index(&self, role: Role) -> Result<LogIndex, NoLeader> {
        let Role::Following { leader, .. } = role else { return self.read_index_here().await };
        let answer =
            self.0.network.call(leader, Channel::Control, CallKind::ReadIndex, Vec::new()).await;
        answer.ok().and_then(|answer| serde_json::from_slice(&answer).ok()).ok_or(NoLeader)
    }

    /// Asks a quorum, never the lease: a follower that has restarted has forgotten that.
    pub(super) async fn read_index_here(&self) -> Result<LogIndex, NoLeader> {
        let (began, mut backing) = (Instant::now(), self.0.backing.subscribe());
        let (read, _) =
            self.raft()?.get_read_log_id(ReadPolicy::ReadIndex).await.map_err(|_| NoLeader)?;
        while !self.is_backed(|sent| sent >= began) {
            let _ = tokio::time::timeout_at(began + self.0.lease * 2, backing.changed())
                .await
                .map_err(|_| NoLeader)?;
        }
        Ok(LogIndex(read.index()))
    }

    pub(super) fn raft(&self) -> Result<Raft, NoLeader> {
        self.0.raft.read().clone().ok_or(NoLeader)
    }

    pub(super) fn heard_from(&self, leader: Vote) {
        let mut heard = self.0.heard.lock();
        if heard.is_none_or(|(last, _)| (last.term, last.leader) <= (leader.term, leader.leader)) {
            *heard = Some((leader, Instant::now()));
        }
    }
}

/// When consensus has ended, the last word is the default.
fn report<S: Subsystem, T: Clone + Default + Send + Sync + 'static>(
    mut value: watch::Receiver<T>,
    scope: &Scope<S>,
    message: fn(T) -> S::Message,
) {
    let address = scope.address().clone();
    address.tell(message(value.borrow_and_update().clone()));
    scope.spawn("watch on consensus", async move {
        while value.changed().await.is_ok() {
            address.tell(message(value.borrow_and_update().clone()));
        }
        address.tell(message(T::default()));
    });
}

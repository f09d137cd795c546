//! What this node knows of the cluster: who leads, who the members are, and how far each follower's
//! log reaches. Other subsystems read or watch it through [`ClusterStatus`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nightdesk_actors::Scope;
use nightdesk_states::Subsystem;
use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;

use super::shared::GroupShared;
use super::{NoLeader, Role};
use crate::model::{LogIndex, Members, NodeId};

/// A follower's progress, as its leader sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FollowerProgress {
    /// The last entry that the follower is known to have, if any.
    pub(crate) matched: Option<LogIndex>,
    /// Whether the follower has answered within the last two [leases](ClusterStatus::lease).
    pub(crate) is_responsive: bool,
    /// Whether the follower's last answer said that its disk is full.
    pub(crate) is_full: bool,
}

/// A read-only handle to consensus. Every method answers from memory, and asks no peer.
#[derive(Clone)]
pub(crate) struct ClusterStatus(pub(super) Arc<GroupShared>);

impl ClusterStatus {
    pub(crate) fn role(&self) -> Role {
        self.0.role()
    }

    /// How long a leader may act without hearing from a quorum: the `election_timeout` setting.
    pub(crate) fn lease(&self) -> Duration {
        self.0.lease
    }

    /// True unless this node leads and a quorum has accepted its appends within the last lease.
    /// Unlike `role`, this is computed at the call, so it is right even just after the process was
    /// frozen.
    ///
    /// A hand-over ends the lease at once, because followers then vote without waiting for it. This node may
    /// learn of that vote late, for example if its disk is full.
    pub(crate) fn lacks_leader_lease(&self) -> bool {
        self.role() == Role::Leading { term: self.0.handed_over_term.load(SeqCst) }
            || !self.0.raft().is_ok_and(|it| it.is_leader())
            || !self.0.has_quorum_of_acks(|sent| sent.elapsed() < self.0.lease)
    }

    /// Whether this node is a quorum by itself: it is the only voter, and does not abstain.
    pub(crate) fn is_only_voter(&self) -> bool {
        self.0.members.borrow().has_only_voter(self.0.store.metadata.node())
            && !self.0.store.metadata.is_abstaining()
    }

    pub(crate) fn is_only_member(&self) -> bool {
        self.0.members.borrow().nodes.keys().eq([&self.0.store.metadata.node()])
    }

    /// Sends the role to the actor of `scope`, now and after every change.
    pub(crate) fn report_role_to<S: Subsystem>(
        &self,
        scope: &Scope<S>,
        message: fn(Role) -> S::Message,
    ) {
        forward_changes(self.0.role.clone(), scope, message);
    }

    /// Sends the members to the actor of `scope`, now and after every change.
    pub(crate) fn report_members_to<S: Subsystem>(
        &self,
        scope: &Scope<S>,
        message: fn(Members) -> S::Message,
    ) {
        forward_changes(self.0.members.subscribe(), scope, message);
    }

    /// Returns when consensus has stopped.
    pub(crate) async fn wait_until_stopped(&self) {
        let _ = self.0.role.clone().wait_for(|_| false).await;
    }

    /// Waits until there is a leader, and returns this node's role. Fails if consensus stops first.
    pub(crate) async fn wait_for_leader(&self) -> Result<Role, NoLeader> {
        self.0
            .role
            .clone()
            .wait_for(|role| *role != Role::Leaderless)
            .await
            .map(|role| *role)
            .map_err(|_| NoLeader)
    }

    /// The highest log index that a leader has announced to this node as committed.
    pub(crate) fn leader_committed(&self) -> LogIndex {
        LogIndex(self.0.leader_committed.load(SeqCst))
    }

    /// The members that the newest membership entry in the log names, committed or not.
    pub(crate) fn members(&self) -> Members {
        self.0.members.borrow().clone()
    }

    /// The progress of every other member. Empty unless this node leads.
    pub(crate) fn followers(&self) -> BTreeMap<NodeId, FollowerProgress> {
        let Ok(raft) = self.0.raft() else { return BTreeMap::new() };
        let metrics = raft.data_metrics().borrow_watched().clone();
        let last_answer_at = |id: &NodeId| *metrics.heartbeat.as_ref()?.get(id)?;
        let progress = |(id, matched): (&NodeId, &Option<openraft::LogId<_>>)| {
            let answers = last_answer_at(id).is_some_and(|at| at.elapsed() < self.0.lease * 2);
            (
                *id,
                FollowerProgress {
                    matched: matched.map(|it| LogIndex(it.index)),
                    is_responsive: answers,
                    is_full: self.0.full_followers.lock().contains(id),
                },
            )
        };
        metrics
            .replication
            .iter()
            .flatten()
            .filter(|(id, _)| **id != self.0.store.metadata.node())
            .map(progress)
            .collect()
    }

    /// The channel closes when consensus stops.
    pub(crate) fn watch_role(&self) -> watch::Receiver<Role> {
        self.0.role.clone()
    }

    pub(crate) fn watch_members(&self) -> watch::Receiver<Members> {
        self.0.members.subscribe()
    }
}

/// Sends `value` to the actor of `scope`, now and after every change. If the channel closes, it
/// sends `T::default()` as the last message.
fn forward_changes<S: Subsystem, T: Clone + Default + Send + Sync + 'static>(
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

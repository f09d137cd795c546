//! What this node knows of the cluster: who leads, who the members are, and how far followers are.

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

/// How a follower is doing, by its leader's account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FollowerProgress {
    pub(crate) matched: Option<LogIndex>,
    /// It has answered within two leases.
    pub(crate) answers: bool,
    /// Its last word was that its disk is full.
    pub(crate) is_full: bool,
}

/// Read-only. Every method answers from memory, and asks no peer.
#[derive(Clone)]
pub(crate) struct ClusterStatus(pub(super) Arc<GroupShared>);

impl ClusterStatus {
    pub(crate) fn role(&self) -> Role {
        self.0.role()
    }

    /// How long a leader may act without a word from a quorum.
    pub(crate) fn lease(&self) -> Duration {
        self.0.lease
    }

    /// Unlike the role, this is right even just after the process was frozen.
    pub(crate) fn has_lapsed(&self) -> bool {
        !self.0.raft().is_ok_and(|it| it.is_leader())
            || !self.0.is_backed(|sent| sent.elapsed() < self.0.lease)
    }

    pub(crate) fn is_only_voter(&self) -> bool {
        self.0.members.borrow().has_only_voter(self.0.store.metadata.node())
            && !self.0.store.metadata.is_abstaining()
    }

    pub(crate) fn is_only_member(&self) -> bool {
        self.0.members.borrow().nodes.keys().eq([&self.0.store.metadata.node()])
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

    pub(crate) fn heard_committed(&self) -> LogIndex {
        LogIndex(self.0.heard_committed.load(SeqCst))
    }

    pub(crate) fn members(&self) -> Members {
        self.0.members.borrow().clone()
    }

    /// Empty unless this node leads.
    pub(crate) fn followers(&self) -> BTreeMap<NodeId, FollowerProgress> {
        let Ok(raft) = self.0.raft() else { return BTreeMap::new() };
        let metrics = raft.data_metrics().borrow_watched().clone();
        let answered = |id: &NodeId| *metrics.heartbeat.as_ref()?.get(id)?;
        let pace = |(id, matched): (&NodeId, &Option<openraft::LogId<_>>)| {
            let answers = answered(id).is_some_and(|at| at.elapsed() < self.0.lease * 2);
            (
                *id,
                FollowerProgress {
                    matched: matched.map(|it| LogIndex(it.index)),
                    answers,
                    is_full: self.0.full.lock().contains(id),
                },
            )
        };
        metrics
            .replication
            .iter()
            .flatten()
            .filter(|(id, _)| **id != self.0.store.metadata.node())
            .map(pace)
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

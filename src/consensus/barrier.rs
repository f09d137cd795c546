//! Makes reads up to date, by waiting until this node has applied what the cluster has committed.
//! It serves `strong` reads. It also keeps each node's copy of the credentials current, so that a
//! revoked credential stops working on all nodes.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use openraft::ReadPolicy;
use tokio::time::{Instant, sleep, timeout};

use super::shared::GroupShared;
use super::status::ClusterStatus;
use super::{NoLeader, Role};
use crate::model::{LogIndex, limits};
use crate::network::{CallKind, Channel};

/// The handle for linearizable reads, which use Raft's ReadIndex protocol.
#[derive(Clone)]
pub(crate) struct ReadBarrier(pub(super) Arc<GroupShared>);

impl ReadBarrier {
    /// Returns once this node has applied everything that was acknowledged before the call. Fails
    /// if that takes longer than `AVAILABILITY_TIMEOUT`.
    pub(crate) async fn wait_until_current(&self) -> Result<(), NoLeader> {
        let applied = async {
            let began = Instant::now();
            self.0.store.catalog.wait_until_applied(self.read_index().await?).await;
            let mut last = self.0.last_barrier_start.lock();
            *last = last.max(Some(began));
            Ok(())
        };
        timeout(limits::AVAILABILITY_TIMEOUT, applied).await.unwrap_or(Err(NoLeader))
    }

    /// Returns a log index that covers everything that was acknowledged before the call. It waits
    /// for a leader with no time limit, and fails only if the engine is not running.
    pub(crate) async fn read_index(&self) -> Result<LogIndex, NoLeader> {
        let attempts = async {
            loop {
                let role = ClusterStatus(self.0.clone()).wait_for_leader().await?;
                match timeout(self.0.lease * 2, self.request_read_index(role)).await {
                    Ok(Ok(index)) => return Ok(index),
                    _ => self.0.raft().map(|_| sleep(limits::READ_INDEX_RETRY_DELAY))?.await,
                }
            }
        };
        // Boxed, so that the engine's futures do not become part of every caller's.
        let shared: BoxFuture<_> = Box::pin(self.0.shared_read_index.share(attempts));
        shared.await
    }

    /// Whether a successful [`wait_until_current`](Self::wait_until_current) began within the last `ACCESS_LEASE`. If
    /// so, this node has applied every change for which [`wait_for_all_members`](Self::wait_for_all_members) has
    /// returned on any node.
    pub(crate) fn is_current(&self) -> bool {
        self.0.last_barrier_start.lock().is_some_and(|it| it.elapsed() < limits::ACCESS_LEASE)
    }

    /// Returns once every member has applied what was committed before the call. If a member does
    /// not confirm that, this waits for a whole `ACCESS_LEASE` instead. By then
    /// [`is_current`](Self::is_current) is false on any member that has not applied it.
    pub(crate) async fn wait_for_all_members(&self) {
        let all_applied = async {
            self.wait_until_current().await.ok()?;
            let position = crate::catalog::to_json(&self.0.store.catalog.read().applied_index());
            let others = ClusterStatus(self.0.clone())
                .members()
                .nodes
                .into_keys()
                .filter(|it| *it != self.0.store.metadata.node());
            let calls = others.map(|node| {
                self.0.network.call(
                    node,
                    Channel::Control,
                    CallKind::AwaitApplied,
                    vec![position.clone()],
                )
            });
            futures_util::future::try_join_all(calls).await.ok()
        };
        let deadline = Instant::now() + limits::ACCESS_LEASE;
        if !matches!(tokio::time::timeout_at(deadline, all_applied).await, Ok(Some(_))) {
            tokio::time::sleep_until(deadline).await;
        }
    }

    /// Makes one attempt to get the read index from the leader, which may be this node.
    async fn request_read_index(&self, role: Role) -> Result<LogIndex, NoLeader> {
        let Role::Following { leader, .. } = role else { return self.read_index_as_leader().await };
        let answer =
            self.0.network.call(leader, Channel::Control, CallKind::ReadIndex, Vec::new()).await;
        answer.ok().and_then(|answer| serde_json::from_slice(&answer).ok()).ok_or(NoLeader)
    }

    /// Returns the read index, once a quorum has confirmed that this node still leads. It never
    /// relies on the leader's lease, because a follower that has restarted has forgotten that
    /// lease.
    pub(super) async fn read_index_as_leader(&self) -> Result<LogIndex, NoLeader> {
        let began = Instant::now();
        let mut acks = self.0.follower_acks.subscribe();
        let (read, _) =
            self.0.raft()?.get_read_log_id(ReadPolicy::ReadIndex).await.map_err(|_| NoLeader)?;
        // openraft's own confirmation can count a stale answer (see `follower_acks.rs`), so also
        // wait for a quorum to answer appends that were sent after this read began.
        while !self.0.has_quorum_of_acks(|sent| sent >= began) {
            let _ = tokio::time::timeout_at(began + self.0.lease * 2, acks.changed())
                .await
                .map_err(|_| NoLeader)?;
        }
        Ok(LogIndex(read.index()))
    }
}

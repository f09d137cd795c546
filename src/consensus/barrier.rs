//! Makes reads up to date: waits until this node has applied what the cluster has committed.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use openraft::ReadPolicy;
use tokio::time::{Instant, sleep, timeout};

use super::shared::GroupShared;
use super::status::ClusterStatus;
use super::{NoLeader, Role};
use crate::model::{LogIndex, limits};
use crate::network::{CallKind, Channel};

/// Linearizable reads, by Raft's ReadIndex.
#[derive(Clone)]
pub(crate) struct ReadBarrier(pub(super) Arc<GroupShared>);

impl ReadBarrier {
    /// Returns once this node has applied everything that was acknowledged before the call.
    pub(crate) async fn catch_up(&self) -> Result<(), NoLeader> {
        let caught_up = async {
            let began = Instant::now();
            self.0.store.catalog.reaches_position(self.committed().await?).await;
            let mut last = self.0.caught_up.lock();
            *last = last.max(Some(began));
            Ok(())
        };
        timeout(limits::AVAILABILITY_TIMEOUT, caught_up).await.unwrap_or(Err(NoLeader))
    }

    /// A position that covers everything that was acknowledged before the call. It waits for a leader.
    pub(crate) async fn committed(&self) -> Result<LogIndex, NoLeader> {
        let attempts = async {
            loop {
                let role = ClusterStatus(self.0.clone()).led().await?;
                match timeout(self.0.lease * 2, self.read_index(role)).await {
                    Ok(Ok(index)) => return Ok(index),
                    _ => self.0.raft().map(|_| sleep(limits::READ_INDEX_RETRY_DELAY))?.await,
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
            let position = crate::catalog::to_json(&self.0.store.catalog.read().applied_index());
            let others = ClusterStatus(self.0.clone())
                .members()
                .nodes
                .into_keys()
                .filter(|it| *it != self.0.store.metadata.node());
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
            self.0.raft()?.get_read_log_id(ReadPolicy::ReadIndex).await.map_err(|_| NoLeader)?;
        while !self.0.is_backed(|sent| sent >= began) {
            let _ = tokio::time::timeout_at(began + self.0.lease * 2, backing.changed())
                .await
                .map_err(|_| NoLeader)?;
        }
        Ok(LogIndex(read.index()))
    }
}

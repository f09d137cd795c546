//! [`LogTip`], the handle for reading at the *fleet tip*: the log position that all live nodes have
//! applied, and answer reads from. It gets the tip from the *register* (the leader's memory, or
//! Redis). The topics subsystem uses it for `fleet` reads, and to wait until a write is visible.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::register::{BoardSnapshot, LogRegister, RegisterOp, TipError};
use super::{Answer, answer};
use crate::catalog::Catalog;
use crate::consensus::{ClusterStatus, SharedRead};
use crate::model::{LogIndex, limits};
use crate::storage::CatalogView;

/// The fleet tip of the replicated log. Pass it to [`topics::start`](crate::topics::start).
#[derive(Clone)]
pub struct LogTip(pub(super) Arc<LogTipShared>);

pub(super) struct LogTipShared {
    pub(super) register: Arc<dyn LogRegister>,
    pub(super) catalog: CatalogView,
    pub(super) cluster: ClusterStatus,
    /// Lets concurrent readers share one call to the register.
    reads: SharedRead<Result<BoardSnapshot, TipError>>,
    /// The tip in the register's latest response to any operation of this node.
    seen: watch::Sender<Option<LogIndex>>,
}

impl LogTip {
    pub(super) fn new(
        register: Arc<dyn LogRegister>,
        catalog: CatalogView,
        cluster: ClusterStatus,
    ) -> Self {
        let (reads, seen) = Default::default();
        LogTip(Arc::new(LogTipShared { register, catalog, cluster, reads, seen }))
    }

    /// Runs one operation at the register, and notes the tip in its response.
    pub(super) async fn execute(&self, op: RegisterOp) -> Result<BoardSnapshot, TipError> {
        let snapshot = self.0.register.execute(op).await?;
        self.0.seen.send_if_modified(|seen| seen.replace(snapshot.tip()) != Some(snapshot.tip()));
        Ok(snapshot)
    }

    /// The tip that this node last saw, without a call to the register. It may be out of date.
    pub(crate) fn last_seen(&self) -> Option<LogIndex> {
        *self.0.seen.borrow()
    }

    /// Reads the tip and the nodes' reports from the register. It does not retry.
    pub(crate) async fn read_board(&self) -> Result<BoardSnapshot, TipError> {
        self.0.reads.share(self.execute(RegisterOp::Read)).await
    }

    /// Reads the tip. It retries while there is no leader, but fails at once if Redis fails.
    async fn read_tip(&self) -> Result<LogIndex, TipError> {
        let attempts = async {
            loop {
                match self.read_board().await {
                    Err(TipError::NoLeader) => sleep(limits::MAX_TIP_POLL_INTERVAL).await,
                    other => return other.map(|snapshot| snapshot.tip()),
                }
                self.0.cluster.wait_for_leader().await.map_err(|_| TipError::NoLeader)?;
            }
        };
        timeout(limits::AVAILABILITY_TIMEOUT, attempts).await.unwrap_or(Err(TipError::NoLeader))
    }

    /// Waits until the tip is at or past `position`, and returns the tip. The caller must bound the
    /// wait.
    pub(crate) async fn wait_for_position(&self, position: LogIndex) -> Result<LogIndex, TipError> {
        let mut seen = self.0.seen.subscribe();
        let mut pause = limits::MIN_TIP_POLL_INTERVAL;
        loop {
            // Poll as well as watch, because this node is not told when another node moves the tip.
            let _ =
                timeout(pause, async { seen.wait_for(|it| *it >= Some(position)).await.is_ok() })
                    .await;
            let tip = self.read_tip().await?;
            if tip >= position {
                return Ok(tip);
            }
            pause = limits::MAX_TIP_POLL_INTERVAL.min(pause * 2);
        }
    }

    /// Waits until the tip includes everything that this node has applied.
    pub(crate) async fn wait_for_applied(&self) -> Result<LogIndex, TipError> {
        let applied = self.0.catalog.read().applied_index();
        self.wait_for_position(applied).await
    }

    /// Calls `read` with the catalog and the tip, once this node can answer from the tip. Returns
    /// the tip and the result.
    pub(crate) async fn read_at_tip<T>(
        &self,
        read: impl Fn(&Catalog, LogIndex) -> T,
    ) -> Result<(LogIndex, T), TipError> {
        // A single node first lets the tip reach its own writes, since no other node can delay
        // that.
        let mut tip = match self.0.cluster.is_only_member() {
            true => timeout(limits::AVAILABILITY_TIMEOUT, self.wait_for_applied())
                .await
                .unwrap_or(Err(TipError::HeldBack))?,
            false => self.read_tip().await?,
        };
        let read_when_ready = async {
            loop {
                self.0.catalog.wait_until_applied(tip).await;
                {
                    let catalog = self.0.catalog.read();
                    if let Answer::At(tip) =
                        answer(Some(tip), |tip| catalog.readable_positions().contains(tip))
                    {
                        return Ok((tip, read(&catalog, tip)));
                    }
                }
                // This node's catalog starts at a checkpoint that is newer than the tip, because
                // the node has just started or caught up. Wait for the tip to advance.
                tip = self.wait_for_position(tip.next()).await?;
            }
        };
        timeout_at(Instant::now() + limits::REACH_TIP_TIMEOUT, read_when_ready)
            .await
            .unwrap_or(Err(TipError::Behind))
    }
}

impl std::fmt::Debug for LogTip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LogTip").field(&self.last_seen()).finish()
    }
}

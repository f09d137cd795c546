//! The tip, for those who read at it or wait for it.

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
    reads: SharedRead<Result<BoardSnapshot, TipError>>,
    /// The last that a step of any kind has shown.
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

    pub(super) async fn step(&self, step: RegisterOp) -> Result<BoardSnapshot, TipError> {
        let sheet = self.0.register.step(step).await?;
        self.0.seen.send_if_modified(|seen| seen.replace(sheet.tip()) != Some(sheet.tip()));
        Ok(sheet)
    }

    /// For when the register cannot be asked.
    pub(crate) fn last_seen(&self) -> Option<LogIndex> {
        *self.0.seen.borrow()
    }

    /// One try.
    pub(crate) async fn sheet(&self) -> Result<BoardSnapshot, TipError> {
        self.0.reads.share(self.step(RegisterOp::Read)).await
    }

    /// It waits through an election, but not for Redis.
    async fn read(&self) -> Result<LogIndex, TipError> {
        let attempts = async {
            loop {
                match self.sheet().await {
                    Err(TipError::NoLeader) => sleep(limits::MAX_TIP_POLL_INTERVAL).await,
                    other => return other.map(|sheet| sheet.tip()),
                }
                self.0.cluster.led().await.map_err(|_| TipError::NoLeader)?;
            }
        };
        timeout(limits::AVAILABILITY_TIMEOUT, attempts).await.unwrap_or(Err(TipError::NoLeader))
    }

    /// Waits until the tip is at `position` or past it, and gives it.
    pub(crate) async fn covers(&self, position: LogIndex) -> Result<LogIndex, TipError> {
        let (mut seen, mut pause) = (self.0.seen.subscribe(), limits::MIN_TIP_POLL_INTERVAL);
        loop {
            // Another node may be the one to move it, and nobody tells this one.
            let _ =
                timeout(pause, async { seen.wait_for(|it| *it >= Some(position)).await.is_ok() })
                    .await;
            let tip = self.read().await?;
            if tip >= position {
                return Ok(tip);
            }
            pause = limits::MAX_TIP_POLL_INTERVAL.min(pause * 2);
        }
    }

    /// Waits until the tip covers all that this node has applied.
    pub(crate) async fn covers_own(&self) -> Result<LogIndex, TipError> {
        let applied = self.0.catalog.read().applied_index();
        self.covers(applied).await
    }

    /// Has `look` read the catalog as of the tip, and gives that too.
    pub(crate) async fn look<T>(
        &self,
        look: impl Fn(&Catalog, LogIndex) -> T,
    ) -> Result<(LogIndex, T), TipError> {
        // A node that is alone keeps nobody waiting by reading its own writes.
        let mut tip = match self.0.cluster.is_only_member() {
            true => timeout(limits::AVAILABILITY_TIMEOUT, self.covers_own())
                .await
                .unwrap_or(Err(TipError::Held))?,
            false => self.read().await?,
        };
        let patiently = async {
            loop {
                self.0.catalog.reaches_position(tip).await;
                {
                    let catalog = self.0.catalog.read();
                    if let Answer::At(tip) =
                        answer(Some(tip), |tip| catalog.readable_positions().contains(tip))
                    {
                        return Ok((tip, look(&catalog, tip)));
                    }
                }
                // It has just started or caught up, from a checkpoint that the tip has yet to reach.
                tip = self.covers(tip.next()).await?;
            }
        };
        timeout_at(Instant::now() + limits::REACH_TIP_TIMEOUT, patiently)
            .await
            .unwrap_or(Err(TipError::Behind))
    }
}

impl std::fmt::Debug for LogTip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LogTip").field(&self.last_seen()).finish()
    }
}

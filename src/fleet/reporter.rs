//! The states' partner: their calls, made on the register and the store.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::Scope;
use parking_lot::Mutex;

use super::register::{PositionRange, RegisterOp};
use super::{LogFleet, LogFleetIo, LogFleetMessage, LogTip, NodeHealth};
use crate::model::{LogIndex, limits};
use crate::storage::{DamageTracker, NodeMetadata};

pub(super) struct Reporter {
    scope: Scope<LogFleet>,
    tip: LogTip,
    metadata: NodeMetadata,
    damage: DamageTracker,
    gap: Arc<Mutex<Duration>>,
}

impl Reporter {
    pub(super) fn new(
        scope: &Scope<LogFleet>,
        tip: LogTip,
        metadata: NodeMetadata,
        damage: DamageTracker,
    ) -> Self {
        let (mut applied, address) = (tip.0.catalog.tip(), scope.address().clone());
        let gap = Arc::new(Mutex::new(limits::REPORT_INTERVAL));
        let chosen = gap.clone();
        scope.spawn("watch on the log", async move {
            while applied.changed().await.is_ok() && address.tell(LogFleetMessage::Applied) {
                let gap = *chosen.lock();
                tokio::time::sleep(gap).await;
            }
        });
        Reporter { scope: scope.clone(), tip, metadata, damage, gap }
    }
}

impl LogFleetIo for Reporter {
    fn ask(&self, step: RegisterOp) {
        let tip = self.tip.clone();
        self.scope
            .spawn_for("register", async move { LogFleetMessage::Answered(tip.step(step).await) });
    }

    fn views(&self) -> PositionRange {
        self.tip.0.catalog.hold_views()
    }

    fn forget_before(&self, position: LogIndex) {
        self.tip.0.catalog.forget_before(position);
    }

    fn pace(&self, gap: Duration) {
        *self.gap.lock() = gap;
    }

    fn health(&self) -> NodeHealth {
        let cluster = &self.tip.0.cluster;
        let mending = self.damage.suspects().borrow().values().any(|it| !it.stubborn);
        NodeHealth {
            impaired: (mending || self.metadata.is_abstaining()) && !cluster.is_only_member(),
            committed: cluster.heard_committed(),
        }
    }
}

//! Does the I/O of the fleet states, which maintain the fleet tip (the log position that all nodes
//! read at). It sends their operations to the register that holds the tip, reads this node's
//! positions and health, and tells the states when entries have been applied.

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
    /// The least time between two `Applied` messages. The task that sends them shares it.
    report_interval: Arc<Mutex<Duration>>,
}

impl Reporter {
    pub(super) fn new(
        scope: &Scope<LogFleet>,
        tip: LogTip,
        metadata: NodeMetadata,
        damage: DamageTracker,
    ) -> Self {
        let mut applied = tip.0.catalog.watch_applied_index();
        let address = scope.address().clone();
        let report_interval = Arc::new(Mutex::new(limits::REPORT_INTERVAL));
        let shared_interval = report_interval.clone();
        scope.spawn("applied index watcher", async move {
            while applied.changed().await.is_ok() && address.tell(LogFleetMessage::Applied) {
                let report_interval = *shared_interval.lock();
                tokio::time::sleep(report_interval).await;
            }
        });
        Reporter { scope: scope.clone(), tip, metadata, damage, report_interval }
    }
}

impl LogFleetIo for Reporter {
    fn send_to_register(&self, op: RegisterOp) {
        let tip = self.tip.clone();
        self.scope
            .spawn_for("register", async move { LogFleetMessage::Answered(tip.execute(op).await) });
    }

    fn retain_positions(&self) -> PositionRange {
        self.tip.0.catalog.retain_readable_positions()
    }

    fn release_before(&self, position: LogIndex) {
        self.tip.0.catalog.release_positions_before(position);
    }

    fn set_report_interval(&self, report_interval: Duration) {
        *self.report_interval.lock() = report_interval;
    }

    fn health(&self) -> NodeHealth {
        let cluster = &self.tip.0.cluster;
        let is_repairing =
            self.damage.watch_suspects().borrow().values().any(|it| !it.repair_failed);
        NodeHealth {
            impaired: (is_repairing || self.metadata.is_abstaining()) && !cluster.is_only_member(),
            committed: cluster.leader_committed(),
        }
    }
}

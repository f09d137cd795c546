//! The states' partner: their calls, made on the register and the store.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::Scope;
use parking_lot::Mutex;

use super::register::{PositionRange, RegisterOp};
use super::{Fleet, FleetIo, FleetMessage, LogTip, NodeHealth};
use crate::model::{LogIndex, limits};

pub(super) struct Reporter {
    scope: Scope<Fleet>,
    tip: LogTip,
    gap: Arc<Mutex<Duration>>,
}

impl Reporter {
    pub(super) fn new(scope: &Scope<Fleet>, tip: LogTip) -> Self {
        let (mut applied, address) = (tip.0.store.tip(), scope.address().clone());
        let gap = Arc::new(Mutex::new(limits::REPORT_GAP));
        let chosen = gap.clone();
        scope.spawn("watch on the log", async move {
            while applied.changed().await.is_ok() && address.tell(FleetMessage::Applied) {
                let gap = *chosen.lock();
                tokio::time::sleep(gap).await;
            }
        });
        Reporter { scope: scope.clone(), tip, gap }
    }
}

impl FleetIo for Reporter {
    fn ask(&self, step: RegisterOp) {
        let tip = self.tip.clone();
        self.scope
            .spawn_for("register", async move { FleetMessage::Answered(tip.step(step).await) });
    }

    fn views(&self) -> PositionRange {
        self.tip.0.store.hold_views()
    }

    fn forget_before(&self, position: LogIndex) {
        self.tip.0.store.forget_before(position);
    }

    fn pace(&self, gap: Duration) {
        *self.gap.lock() = gap;
    }

    fn health(&self) -> NodeHealth {
        let (store, group) = (&self.tip.0.store, &self.tip.0.group);
        let mending = store.suspects().borrow().values().any(|it| !it.stubborn);
        NodeHealth {
            impaired: (mending || store.is_abstaining()) && !group.is_only_member(),
            committed: group.heard_committed(),
        }
    }
}

//! The part of `DeliveryTracker` for a machine: it collects the results of steps for the next save, and holds back the
//! inputs that have run out of retries.

use super::{DeliveryTracker, FoundRows};
use crate::catalog::{ParkedEvent, UnfinishedEvent};
use crate::delivery::machines::PendingStep;
use crate::model::{Offset, OrderKey, SubscriptionAlert, limits};

impl DeliveryTracker {
    /// The caller must finish the step's input too, so that one save commits both.
    pub(in super::super) fn record_step(&mut self, step: PendingStep) {
        self.unsaved.records.steps.push(step);
        self.require_save();
    }

    /// Holds back the first event of `key`, which must not be scheduled, until the next save is committed.
    pub(super) fn await_commit(&mut self, key: OrderKey) {
        self.key_queues.entry(key).or_default().awaits_commit = true;
        self.unsaved.keys_awaiting_commit.insert(key);
        self.require_save();
    }

    /// Parks the instance of an input that has no retry left. The input stays first among those of its key.
    pub(in super::super) fn exhaust(&mut self, offset: Offset) {
        let was_exhausted = self.unfinished(offset).is_some_and(|it| it.is_exhausted);
        let due = Some(self.progress.standing.clock.plus(limits::PARKED_INPUT_WAIT));
        self.reschedule(offset, |it| (it.due, it.hurried, it.is_exhausted) = (due, true, true));
        self.require_save();
        match self.unsaved.records.alerts.last_mut() {
            _ if was_exhausted => {}
            Some(SubscriptionAlert::Parked(offsets)) => offsets.push(offset),
            _ => self.raise_alert(SubscriptionAlert::Parked(vec![offset])),
        }
    }

    /// Gives an input that has run out of retries one more attempt. If it is in the tables, that takes a read.
    pub(super) fn retry_exhausted(&mut self, offset: Offset) {
        match self.unfinished(offset) {
            Some(it) => self.clear_due_time(offset, UnfinishedEvent { is_exhausted: false, ..it }),
            None if self.progress.parked.to_retry.contains(&offset) => {}
            None => self.progress.parked.to_retry.push(offset),
        }
    }

    /// Takes in the result of `RowScan::Retried(offsets)`.
    pub(super) fn retry_rows(&mut self, offsets: &[Offset], rows: FoundRows) {
        self.progress.parked.to_retry.retain(|it| !offsets.contains(it));
        for row in rows.parked.into_iter().filter(|it| it.event.is_exhausted) {
            let event = UnfinishedEvent { due: None, is_exhausted: false, ..row.event };
            self.replace_row(
                row,
                ParkedEvent { event, wake: row.wake.map(|_| self.table_now()), ..row },
            );
        }
    }
}

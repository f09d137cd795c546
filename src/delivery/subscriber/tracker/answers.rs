//! The part of `DeliveryTracker` that collects answers for callers, which the next save commits with their events'
//! outcomes. It also decides whether a rejection needs an alert.

use super::{DeliveryTracker, PendingAnswer};
use crate::model::{Offset, SubscriptionAlert, limits};

impl DeliveryTracker {
    pub(in super::super) fn record_answer(&mut self, mut answer: PendingAnswer, is_dead: bool) {
        answer.answer.summary.is_dead = is_dead;
        self.unsaved.records.answers.push(answer);
        (self.unsaved.has_changes, self.unsaved.urgent) = (true, true);
    }

    /// Raises an alert for a rejected event, unless its caller still waits and so will see the rejection.
    /// Events that are rejected in a row share one alert.
    pub(in super::super) fn note_rejection(
        &mut self,
        offset: Offset,
        answer: Option<&PendingAnswer>,
    ) {
        let committed_by = self.progress.standing.clock.plus(limits::ANSWER_COMMIT_MARGIN);
        // A caller stops waiting when the subscription stalls.
        let is_waiting = |&PendingAnswer { wait: (from, until), .. }: &PendingAnswer| {
            !self.is_down()
                && self.halt_reason().is_none()
                && self.last_stalled < from
                && committed_by < until
        };
        if answer.is_some_and(is_waiting) {
            return;
        }
        match self.unsaved.records.alerts.last_mut() {
            Some(SubscriptionAlert::Rejected(offsets)) => offsets.push(offset),
            _ => self.raise_alert(SubscriptionAlert::Rejected(vec![offset])),
        }
    }
}

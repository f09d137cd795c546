//! The part of `DeliveryTracker` that carries out an operator's actions on a subscription (pause,
//! resume, retry now and replay) and a change of its `order` setting. The *cursor* is the next
//! offset that the subscription will read from its topic.

use super::DeliveryTracker;
use crate::catalog::{BlockedKey, HaltReason, SubscriptionAction, UnfinishedEvent};
use crate::model::{LogIndex, Offset, SubscriptionAlert, Timestamp};

impl DeliveryTracker {
    /// Why the subscription is sending nothing, if it is paused or disabled.
    pub(in super::super) fn halt_reason(&self) -> Option<HaltReason> {
        self.progress.standing.halt
    }

    /// Halts the subscription because the subscriber answered with a `disable_on` status.
    pub(in super::super) fn disable(&mut self, status: u16) {
        if self.halt_reason().is_none() {
            self.progress.standing.halt = Some(HaltReason::Disabled);
            self.raise_alert(SubscriptionAlert::Disabled(status));
        }
    }

    /// Applies the actions, skipping those whose log index shows that they are already applied.
    /// Returns whether a new one calls for an attempt now, as all but a pause and a cancellation do.
    pub(in super::super) fn apply_actions(
        &mut self,
        actions: Vec<(LogIndex, SubscriptionAction)>,
    ) -> bool {
        let last_applied = self.progress.standing.last_action;
        let mut wants_attempt = false;
        for (log_index, action) in
            actions.into_iter().filter(|(log_index, _)| *log_index > last_applied)
        {
            (self.progress.standing.last_action, self.unsaved.has_changes, self.unsaved.urgent) =
                (log_index, true, true);
            wants_attempt |= !matches!(
                action,
                SubscriptionAction::Pause
                    | SubscriptionAction::Cancel(_)
                    | SubscriptionAction::CancelDead
                    | SubscriptionAction::ReportRefusedReplies(_)
            );
            match action {
                SubscriptionAction::Pause => self.progress.standing.halt = Some(HaltReason::Paused),
                SubscriptionAction::Resume => self.progress.standing.halt = None,
                SubscriptionAction::RetryNow => self.retry_all_now(),
                SubscriptionAction::RetryEvent(offset) => self.retry_exhausted(offset),
                SubscriptionAction::ReportRefusedReplies(count) => {
                    self.raise_alert(SubscriptionAlert::RepliesRefused(count))
                }
                SubscriptionAction::Replay(runs) => self.add_replay(runs),
                SubscriptionAction::ReplayDead => self.add_dead_replay(),
                SubscriptionAction::Cancel(runs) => self.cancel(runs),
                SubscriptionAction::CancelDead => self.cancel_dead(),
            }
        }
        wants_attempt
    }

    /// Ends the wait of every event that waits for a retry, in memory or parked.
    pub(super) fn retry_all_now(&mut self) {
        let waiting = self.progress.unfinished.iter().filter(|(_, it)| it.due.is_some());
        for (offset, it) in Vec::from_iter(waiting.map(|(offset, it)| (*offset, *it))) {
            self.clear_due_time(offset, it);
        }
        let wait = self.progress.parked.last_due.since(self.table_now());
        self.progress.parked.bring_forward(wait);
        self.progress
            .standing
            .refusing
            .iter_mut()
            .for_each(|it| it.last_due = Timestamp::default());
    }

    /// Clears an event's due time. The event becomes ready only if it was in `waiting`: it may
    /// instead be behind another event with the same order key, or not be queued yet.
    pub(super) fn clear_due_time(&mut self, offset: Offset, unfinished: UnfinishedEvent) {
        self.set_unfinished(offset, Some(UnfinishedEvent { due: None, ..unfinished }));
        if unfinished.due.is_some_and(|due| self.waiting.remove(&(due, offset))) {
            self.schedule(offset, None);
        }
    }

    /// Adopts the subscription's `order` if it has changed. Events that the cursor skipped (those
    /// counted in `Progress::stuck`) keep the order under which they were counted. They and their
    /// key's queued events move to a *retired* key, which no later event can have.
    pub(super) fn change_order(&mut self) {
        if self.progress.orders.last() == Some(&self.spec.order) {
            return;
        }
        if self.progress.stuck.is_empty() {
            self.progress.orders.clear();
        }
        let order_index = self.progress.orders.len().saturating_sub(1);
        let salt = self.progress.version;
        for (key, blocked) in
            self.progress.stuck.clone().into_iter().filter(|(_, it)| it.former.is_none())
        {
            self.set_blocked(key, BlockedKey { count: 0, ..blocked });
            self.set_blocked(
                key.retired(salt),
                BlockedKey { former: Some((order_index, key)), ..blocked },
            );
            let same_key = self.progress.unfinished.iter().filter(|(_, it)| it.key == Some(key));
            for (offset, it) in Vec::from_iter(same_key.map(|(offset, it)| (*offset, *it))) {
                self.set_unfinished(
                    offset,
                    Some(UnfinishedEvent { key: Some(key.retired(salt)), ..it }),
                );
            }
        }
        self.progress.orders.push(self.spec.order.clone());
        self.unsaved.orders_changed = true;
    }
}

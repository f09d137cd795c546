//! The part of `DeliveryTracker` that carries out an operator's actions on a subscription (pause,
//! resume, retry now and replay) and a change of its `order` setting. The *cursor* is the next
//! offset that the subscription will read from its topic.

use super::{DeliveryTracker, Scan};
use crate::catalog::{BlockedKey, HaltReason, SubscriptionAction, UnfinishedEvent};
use crate::model::{Event, LogIndex, Offset, SubscriptionAlert, limits};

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
    /// Returns whether a new one calls for an attempt now, as every action but a pause does.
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
            wants_attempt |= action != SubscriptionAction::Pause;
            match action {
                SubscriptionAction::Pause => self.progress.standing.halt = Some(HaltReason::Paused),
                SubscriptionAction::Resume => self.progress.standing.halt = None,
                SubscriptionAction::RetryNow => {
                    let waiting =
                        self.progress.unfinished.iter().filter(|(_, it)| it.due.is_some());
                    for (offset, it) in Vec::from_iter(waiting.map(|(offset, it)| (*offset, *it))) {
                        self.clear_due_time(offset, it);
                    }
                }
                SubscriptionAction::Replay(runs) => self.add_replay(runs),
                SubscriptionAction::ReplayDead => {
                    self.add_replay(self.progress.dead.runs().collect())
                }
            }
        }
        wants_attempt
    }

    /// Clears an event's due time. The event becomes ready only if it was in `waiting`: it may
    /// instead be behind another event with the same order key, or not be queued yet.
    fn clear_due_time(&mut self, offset: Offset, unfinished: UnfinishedEvent) {
        self.set_unfinished(offset, Some(UnfinishedEvent { due: None, ..unfinished }));
        if unfinished.due.is_some_and(|due| self.waiting.remove(&(due, offset))) {
            self.schedule(offset, None);
        }
    }

    /// Appends ranges to the replay queue. Each is cut off at the cursor, or after the last event
    /// that finished beyond the cursor. Later events will be delivered anyway, and must not go
    /// twice.
    fn add_replay(&mut self, runs: Vec<std::ops::Range<Offset>>) {
        let end = self
            .progress
            .finished_ahead
            .last()
            .map_or(self.progress.cursor, |last| last.plus(1).max(self.progress.cursor));
        let runs =
            runs.into_iter().map(|run| run.start..run.end.min(end)).filter(|run| !run.is_empty());
        self.progress
            .replay
            .extend(runs.inspect(|run| self.unsaved.replay_added.push(run.clone())));
    }

    /// The next read that a replay needs. Replays wait while half of `limits::UNFINISHED_EVENTS` is
    /// in use, which leaves the other half for new events.
    pub(super) fn scan_for_replay(&self) -> Option<Scan> {
        let run = self
            .progress
            .replay
            .front()
            .filter(|_| self.progress.unfinished.len() < limits::UNFINISHED_EVENTS / 2)?;
        let count =
            run.end.min(self.progress.cursor).since(run.start).min(limits::SCAN_EVENTS as u64);
        (count > 0).then_some(Scan::Replay(run.start, count as usize))
    }

    /// Takes in the result of `Scan::Replay(from, count)`, and schedules its events for delivery.
    pub(super) fn replay(&mut self, from: Offset, count: usize, events: Vec<Event>) {
        let Some(run) = self.progress.replay.front().filter(|run| run.start == from).cloned()
        else {
            return;
        };
        // The page starts after `from` if retention has removed some of the range, and is empty if
        // retention has removed all of it.
        let end = events
            .last()
            .map_or(run.end, |last| last.offset().plus(1))
            .min(from.plus(count as u64));
        self.progress.take_from_replay(end.since(from));
        (self.unsaved.replay_taken, self.unsaved.has_changes) =
            (self.unsaved.replay_taken + end.since(from), true);
        for event in events.into_iter().take_while(|it| it.offset() < end) {
            let offset = event.offset();
            match self.unfinished(offset) {
                // The subscriber may already have received the current attempt, so that attempt
                // does not satisfy this replay. Ask for one more delivery.
                Some(it) if it.replays > 0 || self.in_flight.contains(&offset) => self
                    .set_unfinished(
                        offset,
                        Some(UnfinishedEvent {
                            replays: it.replays.max(1).saturating_add(1),
                            ..it
                        }),
                    ),
                Some(it) => self.clear_due_time(offset, it),
                None if self.spec.passes_filter(&event)
                    && self.progress.blocked_key_of(&event).is_none() =>
                {
                    self.set_dead(offset, false);
                    self.track(self.spec.order.key_of(&event), event, 1);
                }
                None => {}
            }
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

//! The part of `DeliveryTracker` that collects changes to a subscription's progress for the next
//! *save*, which commits them to the Raft log as one `ProgressDelta`. The states of the
//! subscription's actor decide when to save.

use std::mem::{replace, take};

use super::DeliveryTracker;
use super::unsaved::PendingRecords;
use crate::catalog::{BlockedKey, ProgressDelta, UnfinishedEvent};
use crate::model::{AttemptRecord, Offset, OrderKey, SubscriptionAlert, limits};

impl DeliveryTracker {
    pub(in super::super) fn has_unsaved(&self) -> bool {
        self.unsaved.has_changes
    }

    pub(in super::super) fn needs_urgent_save(&self) -> bool {
        self.unsaved.has_changes && self.unsaved.urgent
    }

    /// Asks for a save at once, even if nothing has changed. Returns the version that the save will commit.
    pub(in super::super) fn require_save(&mut self) -> u64 {
        (self.unsaved.has_changes, self.unsaved.urgent) = (true, true);
        self.progress.version + 1
    }

    /// The version that the latest save commits.
    pub(in super::super) fn version(&self) -> u64 {
        self.progress.version
    }

    /// Takes the unsaved changes, for a save. Do not call it again before [`saved`](Self::saved).
    pub(in super::super) fn take_unsaved(&mut self) -> (ProgressDelta, PendingRecords) {
        let unsaved = take(&mut self.unsaved);
        let progress = &mut self.progress;
        self.unsaved.keys_in_current_save = unsaved.keys_awaiting_commit;
        self.unsaved.moves_in_current_save = !unsaved.moves.is_empty();
        progress.version += 1;
        let events = unsaved
            .events
            .into_iter()
            .map(|(offset, was_saved)| (offset, progress.unfinished.get(&offset), was_saved));
        // Without tables, the list of dead letters drops expired events, and its oldest ranges if it has too many.
        let excess = progress.dead.runs().len().saturating_sub(limits::DEAD_LETTER_RUNS);
        let dead_from = match self.has_tables {
            true => Offset(0),
            false => progress
                .dead
                .runs()
                .take(excess)
                .last()
                .map_or(self.first, |run| run.end.max(self.first)),
        };
        let has_new_summary =
            replace(&mut self.saved_summary, progress.parked.clone()) != progress.parked;
        progress.dead.remove_before(dead_from);
        let delta = ProgressDelta {
            version: progress.version - 1,
            cursor: progress.cursor,
            unfinished: events
                .filter(|(_, current, was_saved)| *was_saved || current.is_some())
                .map(|(offset, current, _)| (offset, current.copied()))
                .collect(),
            stuck: unsaved
                .blocked_keys
                .into_iter()
                .map(|key| (key, progress.stuck.get(&key).copied()))
                .collect(),
            finished_ahead: unsaved.finished_ahead,
            counts: progress.counts,
            standing: progress.standing.clone(),
            dead: unsaved
                .dead
                .into_iter()
                .map(|offset| (offset, progress.dead.contains(offset)))
                .collect(),
            dead_from,
            replay_added: unsaved.replay_added,
            replay_taken: unsaved.replay_taken,
            orders: unsaved.orders_changed.then(|| progress.orders.clone()),
            moves: unsaved.moves,
            cancelled: unsaved.cancelled,
            expired: unsaved.expired,
            parked: has_new_summary.then(|| progress.parked.clone()),
            continued: unsaved
                .continued
                .into_iter()
                .map(|key| (key, progress.continued.contains(&key)))
                .collect(),
        };
        (delta, unsaved.records)
    }

    /// Adds an attempt to the delivery history, and makes its error the subscription's last error.
    pub(in super::super) fn record_attempt(&mut self, attempt: AttemptRecord) {
        self.progress.standing.error.clone_from(&attempt.error);
        self.progress.standing.cannot_read = self.are_rows_unreadable;
        self.unsaved.records.attempts.push(attempt);
        self.unsaved.has_changes = true;
    }

    /// Shows that something cannot be read, with `error` as the subscription's last error.
    pub(in super::super) fn set_error(&mut self, error: String) {
        let (standing, error) = (&mut self.progress.standing, Some(error));
        self.unsaved.has_changes |= replace(&mut standing.error, error.clone()) != error;
        self.unsaved.has_changes |= !replace(&mut standing.cannot_read, true);
    }

    /// Records for the delivery history that these events have expired. Format level 1 cannot store that.
    pub(super) fn note_expired(&mut self, offsets: std::ops::Range<Offset>) {
        if self.has_tables {
            self.unsaved.expired.add(offsets);
        }
    }

    pub(super) fn raise_alert(&mut self, alert: SubscriptionAlert) {
        self.unsaved.records.alerts.push(alert);
        self.unsaved.has_changes = true;
    }

    /// Adds or removes a dead letter. Dead letters that are added in a row share one alert.
    pub(super) fn set_dead(&mut self, offset: Offset, is_dead: bool) {
        if !self.progress.dead.set(offset, is_dead) {
            return;
        }
        self.unsaved.dead.insert(offset);
        let count = &mut self.progress.counts.dead;
        *count = if is_dead { *count + 1 } else { count.saturating_sub(1) };
        match self.unsaved.records.alerts.last_mut() {
            Some(SubscriptionAlert::Dead(offsets)) if is_dead => offsets.push(offset),
            _ if is_dead => self.raise_alert(SubscriptionAlert::Dead(vec![offset])),
            _ => {}
        }
    }

    /// Notes that the save in progress is committed, and releases the keys that waited for it.
    pub(in super::super) fn saved(&mut self) {
        self.unsaved.moves_in_current_save = false;
        for key in take(&mut self.unsaved.keys_in_current_save) {
            // If the key's next event expired during the save, the key must wait for another save.
            let Some(key_queue) = self
                .key_queues
                .get_mut(&key)
                .filter(|_| !self.unsaved.keys_awaiting_commit.contains(&key))
            else {
                continue;
            };
            key_queue.awaits_commit = false;
            match key_queue.queue.front().copied() {
                Some(next) => self.schedule(next, None),
                None => _ = self.key_queues.remove(&key),
            }
        }
    }

    /// Stores an unfinished event, or removes it if `unfinished` is `None`.
    pub(super) fn set_unfinished(&mut self, offset: Offset, unfinished: Option<UnfinishedEvent>) {
        let before = match unfinished {
            Some(unfinished) => self.progress.unfinished.insert(offset, unfinished),
            None => self.progress.unfinished.remove(&offset),
        };
        self.unsaved.events.entry(offset).or_insert(before.is_some());
        self.unsaved.has_changes = true;
    }

    /// Stores the record of a key's events that the cursor skipped because the key's queue was
    /// full. The record is removed when its count is 0 or its `from` reaches the cursor. Any events
    /// that it still counts then were never found again, and so count as expired.
    pub(super) fn set_blocked(&mut self, key: OrderKey, blocked: BlockedKey) {
        if blocked.count == 0 || blocked.from >= self.progress.cursor {
            self.progress.counts.expired += blocked.count;
            self.progress.stuck.remove(&key);
        } else {
            self.progress.stuck.insert(key, blocked);
        }
        self.unsaved.blocked_keys.insert(key);
        self.unsaved.has_changes = true;
    }
}

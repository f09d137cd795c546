//! Sets the log's time back, for `nightdesk cluster reset-clock`. The log's time otherwise never
//! decreases, so a leader whose clock was far ahead leaves it stuck in the future.
//!
//! A reset is carried by a seal, the entry that closes a chunk, so times within one chunk never
//! decrease. Stored events are not rewritten. Each topic instead records at which offset the reset
//! happened.

use super::clock_history::ClockReset;
use super::{Catalog, CatalogUpdate};
use crate::model::Timestamp;

/// The data of a seal entry that also sets the log's time back to the entry's own time.
pub(crate) const RESET_CLOCK: &[u8] = b"reset-clock";

impl Catalog {
    /// Sets the log's time back to `to`. Tokens, join tokens and retired secrets that were dated by
    /// the wrong clock retain the lifetime that they had left, and gain none.
    pub(super) fn reset_clock(&mut self, to: Timestamp, updates: &mut Vec<CatalogUpdate>) {
        let from = std::mem::replace(&mut self.time, to);
        let set_back_by = from.since(to);
        if set_back_by.is_zero() {
            return;
        }
        for topic in self.topics.select_mut(|_| true) {
            let reset = ClockReset { next: topic.next, from, to };
            topic.clock_resets.0.extend((topic.first < topic.next).then_some(reset));
            topic.oldest = topic.oldest.min(to);
            for subscription in topic.subscriptions.by_id.select_mut(|it| !it.retired.is_empty()) {
                subscription
                    .retired
                    .iter_mut()
                    .for_each(|(_, until)| *until = until.minus(set_back_by));
                updates.push(CatalogUpdate::Subscription(topic.id, subscription.id));
            }
        }
        for pending in self.sessions.values_mut().flat_map(|boots| boots.values_mut()) {
            pending.last_used = pending.last_used.min(to);
        }
        self.invitations.values_mut().for_each(|it| it.reset_clock(to, set_back_by));
        self.accounts.reset_clock(to, set_back_by);
    }
}

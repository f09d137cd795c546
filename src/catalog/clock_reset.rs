//! Sets the log's time back, for `nightdesk cluster reset-clock`. The log's time otherwise never
//! decreases, so a leader whose clock was far ahead leaves it stuck in the future.
//!
//! A reset is carried by a seal, the entry that closes a chunk, so times within one chunk never
//! decrease. Stored events are not rewritten. Each topic instead records at which offset the reset
//! happened.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Catalog, CatalogUpdate};
use crate::model::{Offset, Timestamp};

/// The data of a seal entry that also sets the log's time back to the entry's own time.
pub(crate) const RESET_CLOCK: &[u8] = b"reset-clock";

/// One topic's clock resets, oldest first. A reset is listed as long as the topic retains an event
/// from before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ClockResets(Vec<ClockReset>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct ClockReset {
    /// The topic's first offset after the reset.
    next: Offset,
    /// The log's time before the reset.
    from: Timestamp,
    /// The log's time after the reset.
    to: Timestamp,
}

impl ClockResets {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The resets that happened after the event at `offset` was stored.
    fn after(&self, offset: Offset) -> impl Iterator<Item = &ClockReset> {
        self.0.iter().filter(move |it| offset < it.next)
    }

    /// Whether the event at `offset` was stored before a reset.
    pub(crate) fn follow(&self, offset: Offset) -> bool {
        self.after(offset).next().is_some()
    }

    /// The time that retention and search use for the event at `offset`: its stored `time`, but no
    /// later than the new time of any reset after it.
    pub(crate) fn capped(&self, offset: Offset, time: Timestamp) -> Timestamp {
        self.after(offset).map(|it| it.to).fold(time, Timestamp::min)
    }

    /// What the log's time `now` would be without the resets since `offset`. Dedupe keys expire by
    /// this time. An expired key must stay expired after a reset, because some nodes have already
    /// dropped it.
    pub(super) fn undone(&self, offset: Offset, now: Timestamp) -> Timestamp {
        now.plus(self.after(offset).map(|it| it.from.since(it.to)).sum::<Duration>())
    }

    /// Drops the resets that affect only events below the offset `first`.
    pub(super) fn forget_before(&mut self, first: Offset) {
        self.0.retain(|it| it.next > first);
    }
}

impl Catalog {
    /// Sets the log's time back to `to`. Tokens, join tokens and retired secrets that were dated by
    /// the wrong clock retain the lifetime that they had left, and gain none.
    pub(super) fn reset_clock(&mut self, to: Timestamp, updates: &mut Vec<CatalogUpdate>) {
        let from = std::mem::replace(&mut self.time, to);
        let set_back_by = from.since(to);
        if set_back_by.is_zero() {
            return;
        }
        for topic in self.topics.values_mut() {
            let reset = ClockReset { next: topic.next, from, to };
            topic.clock_resets.0.extend((topic.first < topic.next).then_some(reset));
            topic.oldest = topic.oldest.min(to);
            for subscription in topic.subscriptions.values_mut().filter(|it| !it.retired.is_empty())
            {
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

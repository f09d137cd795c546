//! Setting the log's time back, after a clock that was far ahead has been believed.
//!
//! A reset is a seal, so the times within one chunk never decrease. Stored events are not
//! rewritten: each topic remembers where the reset fell among its offsets.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Catalog, CatalogUpdate};
use crate::model::{Offset, Timestamp};

/// The data of a seal that also sets the log's time back to that of its own entry.
pub(crate) const RESET_CLOCK: &[u8] = b"reset-clock";

/// The resets that came after events which a topic still keeps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ClockResets(Vec<ClockReset>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct ClockReset {
    /// The topic's first offset after it.
    next: Offset,
    from: Timestamp,
    to: Timestamp,
}

impl ClockResets {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn after(&self, offset: Offset) -> impl Iterator<Item = &ClockReset> {
        self.0.iter().filter(move |it| offset < it.next)
    }

    /// Whether the event at `offset` was stored before a reset.
    pub(crate) fn follow(&self, offset: Offset) -> bool {
        self.after(offset).next().is_some()
    }

    /// The time that retention and search count for an event: no later than any reset after it.
    pub(crate) fn capped(&self, offset: Offset, time: Timestamp) -> Timestamp {
        self.after(offset).map(|it| it.to).fold(time, Timestamp::min)
    }

    /// What the log's time would be without the resets since `offset`. A dedupe key expires by
    /// this, because some nodes have already forgotten the keys that expired before a reset.
    pub(super) fn undone(&self, offset: Offset, now: Timestamp) -> Timestamp {
        now.plus(self.after(offset).map(|it| it.from.since(it.to)).sum::<Duration>())
    }

    pub(super) fn forget_before(&mut self, first: Offset) {
        self.0.retain(|it| it.next > first);
    }
}

impl Catalog {
    /// Whatever was made by the wrong clock keeps the time that it had left, and no more.
    pub(super) fn reset_clock(&mut self, to: Timestamp, notices: &mut Vec<CatalogUpdate>) {
        let from = std::mem::replace(&mut self.time, to);
        let back = from.since(to);
        if back.is_zero() {
            return;
        }
        for topic in self.topics.values_mut() {
            let reset = ClockReset { next: topic.next, from, to };
            topic.clock_resets.0.extend((topic.first < topic.next).then_some(reset));
            topic.oldest = topic.oldest.min(to);
            for it in topic.subscriptions.values_mut().filter(|it| !it.retired.is_empty()) {
                it.retired.iter_mut().for_each(|(_, until)| *until = until.minus(back));
                notices.push(CatalogUpdate::Subscription(topic.id, it.id));
            }
        }
        for session in self.sessions.values_mut().flat_map(|boots| boots.values_mut()) {
            session.last_used = session.last_used.min(to);
        }
        self.invitations.values_mut().for_each(|it| it.reset_clock(to, back));
        self.accounts.reset_clock(to, back);
    }
}

//! A topic's record of the times at which an operator set the log's clock back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Offset, Timestamp};

/// One topic's clock resets, oldest first. A reset is listed as long as the topic retains an event
/// from before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ClockResets(pub(super) Vec<ClockReset>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ClockReset {
    /// The topic's first offset after the reset.
    pub(super) next: Offset,
    /// The log's time before the reset.
    pub(super) from: Timestamp,
    /// The log's time after the reset.
    pub(super) to: Timestamp,
}

impl ClockResets {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The resets that happened after the event at `offset` was stored.
    pub(super) fn after(&self, offset: Offset) -> impl Iterator<Item = &ClockReset> {
        self.0.iter().filter(move |it| offset < it.next)
    }

    /// Whether the event at `offset` was stored before a reset.
    pub(crate) fn has_reset_after(&self, offset: Offset) -> bool {
        self.after(offset).next().is_some()
    }

    /// The time that retention and search use for the event at `offset`: its stored `time`, but no
    /// later than the new time of any reset after it.
    pub(crate) fn capped_time(&self, offset: Offset, time: Timestamp) -> Timestamp {
        self.after(offset).map(|it| it.to).fold(time, Timestamp::min)
    }

    /// What the log's time `now` would be without the resets since `offset`. Dedupe keys expire by
    /// this time. An expired key must stay expired after a reset, because some nodes have already
    /// dropped it.
    pub(super) fn time_without_resets(&self, offset: Offset, now: Timestamp) -> Timestamp {
        now.plus(self.after(offset).map(|it| it.from.since(it.to)).sum::<Duration>())
    }

    /// Drops the resets that affect only events below the offset `first`.
    pub(super) fn remove_before(&mut self, first: Offset) {
        self.0.retain(|it| it.next > first);
    }
}

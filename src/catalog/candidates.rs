//! The events that a filtered subscription may want and has not read yet. `apply` finds them with the
//! topic's index of filters. Every other unread event counts as filtered, at no cost to the subscription.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{Offset, limits};

/// Ranges of offsets, in order. They may include events that the filter will reject.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Candidates(Vec<Range<Offset>>);

impl Candidates {
    /// `offsets` must not start before any earlier range.
    pub(crate) fn add(&mut self, offsets: Range<Offset>) {
        let is_full = self.0.len() >= limits::CANDIDATE_RANGES;
        match self.0.last_mut() {
            _ if offsets.is_empty() => {}
            Some(last) if is_full || last.end >= offsets.start => {
                last.end = last.end.max(offsets.end)
            }
            _ => self.0.push(offsets),
        }
    }

    pub(crate) fn remove_before(&mut self, cursor: Offset) {
        self.0.retain(|it| it.end > cursor);
    }

    /// The parts of the ranges that lie within `offsets`.
    pub(crate) fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let parts =
            self.0.iter().map(move |it| it.start.max(offsets.start)..it.end.min(offsets.end));
        parts.filter(|it| !it.is_empty())
    }

    pub(crate) fn count_within(&self, offsets: Range<Offset>) -> u64 {
        self.within(offsets).map(|it| it.end.since(it.start)).sum()
    }
}

//! The delivery state of one event that a subscription has read and not finished.

use serde::{Deserialize, Serialize};

use crate::model::{OrderKey, Timestamp};

/// The delivery state of one event that is not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct UnfinishedEvent {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) key: Option<OrderKey>,
    /// The size of the event's record, in bytes.
    pub(crate) size: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) attempts: u32,
    /// The failed attempts that used up a retry. Failures during an outage do not.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) refusals: usize,
    /// When the next attempt may be made. `None` if the event is not waiting for a retry.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) due: Option<Timestamp>,
    /// The event may not be retried early when the subscriber recovers. It has either had its one
    /// early retry, or the subscriber has sent `Retry-After`.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) hurried: bool,
    /// How many deliveries of the event replays still require, including the current one.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) replays: u32,
    /// How many deliveries of the subscription had succeeded when this event last failed. It shows
    /// whether one has succeeded since. Format level 1 does not store it.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) delivered_at_failure: Option<u64>,
    /// It was cancelled while in flight, so that attempt is its last. Such an event is never parked.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_cancelled: bool,
    /// It is a machine's input that has run out of retries, so its instance is parked.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_exhausted: bool,
    /// When the event was stored. Only a pull subscription keeps it, to record attempts without reading the event.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) stored_at: Timestamp,
    /// The lease that a worker holds. `due` then only says when to look at the lease again.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) lease: Option<Lease>,
}

/// A worker's claim on one event, for one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    /// The random number of the call that was given the lease.
    pub(crate) ticket: u64,
    pub(crate) since: Timestamp,
    pub(crate) until: Timestamp,
    /// The length that the worker last asked for. A new leader grants that much again.
    pub(crate) length_ms: u64,
}

impl Lease {
    /// The same lease on a clock that has gone back by `length`.
    pub(crate) fn moved_back(self, length: std::time::Duration) -> Lease {
        Lease { since: self.since.minus(length), until: self.until.minus(length), ..self }
    }

    /// The lease with at most its length left at `now`. It has more only if the clock has gone back while it was parked.
    pub(crate) fn capped_at(self, now: Timestamp) -> Lease {
        self.moved_back(self.until.since(Timestamp(now.0 + self.length_ms)))
    }
}

/// Lets serde leave out a field that has its default value.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

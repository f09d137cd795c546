//! Says what a pending delivery waits for.

use serde::Serialize;

use crate::catalog::{Progress, UnfinishedEvent};
use crate::model::{Offset, OrderKey, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub(crate) enum WaitingFor {
    /// The subscription is paused or disabled.
    Pause,
    /// The subscriber is down.
    Subscriber,
    /// The earlier event at `offset` has the same order key.
    Order { offset: Offset },
    /// `until` is an RFC 3339 time.
    Retry { until: String },
    /// A worker holds the event. Its lease ends at `until`, unless it is extended.
    Lease { until: String },
    /// Nothing holds the event up. It is being sent, or soon will be.
    Turn,
}

/// The oldest event in memory that has this order key.
pub(super) fn first_with_key(progress: &Progress, key: OrderKey) -> Option<Offset> {
    progress.unfinished.iter().find(|(_, it)| it.key == Some(key)).map(|(offset, _)| *offset)
}

/// What holds up the event at `offset` itself. `first_of_key` is the oldest pending event with its order key.
pub(super) fn own_wait(
    offset: Offset,
    state: &UnfinishedEvent,
    first_of_key: Option<Offset>,
    now: Timestamp,
) -> WaitingFor {
    if let Some(lease) = state.lease {
        return WaitingFor::Lease { until: lease.until.to_string() };
    }
    match (first_of_key.filter(|it| *it < offset), state.due.filter(|it| *it > now)) {
        (_, Some(until)) => WaitingFor::Retry { until: until.to_string() },
        (Some(offset), None) => WaitingFor::Order { offset },
        (None, None) => WaitingFor::Turn,
    }
}

//! A request to read some of the topic's events.

use crate::model::Offset;

/// A read of the topic that the tracker asks for, with the offset at which it starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scan {
    /// A page of new events, from the cursor.
    Onward(Offset),
    /// A page behind the cursor, to find the skipped events of blocked keys.
    Again(Offset),
    /// One event at or beyond the cursor, to probe a subscriber that is down.
    Ahead(Offset),
    /// Up to this many events, for a replay.
    Replay(Offset, usize),
}

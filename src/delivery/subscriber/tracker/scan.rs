//! The reads that the tracker asks for: of the topic's events, of the subscription's rows in the tables, or
//! of both. This file also says which rows each kind of read needs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::{fmt, io};

use crate::catalog::{ParkedEvent, ParkedRows};
use crate::model::{Event, Offset, Order, OrderKey, Timestamp, limits};

/// A read of the topic, with the offset at which it starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scan {
    /// A page of new events, from the cursor.
    Onward(Offset),
    /// Up to this many new events, which are all that the filter may want there.
    Candidates(Offset, usize),
    /// A page behind the cursor, to find the skipped events of blocked keys.
    Again(Offset),
    /// One event at or beyond the cursor, to probe a subscriber that is down.
    Ahead(Offset),
    /// Up to this many events, for a replay.
    Replay(Offset, usize),
    /// The same, for a replay of the dead letters among them.
    DeadLetters(Offset, usize),
}

/// A read of the tables alone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RowScan {
    /// The parked events whose wake time, in table time, is in this range, with both ends included.
    Due(Timestamp, Timestamp),
    /// The first parked events of each of these order keys.
    Keys(Vec<OrderKey>),
    /// The oldest parked events and dead letters, each from the given offset. Those below `first` have expired.
    Oldest { parked: Option<Offset>, dead: Option<Offset>, first: Offset },
    /// The parked events at these offsets, whose workers have called.
    Leased(Vec<Offset>),
    /// The parked events at these offsets, which an operator wants retried.
    Retried(Vec<Offset>),
    /// The first dead letters in this range.
    DeadLetters(Range<Offset>),
    /// The first dead letters and parked events in this range, and the next event of each key that they head.
    Cancelled { offsets: Range<Offset>, only_dead: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Read {
    Events(Scan),
    Rows(RowScan),
}

/// The rows that a read has found.
#[derive(Default)]
pub(crate) struct FoundRows {
    /// The version of the subscription's rows at the end of the read.
    pub(super) version: u64,
    /// In the order that the read has asked for.
    pub(super) parked: Vec<ParkedEvent>,
    /// The first parked events of each order key that is concerned, and that has any.
    pub(super) by_key: BTreeMap<OrderKey, Vec<ParkedEvent>>,
    pub(super) dead: Vec<Offset>,
}

impl fmt::Debug for FoundRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parked.len()
            + self.by_key.values().map(Vec::len).sum::<usize>()
            + self.dead.len()
        {
            0 => f.write_str("_"),
            rows => write!(f, "{rows} rows"),
        }
    }
}

/// A read returns one row more than it handles, which shows where the next read starts.
pub(super) const PAGE_ROWS: usize = limits::SCAN_EVENTS;

impl FoundRows {
    pub(crate) fn at_version(self, version: u64) -> Self {
        FoundRows { version, ..self }
    }

    fn read_keys(
        &mut self,
        rows: &mut ParkedRows,
        keys: impl IntoIterator<Item = OrderKey>,
        from: Offset,
        limit: usize,
    ) -> io::Result<()> {
        for key in BTreeSet::from_iter(keys) {
            let found = rows.with_key(key, from, limit)?;
            self.by_key.extend((!found.is_empty()).then_some((key, found)));
        }
        Ok(())
    }
}

impl Scan {
    pub(crate) fn is_replay(self) -> bool {
        matches!(self, Scan::Replay(..) | Scan::DeadLetters(..))
    }

    /// The offset at which to start, and the most events to read.
    pub(crate) fn page(self) -> (Offset, usize) {
        match self {
            Scan::Onward(from) | Scan::Again(from) => (from, limits::SCAN_EVENTS),
            Scan::Ahead(offset) => (offset, 1),
            Scan::Candidates(from, count)
            | Scan::Replay(from, count)
            | Scan::DeadLetters(from, count) => (from, count),
        }
    }

    /// Returns a job that reads the rows which concern the `events` of this scan.
    pub(crate) fn rows_for(
        self,
        events: &[Event],
        order: &Order,
    ) -> impl Fn(&mut ParkedRows) -> io::Result<FoundRows> + use<> {
        let keys = Vec::from_iter(events.iter().filter_map(|it| order.key_of(it)));
        let offsets = events
            .first()
            .zip(events.last())
            .map(|(first, last)| first.offset()..last.offset().plus(1));
        move |rows| {
            let mut found = FoundRows::default();
            found.read_keys(rows, keys.iter().copied(), Offset(0), 1)?;
            if let Some(offsets) = offsets.clone().filter(|_| self.is_replay()) {
                found.parked = rows.by_offset(offsets.clone(), PAGE_ROWS)?;
                found.dead = rows.dead_letters(offsets, PAGE_ROWS)?;
            }
            Ok(found)
        }
    }
}

impl RowScan {
    pub(crate) fn read(&self, rows: &mut ParkedRows) -> io::Result<FoundRows> {
        let mut found = FoundRows::default();
        let onward = |from: Offset| from..Offset(u64::MAX);
        match *self {
            RowScan::Due(from, until) => {
                found.parked = rows.by_wake_time(from, PAGE_ROWS + 1)?;
                let due = found.parked.iter().filter(|it| it.wake <= Some(until));
                // The second row of a key shows whether its queue continues.
                found.read_keys(
                    rows,
                    Vec::from_iter(due.filter_map(|it| it.event.key)),
                    Offset(0),
                    2,
                )?;
            }
            RowScan::Keys(ref keys) => {
                found.read_keys(rows, keys.clone(), Offset(0), limits::QUEUED_PER_KEY + 1)?
            }
            RowScan::Oldest { parked, dead, first } => {
                let limit = |from| if from < first { PAGE_ROWS + 1 } else { 1 };
                found.parked =
                    parked.map_or(Ok(Vec::new()), |it| rows.by_offset(onward(it), limit(it)))?;
                found.dead =
                    dead.map_or(Ok(Vec::new()), |it| rows.dead_letters(onward(it), limit(it)))?;
                let expired =
                    found.parked.iter().filter(|it| it.offset < first && it.wake.is_some());
                found.read_keys(
                    rows,
                    Vec::from_iter(expired.filter_map(|it| it.event.key)),
                    first,
                    1,
                )?;
            }
            RowScan::Cancelled { ref offsets, only_dead } => {
                found.dead = rows.dead_letters(offsets.clone(), PAGE_ROWS)?;
                found.parked = if only_dead {
                    Vec::new()
                } else {
                    rows.by_offset(offsets.clone(), PAGE_ROWS)?
                };
                let after = found.parked.last().map_or(offsets.end, |it| it.offset.plus(1));
                for key in BTreeSet::from_iter(
                    found
                        .parked
                        .iter()
                        .filter(|it| it.wake.is_some())
                        .filter_map(|it| it.event.key),
                ) {
                    // A replay can put an older event in front of the one that has the wake time.
                    let mut next = rows.with_key(key, Offset(0), 1)?;
                    if next.iter().all(|it| it.offset >= offsets.start) {
                        next = rows.with_key(key, after, 1)?;
                    }
                    found.by_key.insert(key, next);
                }
            }
            RowScan::Leased(ref offsets) | RowScan::Retried(ref offsets) => {
                for offset in offsets {
                    found.parked.extend(rows.by_offset(*offset..offset.plus(1), 1)?);
                }
                let keys = Vec::from_iter(found.parked.iter().filter_map(|it| it.event.key));
                found.read_keys(rows, keys, Offset(0), 2)?;
            }
            RowScan::DeadLetters(ref offsets) => {
                found.dead = rows.dead_letters(offsets.clone(), PAGE_ROWS)?
            }
        }
        Ok(found)
    }
}

/// The kinds of work that take turns, so that none starves another.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    NewEvents,
    Replay,
    Retries,
}

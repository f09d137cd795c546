//! The in-memory index of one chunk of the log: where each event is, and which dedupe keys were
//! used. A chunk is the run of entries up to and including a seal entry.
//!
//! The catalog fills in the open chunk as it applies entries. At a seal, storage writes it out as
//! the chunk's index file.

use std::collections::{BTreeMap, HashMap};

use super::rows::ChangedRows;
use crate::model::{DedupeKey, EventId, LogIndex, Offset, Timestamp, TopicId};

#[derive(Debug, Default)]
pub(crate) struct Chunk {
    /// The index of the chunk's first entry, which also names the chunk's files.
    pub(crate) first: LogIndex,
    pub(crate) entries: u64,
    /// The total size of the entries, with their frame headers.
    pub(crate) bytes: u64,
    pub(crate) events: u64,
    /// The time of the first event. `None` if the chunk has no events.
    pub(crate) first_event_time: Option<Timestamp>,
    pub(crate) topics: BTreeMap<TopicId, TopicRun>,
    pub(crate) keys: HashMap<DedupeKey, FirstUse>,
    /// The changes that the chunk's entries make to the delivery table.
    pub(crate) rows: ChangedRows,
    /// Whether the entries hold users' data that the index does not list: a record that was refused or was a
    /// repeat, or a change of settings.
    pub(crate) has_unlisted_data: bool,
}

/// One topic's events in a chunk.
#[derive(Debug)]
pub(crate) struct TopicRun {
    pub(crate) extent: Extent,
    /// One row for each offset of the extent, in order.
    pub(crate) rows: Vec<Row>,
}

/// A summary of a [`TopicRun`]. It shows whether an offset, a time or an id can be in the run,
/// without reading the rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Extent {
    pub(crate) first: Offset,
    /// One past the last offset.
    pub(crate) next: Offset,
    pub(crate) first_time: Timestamp,
    pub(crate) last_time: Timestamp,
    /// The least and the greatest difference between an event's log time and the time in its id.
    /// This bounds where to search for an id.
    pub(crate) lag_ms: (i64, i64),
}

/// The location of one event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Row {
    pub(crate) id: EventId,
    pub(crate) time: Timestamp,
    pub(crate) entry: LogIndex,
    /// The byte position of the event's record within the chunk's frames.
    pub(crate) position: u64,
    /// The total size of all events that the topic has ever had before this one.
    pub(crate) bytes_before: u64,
    /// The byte position of the event's record within the entry's data.
    pub(crate) position_in_entry: u32,
    pub(crate) len: u32,
    pub(crate) checksum: u32,
}

/// The event that first used a dedupe key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FirstUse {
    pub(crate) id: EventId,
    pub(crate) fingerprint: [u8; 16],
    /// For a delayed event, this is the offset that the topic had reached.
    pub(crate) offset: Offset,
    pub(crate) time: Timestamp,
    /// When the key expires, by the dedupe window that the topic had when the event was stored. A
    /// node may drop the key then, even if the window has grown since.
    pub(crate) expires: Timestamp,
}

impl Chunk {
    /// The index of the chunk's last entry. The chunk must not be empty.
    pub(crate) fn last(&self) -> LogIndex {
        LogIndex(self.first.0 + self.entries - 1)
    }

    pub(super) fn add(&mut self, topic: TopicId, offset: Offset, row: Row) {
        let lag = row.time.0 as i64 - row.id.created_at().0 as i64;
        let TopicRun { extent, rows } = self.topics.entry(topic).or_insert_with(|| TopicRun {
            extent: Extent {
                first: offset,
                next: offset,
                first_time: row.time,
                last_time: row.time,
                lag_ms: (lag, lag),
            },
            rows: Vec::new(),
        });
        (extent.next, extent.last_time) = (offset.plus(1), row.time);
        extent.lag_ms = (extent.lag_ms.0.min(lag), extent.lag_ms.1.max(lag));
        rows.push(row);
        self.events += 1;
        self.first_event_time.get_or_insert(row.time);
    }
}

impl TopicRun {
    /// The total size of the run's records.
    pub(crate) fn bytes(&self) -> u64 {
        self.rows
            .first()
            .zip(self.rows.last())
            .map_or(0, |(first, last)| last.bytes_before + u64::from(last.len) - first.bytes_before)
    }
}

impl Extent {
    /// The times that the ids of the run's events may contain.
    pub(crate) fn id_times(&self) -> std::ops::RangeInclusive<Timestamp> {
        let without_lag = |time: Timestamp, lag: i64| Timestamp(time.0.saturating_sub_signed(lag));
        without_lag(self.first_time, self.lag_ms.1)..=without_lag(self.last_time, self.lag_ms.0)
    }

    /// The inclusive range of log times that an event with this id could have in the run. `None` if
    /// the event cannot be in the run.
    pub(crate) fn times_for(&self, id: EventId) -> Option<(Timestamp, Timestamp)> {
        let with_lag = |lag| Timestamp(id.created_at().0.saturating_add_signed(lag));
        let from = with_lag(self.lag_ms.0).max(self.first_time);
        let to = with_lag(self.lag_ms.1).min(self.last_time);
        (from <= to).then_some((from, to))
    }
}

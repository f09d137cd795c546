//! What the entries from one seal to the next have stored.

use std::collections::{BTreeMap, HashMap};

use crate::model::{DedupeKey, EventId, LogIndex, Offset, Timestamp, TopicId};

#[derive(Debug, Default)]
pub(crate) struct Chunk {
    /// Its first entry, which also names its files.
    pub(crate) first: LogIndex,
    pub(crate) entries: u64,
    /// The size of its frames.
    pub(crate) bytes: u64,
    pub(crate) events: u64,
    pub(crate) first_event: Option<Timestamp>,
    pub(crate) topics: BTreeMap<TopicId, TopicRun>,
    pub(crate) keys: HashMap<DedupeKey, FirstUse>,
}

/// One topic's events in a chunk.
#[derive(Debug)]
pub(crate) struct TopicRun {
    pub(crate) extent: Extent,
    pub(crate) rows: Vec<Row>,
}

/// Enough about a run to tell, without its rows, whether an offset, a time or an id can be in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Extent {
    pub(crate) first: Offset,
    pub(crate) next: Offset,
    pub(crate) first_time: Timestamp,
    pub(crate) last_time: Timestamp,
    /// The least and the most by which an event's time is later than that in its id.
    pub(crate) lag_ms: (i64, i64),
}

/// Where one event is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Row {
    pub(crate) id: EventId,
    pub(crate) time: Timestamp,
    pub(crate) entry: LogIndex,
    /// Of its record, within the chunk's frames.
    pub(crate) position: u64,
    /// The bytes of all of the topic's events before it, ever.
    pub(crate) bytes_before: u64,
    /// Of its record, within the entry's data.
    pub(crate) slot: u32,
    pub(crate) len: u32,
    pub(crate) checksum: u32,
}

/// The event that first used a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FirstUse {
    pub(crate) id: EventId,
    pub(crate) fingerprint: [u8; 16],
    pub(crate) offset: Offset,
    pub(crate) time: Timestamp,
    /// By the window of that moment, so that a table may forget it whatever the window becomes.
    pub(crate) expires: Timestamp,
}

impl Chunk {
    /// Its last entry. It must have one.
    pub(crate) fn last(&self) -> LogIndex {
        LogIndex(self.first.0 + self.entries - 1)
    }

    pub(super) fn add(&mut self, topic: TopicId, offset: Offset, row: Row) {
        let lag = row.time.0 as i64 - row.id.made_at().0 as i64;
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
        self.first_event.get_or_insert(row.time);
    }
}

impl TopicRun {
    /// Of its records.
    pub(crate) fn bytes(&self) -> u64 {
        self.rows
            .first()
            .zip(self.rows.last())
            .map_or(0, |(first, last)| last.bytes_before + u64::from(last.len) - first.bytes_before)
    }
}

impl Extent {
    /// The times, both included, that an event of this id could have here.
    pub(crate) fn times_for(&self, id: EventId) -> Option<(Timestamp, Timestamp)> {
        let at = |lag| Timestamp(id.made_at().0.saturating_add_signed(lag));
        let from = at(self.lag_ms.0).max(self.first_time);
        let to = at(self.lag_ms.1).min(self.last_time);
        (from <= to).then_some((from, to))
    }
}

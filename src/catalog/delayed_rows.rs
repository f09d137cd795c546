//! The rows that hold a topic's delayed events. An event's id contains its due time, so the rows are in order of
//! that. A named event has one more row, by its name. docs/storage.md has the layouts.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::rows::{ChangedRows, RowSource, TableRow};
use crate::model::{EventId, Method, Record, SubscriptionId, TopicId, limits};

/// What is known about a queue's events without reading their rows. For a machine's timers, `count` and `bytes` only grow,
/// because a step that clears a timer cannot know whether it has been released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DelayedSummary {
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    /// No delayed event has a lower id. `None` if there is none.
    pub(crate) earliest: Option<EventId>,
    /// The lowest id that has been added since the last release, whose proposer may not have seen it.
    pub(super) earliest_added: Option<EventId>,
    /// How many releases have been applied.
    pub(crate) releases: u64,
    pub(super) has_had_rows: bool,
}

/// The first byte of every value.
const VERSION: u8 = 1;
// The byte of a key that follows the topic's id.
const BY_ID: u8 = 1;
const BY_NAME: u8 = 2;
/// This one follows a machine's id, which has other kinds of row too.
const TIMER: u8 = 7;

const LAST_ID: EventId = EventId([u8::MAX; 16]);

/// Events that wait to join a topic: its delayed events, or the timers of one of its machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DelayQueue {
    pub(crate) topic: TopicId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) machine: Option<SubscriptionId>,
}

impl From<TopicId> for DelayQueue {
    fn from(topic: TopicId) -> Self {
        DelayQueue { topic, machine: None }
    }
}

/// What it takes to remove a delayed event's rows without reading them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WaitingEvent {
    pub(crate) id: EventId,
    /// The size of its record.
    pub(crate) size: usize,
    pub(crate) name: Option<String>,
}

pub(crate) struct ListedEvent {
    pub(crate) waiting: WaitingEvent,
    pub(crate) method: Method,
    /// A very long path is cut short.
    pub(crate) path: String,
}

fn piece_key(queue: DelayQueue, id: EventId, piece: usize) -> Vec<u8> {
    let (owner, kind) = queue.machine.map_or((queue.topic.0, BY_ID), |it| (it.0, TIMER));
    [&owner.to_be_bytes()[..], &[kind], &id.0, &(piece as u16).to_be_bytes()].concat()
}

fn name_key(queue: DelayQueue, name: &str) -> Vec<u8> {
    [&queue.topic.0.to_be_bytes()[..], &[BY_NAME], name.as_bytes()].concat()
}

impl WaitingEvent {
    fn pieces(&self) -> usize {
        self.size.div_ceil(limits::DELAYED_ROW_BYTES)
    }

    fn from_name_row(name: &str, value: &[u8]) -> Option<Self> {
        let (id, size) = value.strip_prefix(&[VERSION])?.split_first_chunk()?;
        Some(WaitingEvent {
            id: EventId(*id),
            size: u32::from_le_bytes(size.try_into().ok()?) as usize,
            name: Some(name.into()),
        })
    }

    pub(super) fn add_rows(&self, queue: DelayQueue, record: &[u8], rows: &mut ChangedRows) {
        let name = self.name.as_deref().unwrap_or_default().as_bytes();
        for (number, piece) in record.chunks(limits::DELAYED_ROW_BYTES).enumerate() {
            rows.add(
                piece_key(queue, self.id, number),
                [&[VERSION, name.len() as u8], name, piece].concat(),
            );
        }
        if let Some(name) = &self.name {
            rows.add(
                name_key(queue, name),
                [&[VERSION][..], &self.id.0, &(self.size as u32).to_le_bytes()].concat(),
            );
        }
    }

    pub(super) fn remove_rows(&self, queue: DelayQueue, rows: &mut ChangedRows) {
        let pieces = (0..self.pieces()).map(|number| piece_key(queue, self.id, number));
        pieces
            .chain(self.name.iter().map(|it| name_key(queue, it)))
            .for_each(|key| rows.remove_visibly(key));
    }
}

impl ChangedRows {
    pub(super) fn has_removed(&self, queue: DelayQueue, id: EventId) -> bool {
        self.get(&piece_key(queue, id, 0)) == Some(None)
    }

    /// The event that has this name, if any. The outer `None` means that this has not changed since the last seal.
    pub(super) fn event_named(
        &self,
        queue: DelayQueue,
        name: &str,
    ) -> Option<Option<WaitingEvent>> {
        Some(self.get(&name_key(queue, name))?.and_then(|it| WaitingEvent::from_name_row(name, it)))
    }
}

struct Piece {
    id: EventId,
    name: Bytes,
    bytes: Bytes,
}

fn unknown_form() -> io::Error {
    io::Error::other("a row of a delayed event has an unknown form")
}

impl Piece {
    fn decode((key, value): TableRow) -> Option<Self> {
        let [VERSION, name_len, rest @ ..] = &value[..] else { return None };
        let (name, bytes) = rest.split_at_checked((*name_len).into())?;
        Some(Piece {
            id: EventId(*key.get(9..)?.first_chunk()?),
            name: value.slice_ref(name),
            bytes: value.slice_ref(bytes),
        })
    }

    /// This must be an event's first piece.
    fn listed(&self) -> io::Result<ListedEvent> {
        let (size, method, path) = Record::outline(&self.bytes).ok_or_else(unknown_form)?;
        let name = (!self.name.is_empty()).then(|| String::from_utf8_lossy(&self.name).into());
        Ok(ListedEvent {
            waiting: WaitingEvent { id: self.id, size, name },
            method,
            path: String::from_utf8_lossy(path).into(),
        })
    }
}

/// Reads one queue's rows.
pub(crate) struct DelayedRows<'a> {
    pub(crate) queue: DelayQueue,
    pub(crate) source: &'a mut dyn RowSource,
}

impl DelayedRows<'_> {
    fn pieces(&mut self, ids: Range<EventId>, limit: usize) -> io::Result<Vec<Piece>> {
        let [start, end] = [ids.start, ids.end].map(|it| piece_key(self.queue, it, 0));
        let rows = self.source.rows(&start[..]..&end[..], limit)?;
        rows.into_iter().map(|it| Piece::decode(it).ok_or_else(unknown_form)).collect()
    }

    /// The first event from the id `from` on.
    pub(crate) fn first(&mut self, from: EventId) -> io::Result<Option<ListedEvent>> {
        self.pieces(from..LAST_ID, 1)?.first().map(Piece::listed).transpose()
    }

    pub(crate) fn with_id(&mut self, id: EventId) -> io::Result<Option<WaitingEvent>> {
        self.pieces(id..id.successor(), 1)?.first().map(|it| Ok(it.listed()?.waiting)).transpose()
    }

    pub(crate) fn named(&mut self, name: &str) -> io::Result<Option<WaitingEvent>> {
        let start = name_key(self.queue, name);
        let rows = self.source.rows(&start[..]..&[&start[..], &[0]].concat()[..], 1)?;
        rows.first()
            .map(|(_, value)| WaitingEvent::from_name_row(name, value).ok_or_else(unknown_form))
            .transpose()
    }

    /// Appends the records of the first events in `ids` to `records`, from about `limit` rows. Returns how many they
    /// are, and the id of the event after them.
    pub(crate) fn read_into(
        &mut self,
        ids: Range<EventId>,
        limit: usize,
        records: &mut Vec<u8>,
    ) -> io::Result<(usize, Option<EventId>)> {
        let (mut count, mut next) = (0, ids.start);
        let page = self.pieces(ids, limit)?;
        for pieces in page.chunk_by(|one, other| one.id == other.id) {
            let (id, wanted) = (pieces[0].id, pieces[0].listed()?.waiting.pieces());
            // The page may end within an event. If that is cancelled before it is read again, it has no pieces.
            let whole = (pieces.len() < wanted)
                .then(|| self.pieces(id..id.successor(), wanted))
                .transpose()?;
            let pieces = whole.as_deref().unwrap_or(pieces);
            pieces.iter().for_each(|it| records.extend_from_slice(&it.bytes));
            (count, next) = (count + usize::from(!pieces.is_empty()), id.successor());
        }
        Ok((count, self.first(next)?.map(|it| it.waiting.id)))
    }
}

//! A sealed chunk's index: a table of contents, a row for each event, and its dedupe keys.

use bytes::{Buf, BufMut};

use super::{CHECKSUM_BYTES, close, open};
use crate::catalog::{Chunk, Extent, Row, Seen};
use crate::model::{DedupeKey, EventId, LogIndex, Offset, Timestamp, TopicId, digest};

const MARK: &[u8] = b"NDIDX001";
pub(crate) const HEADER_BYTES: usize = 52;
const SPAN_BYTES: usize = 88;
pub(crate) const ROW_BYTES: usize = 64;
pub(crate) const KEY_BYTES: usize = 76;

/// What memory keeps of an index.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Contents {
    pub(crate) first: LogIndex,
    pub(crate) last: LogIndex,
    /// The size of the chunk's frames.
    pub(crate) bytes: u64,
    pub(crate) spans: Vec<(TopicId, Span)>,
    pub(crate) keys: u64,
    pub(crate) keys_at: u64,
}

/// One topic's events in one indexed chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub(crate) chunk: LogIndex,
    pub(crate) extent: Extent,
    rows_at: u64,
}

impl Span {
    pub(crate) fn position_of(&self, offset: Offset) -> u64 {
        self.rows_at + offset.since(self.extent.first) * ROW_BYTES as u64
    }
}

/// The same bytes on every node.
pub(crate) fn encode(chunk: &Chunk) -> Vec<u8> {
    let mut out = MARK.to_vec();
    for number in [
        chunk.first.0,
        chunk.last().0,
        chunk.bytes,
        chunk.topics.len() as u64,
        chunk.keys.len() as u64,
    ] {
        out.put_u64_le(number);
    }
    close(&mut out, 0, 0);
    let mut rows = Vec::with_capacity(chunk.events as usize * ROW_BYTES);
    for (topic, run) in &chunk.topics {
        let (from, Extent { first, next, first_time, last_time, lag_ms }) =
            (rows.len(), run.extent);
        (first.0..)
            .zip(&run.rows)
            .for_each(|(offset, row)| write_row(&mut rows, Offset(offset), row));
        for number in
            [topic.0, first.0, next.0, first_time.0, last_time.0, lag_ms.0 as u64, lag_ms.1 as u64]
        {
            out.put_u64_le(number);
        }
        out.put_slice(&digest::<32>(&[&rows[from..]]));
    }
    close(&mut out, HEADER_BYTES, 0);
    out.append(&mut rows);
    let mut keys = Vec::from_iter(&chunk.keys);
    keys.sort_unstable_by_key(|(key, _)| **key);
    keys.into_iter().for_each(|(key, seen)| write_key(&mut out, *key, seen));
    out
}

fn numbers_in(header: &[u8]) -> Option<[u64; 5]> {
    let mut fields = open(header.get(..HEADER_BYTES)?, 0)?.0.strip_prefix(MARK)?;
    Some(std::array::from_fn(|_| fields.get_u64_le()))
}

/// How many bytes [`contents`] needs, told from the first [`HEADER_BYTES`].
pub(crate) fn contents_len(header: &[u8]) -> Option<usize> {
    let [.., topics, _] = numbers_in(header)?;
    usize::try_from(topics)
        .ok()?
        .checked_mul(SPAN_BYTES)?
        .checked_add(HEADER_BYTES + CHECKSUM_BYTES)
}

pub(crate) fn contents(bytes: &[u8]) -> Option<Contents> {
    let ([first, last, chunk_bytes, _, keys], len) = (numbers_in(bytes)?, contents_len(bytes)?);
    let (first, mut at, mut spans) = (LogIndex(first), len as u64, Vec::new());
    for mut it in open(bytes.get(HEADER_BYTES..len)?, 0)?.0.chunks_exact(SPAN_BYTES) {
        let topic = TopicId(it.get_u64_le());
        let extent = Extent {
            first: Offset(it.get_u64_le()),
            next: Offset(it.get_u64_le()),
            first_time: Timestamp(it.get_u64_le()),
            last_time: Timestamp(it.get_u64_le()),
            lag_ms: (it.get_i64_le(), it.get_i64_le()),
        };
        spans.push((topic, Span { chunk: first, extent, rows_at: at }));
        at = at.checked_add(extent.next.since(extent.first).checked_mul(ROW_BYTES as u64)?)?;
    }
    Some(Contents { first, last: LogIndex(last), bytes: chunk_bytes, spans, keys, keys_at: at })
}

impl Contents {
    /// Of the whole index.
    pub(crate) fn file_len(&self) -> u64 {
        self.keys_at.saturating_add(self.keys.saturating_mul(KEY_BYTES as u64))
    }
}

// The offset seeds the checksum, so that a row which is read from the wrong place fails it.
fn write_row(out: &mut Vec<u8>, offset: Offset, row: &Row) {
    let from = out.len();
    out.put_slice(&row.id.0);
    for number in [row.time.0, row.entry.0, row.position, row.bytes_before] {
        out.put_u64_le(number);
    }
    for number in [row.slot, row.len, row.checksum] {
        out.put_u32_le(number);
    }
    close(out, from, offset.0 as u32);
}

pub(crate) fn row(bytes: &[u8], offset: Offset) -> Option<Row> {
    let (mut it, _) = open(bytes.get(..ROW_BYTES)?, offset.0 as u32)?;
    Some(Row {
        id: EventId(it.get_u128().to_be_bytes()),
        time: Timestamp(it.get_u64_le()),
        entry: LogIndex(it.get_u64_le()),
        position: it.get_u64_le(),
        bytes_before: it.get_u64_le(),
        slot: it.get_u32_le(),
        len: it.get_u32_le(),
        checksum: it.get_u32_le(),
    })
}

pub(crate) fn write_key(out: &mut Vec<u8>, key: DedupeKey, seen: &Seen) {
    let from = out.len();
    for bytes in [key.0, seen.id.0, seen.fingerprint] {
        out.put_slice(&bytes);
    }
    for number in [seen.offset.0, seen.time.0, seen.expires.0] {
        out.put_u64_le(number);
    }
    close(out, from, 0);
}

pub(crate) fn key(bytes: &[u8]) -> Option<(DedupeKey, Seen)> {
    let (mut it, _) = open(bytes.get(..KEY_BYTES)?, 0)?;
    let [key, id, fingerprint] = std::array::from_fn(|_| it.get_u128().to_be_bytes());
    let (offset, time, expires) =
        (Offset(it.get_u64_le()), Timestamp(it.get_u64_le()), Timestamp(it.get_u64_le()));
    Some((DedupeKey(key), Seen { id: EventId(id), fingerprint, offset, time, expires }))
}

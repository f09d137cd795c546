//! A sealed chunk's index: a table of contents that is the same on every node, and then the rows
//! and keys that this node still has. A thin one also holds the records, and has no segment.

use bytes::{Buf, BufMut};

use super::{CHECKSUM_BYTES, close, open};
use crate::catalog::{Chunk, Extent, FirstUse, Row};
use crate::model::{DedupeKey, Digest, EventId, LogIndex, Offset, Timestamp, TopicId};

const MARK: &[u8] = b"NDIDX001";
pub(crate) const HEADER_BYTES: usize = 60;
const SPAN_BYTES: usize = 104;
const DIGEST_BYTES: usize = 32;
pub(crate) const ROW_BYTES: usize = 64;
pub(crate) const KEY_BYTES: usize = 76;
/// No true position, offset or size comes near it, so sums of those below it cannot overflow.
const IMPOSSIBLE: u64 = 1 << 60;

/// What an index says of itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IndexContents {
    pub(crate) first: LogIndex,
    pub(crate) last: LogIndex,
    /// Of the table of contents, and so of everything.
    pub(crate) digest: Digest,
    /// The size of the segment's frames. `None` if it is thin.
    pub(crate) frames: Option<u64>,
    /// Those that it still has, with the digest of their rows.
    pub(crate) spans: Vec<(TopicSpan, Digest)>,
    pub(crate) keys: Option<KeySection>,
    pub(crate) file_len: u64,
    /// All that it ever had.
    topics: Vec<TopicId>,
}

/// One topic's events in one indexed chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TopicSpan {
    pub(crate) chunk: LogIndex,
    pub(crate) topic: TopicId,
    pub(crate) extent: Extent,
    /// Of its records, and of all of the topic's before them.
    pub(crate) bytes: u64,
    bytes_before: u64,
    rows_at: u64,
    /// In a thin index.
    records_at: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeySection {
    pub(crate) at: u64,
    pub(crate) len: u64,
    /// When the last of them does.
    pub(crate) expire: Timestamp,
    pub(crate) digest: Digest,
}

impl TopicSpan {
    pub(crate) fn position_of(&self, offset: Offset) -> u64 {
        self.rows_at + offset.since(self.extent.first) * ROW_BYTES as u64
    }

    pub(crate) fn rows(&self) -> std::ops::Range<usize> {
        self.rows_at as usize..self.position_of(self.extent.next) as usize
    }

    pub(crate) fn is_thin(&self) -> bool {
        self.records_at.is_some()
    }

    /// Its position is that in the index if this is thin, and in the segment if not.
    pub(crate) fn row(&self, bytes: &[u8], offset: Offset) -> Option<Row> {
        let (mut it, _) = open(bytes.get(..ROW_BYTES)?, seed(self.topic, offset))?;
        let mut row = Row {
            id: EventId(it.get_u128().to_be_bytes()),
            time: Timestamp(it.get_u64_le()),
            entry: LogIndex(it.get_u64_le()),
            position: it.get_u64_le(),
            bytes_before: it.get_u64_le(),
            slot: it.get_u32_le(),
            len: it.get_u32_le(),
            checksum: it.get_u32_le(),
        };
        if let Some(records_at) = self.records_at {
            row.position =
                records_at.checked_add(row.bytes_before.checked_sub(self.bytes_before)?)?;
        }
        Some(row)
    }
}

/// So that a row which is read from the wrong place fails its checksum.
fn seed(topic: TopicId, offset: Offset) -> u32 {
    (topic.0 as u32).wrapping_mul(0x9e37_79b1) ^ offset.0 as u32
}

/// The same bytes on every node.
pub(crate) fn encode(chunk: &Chunk) -> Vec<u8> {
    let (mut out, mut body) =
        (MARK.to_vec(), Vec::with_capacity(chunk.events as usize * ROW_BYTES));
    let expire = chunk.keys.values().map(|seen| seen.expires.0).max().unwrap_or(0);
    for number in [
        chunk.first.0,
        chunk.last().0,
        chunk.bytes,
        chunk.topics.len() as u64,
        chunk.keys.len() as u64,
        expire,
    ] {
        out.put_u64_le(number);
    }
    close(&mut out, 0, 0);
    for (topic, run) in &chunk.topics {
        let (from, Extent { first, next, first_time, last_time, lag_ms }) =
            (body.len(), run.extent);
        (first.0..)
            .zip(&run.rows)
            .for_each(|(offset, row)| write_row(&mut body, seed(*topic, Offset(offset)), row));
        let (bytes, before) = (run.bytes(), run.rows.first().map_or(0, |row| row.bytes_before));
        for number in [
            topic.0,
            first.0,
            next.0,
            first_time.0,
            last_time.0,
            lag_ms.0 as u64,
            lag_ms.1 as u64,
            bytes,
            before,
        ] {
            out.put_u64_le(number);
        }
        out.put_slice(&Digest::of(&body[from..]).0);
    }
    let (from, mut keys) = (body.len(), Vec::from_iter(&chunk.keys));
    keys.sort_unstable_by_key(|(key, _)| **key);
    keys.into_iter().for_each(|(key, seen)| write_key(&mut body, *key, seen));
    out.put_slice(&Digest::of(&body[from..]).0);
    close(&mut out, HEADER_BYTES, 0);
    write_flags(&mut out, chunk.topics.keys().map(|_| true).chain([true, false]));
    out.append(&mut body);
    out
}

/// Whether it has each topic, whether it has the keys, and whether it is thin.
fn write_flags(out: &mut Vec<u8>, flags: impl Iterator<Item = bool>) {
    let from = out.len();
    out.extend(flags.map(u8::from));
    close(out, from, 0);
}

/// A thin index up to its records, which are to follow in the order of their rows.
pub(crate) fn thin(
    old: &[u8],
    contents: &IndexContents,
    topics: &[TopicId],
    keys: bool,
) -> Vec<u8> {
    let mut out = old[..shared_len(contents.topics.len())].to_vec();
    let kept = Vec::from_iter(
        contents
            .spans
            .iter()
            .map(|(span, _)| span)
            .filter(|it| topics.binary_search(&it.topic).is_ok()),
    );
    let keys = contents.keys.filter(|_| keys);
    let flags = contents
        .topics
        .iter()
        .map(|topic| kept.binary_search_by_key(topic, |span| span.topic).is_ok());
    write_flags(&mut out, flags.chain([keys.is_some(), true]));
    kept.iter().for_each(|span| out.extend_from_slice(&old[span.rows()]));
    keys.inspect(|keys| out.extend_from_slice(&old[keys.at as usize..][..keys.len as usize]));
    out
}

fn shared_len(topics: usize) -> usize {
    HEADER_BYTES + topics * SPAN_BYTES + DIGEST_BYTES + CHECKSUM_BYTES
}

fn numbers_in(header: &[u8]) -> Option<[u64; 6]> {
    let mut fields = open(header.get(..HEADER_BYTES)?, 0)?.0.strip_prefix(MARK)?;
    Some(std::array::from_fn(|_| fields.get_u64_le()))
}

/// How many bytes [`contents`] needs, told from the first [`HEADER_BYTES`].
pub(crate) fn contents_len(header: &[u8]) -> Option<usize> {
    let topics = u32::try_from(numbers_in(header)?[3]).ok()? as usize;
    Some(shared_len(topics) + topics + 2 + CHECKSUM_BYTES)
}

pub(crate) fn contents(bytes: &[u8]) -> Option<IndexContents> {
    let ([first, last, frames, count, keys, expire], len) =
        (numbers_in(bytes)?, contents_len(bytes)?);
    let (shared, flags) = bytes.get(..len)?.split_at(shared_len(count as usize));
    let (table, keys_digest) = open(&shared[HEADER_BYTES..], 0)?.0.split_last_chunk()?;
    let (has, &[has_keys, is_thin]) = open(flags, 0)?.0.split_last_chunk()?;
    let (chunk, mut at, mut spans, mut topics) =
        (LogIndex(first), len as u64, Vec::new(), Vec::new());
    for (mut it, has) in table.chunks_exact(SPAN_BYTES).zip(has) {
        let topic = TopicId(it.get_u64_le());
        let extent = Extent {
            first: Offset(it.get_u64_le()),
            next: Offset(it.get_u64_le()),
            first_time: Timestamp(it.get_u64_le()),
            last_time: Timestamp(it.get_u64_le()),
            lag_ms: (it.get_i64_le(), it.get_i64_le()),
        };
        let span = TopicSpan {
            chunk,
            topic,
            extent,
            bytes: it.get_u64_le(),
            bytes_before: it.get_u64_le(),
            rows_at: at,
            records_at: None,
        };
        if extent.first >= extent.next
            || [extent.next.0, span.bytes, span.bytes_before].iter().any(|it| *it >= IMPOSSIBLE)
        {
            return None;
        }
        topics.push(topic);
        if *has != 0 {
            spans.push((span, Digest(it.try_into().ok()?)));
            at = at.checked_add(extent.next.since(extent.first).checked_mul(ROW_BYTES as u64)?)?;
        }
    }
    let keys = KeySection {
        at,
        len: keys.checked_mul(KEY_BYTES as u64)?,
        expire: Timestamp(expire),
        digest: Digest(*keys_digest),
    };
    let keys = (has_keys != 0 && keys.len > 0).then_some(keys);
    at = at.checked_add(keys.map_or(0, |it| it.len))?;
    for (span, _) in spans.iter_mut().filter(|_| is_thin != 0) {
        span.records_at = Some(at);
        at = at.checked_add(span.bytes)?;
    }
    if first > last || last.max(frames).max(at) >= IMPOSSIBLE {
        return None;
    }
    let frames = (is_thin == 0).then_some(frames);
    Some(IndexContents {
        first: chunk,
        last: LogIndex(last),
        digest: Digest::of(shared),
        frames,
        spans,
        keys,
        file_len: at,
        topics,
    })
}

fn write_row(out: &mut Vec<u8>, seed: u32, row: &Row) {
    let from = out.len();
    out.put_slice(&row.id.0);
    for number in [row.time.0, row.entry.0, row.position, row.bytes_before] {
        out.put_u64_le(number);
    }
    for number in [row.slot, row.len, row.checksum] {
        out.put_u32_le(number);
    }
    close(out, from, seed);
}

pub(crate) fn write_key(out: &mut Vec<u8>, key: DedupeKey, seen: &FirstUse) {
    let from = out.len();
    for bytes in [key.0, seen.id.0, seen.fingerprint] {
        out.put_slice(&bytes);
    }
    for number in [seen.offset.0, seen.time.0, seen.expires.0] {
        out.put_u64_le(number);
    }
    close(out, from, 0);
}

pub(crate) fn key(bytes: &[u8]) -> Option<(DedupeKey, FirstUse)> {
    let (mut it, _) = open(bytes.get(..KEY_BYTES)?, 0)?;
    let [key, id, fingerprint] = std::array::from_fn(|_| it.get_u128().to_be_bytes());
    let (offset, time, expires) =
        (Offset(it.get_u64_le()), Timestamp(it.get_u64_le()), Timestamp(it.get_u64_le()));
    Some((DedupeKey(key), FirstUse { id: EventId(id), fingerprint, offset, time, expires }))
}

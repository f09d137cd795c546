//! The format of a sealed chunk's index file, which locates the chunk's events and lists its dedupe
//! keys.
//!
//! The file starts with a table of contents that is the same on every node, followed by flags that
//! say which topics and keys this copy still has. Then come one row (an event's id, time and
//! position) for each event, grouped by topic, and the keys. A compacted index also holds the
//! events' records, and its chunk has no segment file.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::{CHECKSUM_BYTES, append_checksum, checksum, verify_checksum};
use crate::catalog::{Chunk, Extent, FirstUse, Row};
use crate::model::{DedupeKey, Digest, EventId, LogIndex, Offset, Timestamp, TopicId};

const MAGIC: &[u8] = b"NDIDX001";
pub(crate) const HEADER_BYTES: usize = 60;
/// The size of one topic's item in the table of contents.
const SPAN_BYTES: usize = 104;
const PAGE_TOPICS: usize = 128;
const DIGEST_BYTES: usize = 32;
/// A bit of the flag for the keys. Format 1 only tests that flag for zero.
const LISTS_ALL_DATA: u8 = 2;
pub(crate) const ROW_BYTES: usize = 64;
pub(crate) const KEY_BYTES: usize = 76;
/// Parsing rejects a position, offset or size at or above this. No real value comes near it, and
/// sums of smaller values cannot overflow.
const VALUE_LIMIT: u64 = 1 << 60;

/// An index's table of contents and flags, parsed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IndexContents {
    /// `first` and `last` are the log indexes of the chunk's first entry and of its seal.
    pub(crate) first: LogIndex,
    pub(crate) last: LogIndex,
    /// The hash of the table of contents. That includes hashes of the rows and the keys, so the
    /// digest identifies the whole chunk.
    pub(crate) digest: Digest,
    /// The size in bytes of the segment's frames. `None` if the chunk is compacted.
    pub(crate) frame_bytes: Option<u64>,
    /// The topics that this copy still has, in order of id, each with the hash of its rows.
    pub(crate) spans: Vec<(TopicSpan, Digest)>,
    /// `None` if the chunk had no dedupe keys, or if compaction has dropped them.
    pub(crate) keys: Option<KeySection>,
    /// Whether the segment may hold users' data that is in no row, such as the repeat of an event.
    pub(crate) may_have_unlisted_data: bool,
    /// The size in bytes that the index file must have.
    pub(crate) file_len: u64,
    /// Every topic that the chunk had when it was sealed, including those dropped by compaction.
    topics: Vec<TopicId>,
    pub(crate) pages: Vec<ContentsPage>,
}

/// How to read up to `PAGE_TOPICS` items of a table of contents, without the rest of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ContentsPage {
    pub(crate) first_topic: TopicId,
    /// The byte positions of the items and of their flags.
    pub(crate) parts: [Range<usize>; 2],
    /// The checksum of both.
    checksum: u32,
    /// Where the rows and the records of the page's topics start.
    rows_at: u64,
    records_at: Option<u64>,
}

impl ContentsPage {
    /// Finds a topic in the bytes of `parts`. The outer `None` means that they are damaged.
    pub(crate) fn find(
        &self,
        chunk: LogIndex,
        topic: TopicId,
        items: &[u8],
        flags: &[u8],
    ) -> Option<Option<TopicSpan>> {
        (checksum(checksum(0, items), flags) == self.checksum).then_some(())?;
        let (mut rows_at, mut records_at) = (self.rows_at, self.records_at);
        for (item, _) in items.chunks_exact(SPAN_BYTES).zip(flags).filter(|(_, flag)| **flag != 0) {
            let span = TopicSpan { records_at, ..parse_span(chunk, item, rows_at)?.0 };
            if span.topic == topic {
                return Some(Some(span));
            }
            (rows_at, records_at) =
                (span.position_of(span.extent.next), records_at.map(|it| it + span.bytes));
        }
        Some(None)
    }
}

/// One topic's events in one indexed chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TopicSpan {
    pub(crate) chunk: LogIndex,
    pub(crate) topic: TopicId,
    pub(crate) extent: Extent,
    /// The total size of the topic's records in this chunk.
    pub(crate) bytes: u64,
    /// The total size of the topic's records in all earlier chunks.
    bytes_before: u64,
    /// The byte position of the topic's first row in the index file.
    rows_at: u64,
    /// The byte position of the topic's first record in the index file, if that is compacted.
    records_at: Option<u64>,
}

/// The part of an index file that holds the dedupe keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeySection {
    /// The section's byte position in the file.
    pub(crate) at: u64,
    /// The section's size in bytes.
    pub(crate) len: u64,
    /// When the last of the keys expires.
    pub(crate) last_expiry: Timestamp,
    pub(crate) digest: Digest,
}

impl IndexContents {
    /// The size in bytes of the index file without the records that a compacted one has at its end.
    pub(crate) fn len_without_records(&self) -> u64 {
        self.spans.first().and_then(|(span, _)| span.records_at).unwrap_or(self.file_len)
    }
}

impl TopicSpan {
    /// The byte position in the index file of the row for the event at `offset`.
    pub(crate) fn position_of(&self, offset: Offset) -> u64 {
        self.rows_at + offset.since(self.extent.first) * ROW_BYTES as u64
    }

    /// The byte range of the topic's rows in the index file.
    pub(crate) fn rows(&self) -> Range<usize> {
        self.rows_at as usize..self.position_of(self.extent.next) as usize
    }

    pub(crate) fn is_compacted(&self) -> bool {
        self.records_at.is_some()
    }

    /// Parses the row at the start of `bytes`. `None` if it is damaged or is not the row for
    /// `offset`. The result's `position` refers to the index file if that is compacted, and
    /// otherwise to the segment.
    pub(crate) fn parse_row(&self, bytes: &[u8], offset: Offset) -> Option<Row> {
        let (mut fields, _) = verify_checksum(bytes.get(..ROW_BYTES)?, seed(self.topic, offset))?;
        let mut row = Row {
            id: EventId(fields.get_u128().to_be_bytes()),
            time: Timestamp(fields.get_u64_le()),
            entry: LogIndex(fields.get_u64_le()),
            position: fields.get_u64_le(),
            bytes_before: fields.get_u64_le(),
            position_in_entry: fields.get_u32_le(),
            len: fields.get_u32_le(),
            checksum: fields.get_u32_le(),
        };
        if let Some(records_at) = self.records_at {
            row.position =
                records_at.checked_add(row.bytes_before.checked_sub(self.bytes_before)?)?;
        }
        Some(row)
    }
}

/// The seed of a row's checksum. It makes a row that is read from the wrong position fail.
fn seed(topic: TopicId, offset: Offset) -> u32 {
    (topic.0 as u32).wrapping_mul(0x9e37_79b1) ^ offset.0 as u32
}

/// Encodes the index of a sealed chunk. Every node produces the same bytes.
pub(crate) fn encode(chunk: &Chunk) -> Vec<u8> {
    // `out` collects the table of contents and the flags, and `body` the rows and the keys.
    let mut out = MAGIC.to_vec();
    let mut body = Vec::with_capacity(chunk.events as usize * ROW_BYTES);
    let expire = chunk.keys.values().map(|first_use| first_use.expires.0).max().unwrap_or(0);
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
    append_checksum(&mut out, 0, 0);
    for (topic, run) in &chunk.topics {
        let from = body.len();
        let Extent { first, next, first_time, last_time, lag_ms } = run.extent;
        (first.0..)
            .zip(&run.rows)
            .for_each(|(offset, row)| write_row(&mut body, seed(*topic, Offset(offset)), row));
        let bytes = run.bytes();
        let before = run.rows.first().map_or(0, |row| row.bytes_before);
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
    let from = body.len();
    let mut keys = Vec::from_iter(&chunk.keys);
    keys.sort_unstable_by_key(|(key, _)| **key);
    keys.into_iter().for_each(|(key, first_use)| write_key(&mut body, *key, first_use));
    out.put_slice(&Digest::of(&body[from..]).0);
    append_checksum(&mut out, HEADER_BYTES, 0);
    let keys_flag = if chunk.has_unlisted_data { 1 } else { 1 | LISTS_ALL_DATA };
    write_flags(&mut out, chunk.topics.keys().map(|_| 1).chain([keys_flag, 0]));
    out.append(&mut body);
    out
}

/// Appends the flags and their checksum. In order, they say whether this copy has each topic,
/// whether it has the keys, and whether it is compacted.
fn write_flags(out: &mut Vec<u8>, flags: impl Iterator<Item = u8>) {
    let from = out.len();
    out.extend(flags);
    append_checksum(out, from, 0);
}

/// Builds a compacted copy of the index file `old`, with only the rows of `topics` (which must be
/// sorted), and with the dedupe keys if `keys` is true. The caller must append the records, in the
/// order of their rows.
pub(crate) fn encode_compacted(
    old: &[u8],
    contents: &IndexContents,
    topics: &[TopicId],
    keys: bool,
) -> Vec<u8> {
    let mut out = old[..table_len(contents.topics.len())].to_vec();
    let retained = Vec::from_iter(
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
        .map(|topic| retained.binary_search_by_key(topic, |span| span.topic).is_ok());
    write_flags(&mut out, flags.chain([keys.is_some(), true]).map(u8::from));
    retained.iter().for_each(|span| out.extend_from_slice(&old[span.rows()]));
    keys.inspect(|keys| out.extend_from_slice(&old[keys.at as usize..][..keys.len as usize]));
    out
}

/// The size in bytes of the table of contents, including the header, for this many topics.
fn table_len(topics: usize) -> usize {
    HEADER_BYTES + topics * SPAN_BYTES + DIGEST_BYTES + CHECKSUM_BYTES
}

/// The header's fields: first and last log index, size of the frames, number of topics, number of
/// keys, and the last key's expiry. `None` if the header is invalid.
fn header_fields(header: &[u8]) -> Option<[u64; 6]> {
    let mut fields = verify_checksum(header.get(..HEADER_BYTES)?, 0)?.0.strip_prefix(MAGIC)?;
    Some(std::array::from_fn(|_| fields.get_u64_le()))
}

/// How many bytes of the file [`contents`] needs, computed from its first [`HEADER_BYTES`].
pub(crate) fn contents_len(header: &[u8]) -> Option<usize> {
    let topics = u32::try_from(header_fields(header)?[3]).ok()? as usize;
    Some(table_len(topics) + topics + 2 + CHECKSUM_BYTES)
}

/// Parses one item of a table of contents, and returns it with the hash of its rows.
fn parse_span(chunk: LogIndex, mut fields: &[u8], rows_at: u64) -> Option<(TopicSpan, Digest)> {
    let topic = TopicId(fields.get_u64_le());
    let extent = Extent {
        first: Offset(fields.get_u64_le()),
        next: Offset(fields.get_u64_le()),
        first_time: Timestamp(fields.get_u64_le()),
        last_time: Timestamp(fields.get_u64_le()),
        lag_ms: (fields.get_i64_le(), fields.get_i64_le()),
    };
    let span = TopicSpan {
        chunk,
        topic,
        extent,
        bytes: fields.get_u64_le(),
        bytes_before: fields.get_u64_le(),
        rows_at,
        records_at: None,
    };
    if extent.first >= extent.next
        || [extent.next.0, span.bytes, span.bytes_before].iter().any(|it| *it >= VALUE_LIMIT)
    {
        return None;
    }
    Some((span, Digest(fields.try_into().ok()?)))
}

/// Parses the table of contents and the flags at the start of an index file. `None` if they are
/// damaged or hold impossible values.
pub(crate) fn parse_contents(bytes: &[u8]) -> Option<IndexContents> {
    let [first, last, frames, topic_count, keys, expire] = header_fields(bytes)?;
    let len = contents_len(bytes)?;
    let (table_with_header, flags) = bytes.get(..len)?.split_at(table_len(topic_count as usize));
    let (table, keys_digest) =
        verify_checksum(&table_with_header[HEADER_BYTES..], 0)?.0.split_last_chunk()?;
    let (topic_flags, &[has_keys, is_compacted]) =
        verify_checksum(flags, 0)?.0.split_last_chunk()?;
    let chunk = LogIndex(first);
    let mut at = len as u64;
    let mut spans = Vec::new();
    let mut topics = Vec::new();
    for (item, has_topic) in table.chunks_exact(SPAN_BYTES).zip(topic_flags) {
        let (span, digest) = parse_span(chunk, item, at)?;
        topics.push(span.topic);
        if *has_topic != 0 {
            spans.push((span, digest));
            at = at.checked_add(
                span.extent.next.since(span.extent.first).checked_mul(ROW_BYTES as u64)?,
            )?;
        }
    }
    let keys = KeySection {
        at,
        len: keys.checked_mul(KEY_BYTES as u64)?,
        last_expiry: Timestamp(expire),
        digest: Digest(*keys_digest),
    };
    let keys = (has_keys != 0 && keys.len > 0).then_some(keys);
    at = at.checked_add(keys.map_or(0, |it| it.len))?;
    for (span, _) in spans.iter_mut().filter(|_| is_compacted != 0) {
        span.records_at = Some(at);
        at = at.checked_add(span.bytes)?;
    }
    if first > last || last.max(frames).max(at) >= VALUE_LIMIT {
        return None;
    }
    let page = |start: usize| {
        let end = topics.len().min(start + PAGE_TOPICS);
        let flags_at = table_with_header.len();
        let parts = [
            HEADER_BYTES + start * SPAN_BYTES..HEADER_BYTES + end * SPAN_BYTES,
            flags_at + start..flags_at + end,
        ];
        let (first_span, _) =
            spans.get(spans.partition_point(|(it, _)| it.topic < topics[start]))?;
        Some(ContentsPage {
            first_topic: topics[start],
            checksum: checksum(checksum(0, &bytes[parts[0].clone()]), &bytes[parts[1].clone()]),
            parts,
            rows_at: first_span.rows_at,
            records_at: first_span.records_at,
        })
    };
    let pages = (0..topics.len()).step_by(PAGE_TOPICS).filter_map(page).collect();
    let frames = (is_compacted == 0).then_some(frames);
    Some(IndexContents {
        first: chunk,
        last: LogIndex(last),
        digest: Digest::of(table_with_header),
        frame_bytes: frames,
        spans,
        keys,
        may_have_unlisted_data: is_compacted == 0 && has_keys & LISTS_ALL_DATA == 0,
        file_len: at,
        topics,
        pages,
    })
}

fn write_row(out: &mut Vec<u8>, seed: u32, row: &Row) {
    let from = out.len();
    out.put_slice(&row.id.0);
    for number in [row.time.0, row.entry.0, row.position, row.bytes_before] {
        out.put_u64_le(number);
    }
    for number in [row.position_in_entry, row.len, row.checksum] {
        out.put_u32_le(number);
    }
    append_checksum(out, from, seed);
}

/// Appends a dedupe key and its first use. The table of dedupe keys stores the same encoding.
pub(crate) fn write_key(out: &mut Vec<u8>, key: DedupeKey, first_use: &FirstUse) {
    let from = out.len();
    for bytes in [key.0, first_use.id.0, first_use.fingerprint] {
        out.put_slice(&bytes);
    }
    for number in [first_use.offset.0, first_use.time.0, first_use.expires.0] {
        out.put_u64_le(number);
    }
    append_checksum(out, from, 0);
}

/// The inverse of [`write_key`]. `None` if `bytes` is too short or its checksum is wrong.
pub(crate) fn parse_key(bytes: &[u8]) -> Option<(DedupeKey, FirstUse)> {
    let (mut fields, _) = verify_checksum(bytes.get(..KEY_BYTES)?, 0)?;
    let [key, id, fingerprint] = std::array::from_fn(|_| fields.get_u128().to_be_bytes());
    let offset = Offset(fields.get_u64_le());
    let time = Timestamp(fields.get_u64_le());
    let expires = Timestamp(fields.get_u64_le());
    Some((DedupeKey(key), FirstUse { id: EventId(id), fingerprint, offset, time, expires }))
}

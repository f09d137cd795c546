//! A segment: a header, and then a frame for each entry.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{checksum, close, open};
use crate::model::{Entry, EntryKind, FRAME_HEADER_BYTES, LogId, LogIndex, NodeId, Timestamp};

const MARK: &[u8] = b"NDLOG001";
pub(crate) const SEGMENT_HEADER_BYTES: u64 = 24;

/// Where a frame starts. It is the same on every node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FramePosition {
    pub(crate) chunk: LogIndex,
    /// Counted from the end of the segment's header.
    pub(crate) position: u64,
}

impl FramePosition {
    /// Where the next frame goes, when that of `entry` starts here.
    pub(crate) fn after(self, entry: &Entry) -> FramePosition {
        match entry.kind {
            EntryKind::Seal => FramePosition { chunk: entry.id.index.next(), position: 0 },
            _ => FramePosition { position: self.position + entry.framed_len() as u64, ..self },
        }
    }
}

/// Random for each segment and part of its checksums, so that no body can pose as a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Salt(pub(crate) u32);

pub(crate) fn segment_header(first: LogIndex, salt: Salt) -> Vec<u8> {
    let mut out = MARK.to_vec();
    out.put_u64_le(first.0);
    out.put_u32_le(salt.0);
    close(&mut out, 0, 0);
    out
}

pub(crate) fn salt_of(header: &[u8], first: LogIndex) -> Option<Salt> {
    let mut fields = open(header, 0)?.0.strip_prefix(MARK)?;
    (fields.try_get_u64_le().ok()? == first.0).then_some(Salt(fields.try_get_u32_le().ok()?))
}

/// A frame's header whose own checksum is right.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameHeader {
    pub(crate) len: usize,
    pub(crate) id: LogId,
    kind: EntryKind,
    time: Timestamp,
    /// The segment was durable up to this position when the frame was written.
    pub(crate) synced: u64,
    data_checksum: u32,
    /// The checksum of the header before, or 0 in a segment's first.
    pub(crate) chain: u32,
    pub(crate) checksum: u32,
}

impl FrameHeader {
    /// Appends the header of `entry`, and returns its checksum.
    pub(crate) fn write(
        out: &mut Vec<u8>,
        entry: &Entry,
        synced: u64,
        chain: u32,
        salt: Salt,
    ) -> u32 {
        let from = out.len();
        out.put_u32_le(entry.data.len() as u32);
        out.put_u32_le(entry.kind as u32);
        for number in [entry.id.term, entry.id.leader.0, entry.id.index.0, entry.time.0, synced] {
            out.put_u64_le(number);
        }
        out.put_u32_le(checksum(0, &entry.data));
        out.put_u32_le(chain);
        close(out, from, salt.0)
    }

    /// The header that `bytes` start with.
    pub(crate) fn parse(bytes: &[u8], salt: Salt) -> Option<Self> {
        let bytes = bytes.get(..FRAME_HEADER_BYTES)?;
        let mut it = bytes;
        // The kind is checked first because it is cheap, and a search tries every position.
        let (len, kind) = (it.get_u32_le() as usize, EntryKind::from_number(it.get_u32_le())?);
        let (_, checksum) = open(bytes, salt.0)?;
        let id = LogId {
            term: it.get_u64_le(),
            leader: NodeId(it.get_u64_le()),
            index: LogIndex(it.get_u64_le()),
        };
        let (time, synced) = (Timestamp(it.get_u64_le()), it.get_u64_le());
        Some(FrameHeader {
            len,
            id,
            kind,
            time,
            synced,
            data_checksum: it.get_u32_le(),
            chain: it.get_u32_le(),
            checksum,
        })
    }

    /// The entry, if `data` is what was written after this header.
    pub(crate) fn entry(&self, data: Bytes) -> Option<Entry> {
        let intact = data.len() == self.len && checksum(0, &data) == self.data_checksum;
        intact.then_some(Entry { id: self.id, time: self.time, kind: self.kind, data })
    }
}

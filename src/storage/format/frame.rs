//! The format of a segment, which is the file that holds one chunk of the Raft log. A segment has a
//! header, and then one frame for each entry. A frame is a [`FrameHeader`] followed by the entry's
//! data.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{append_checksum, checksum, verify_checksum};
use crate::model::{Entry, EntryKind, FRAME_HEADER_BYTES, LogId, LogIndex, NodeId, Timestamp};

const MAGIC: &[u8] = b"NDLOG001";
pub(crate) const SEGMENT_HEADER_BYTES: u64 = 24;

/// Where a frame starts in the log. An entry has the same position on every node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FramePosition {
    /// The first log index of the chunk, which also names its segment.
    pub(crate) chunk: LogIndex,
    /// In bytes, counted from the end of the segment's header.
    pub(crate) position: u64,
}

impl FramePosition {
    /// The position of the next frame, given that the frame of `entry` starts at `self`. A seal
    /// ends its chunk, so the frame after it starts a new segment.
    pub(crate) fn after(self, entry: &Entry) -> FramePosition {
        match entry.kind {
            EntryKind::Seal => FramePosition { chunk: entry.id.index.next(), position: 0 },
            _ => FramePosition { position: self.position + entry.framed_len() as u64, ..self },
        }
    }
}

/// A random number for each segment, which seeds the checksums of its frame headers. A sender
/// cannot know it, and so cannot craft an event body that recovery would mistake for a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Salt(pub(crate) u32);

pub(crate) fn segment_header(first: LogIndex, salt: Salt) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.put_u64_le(first.0);
    out.put_u32_le(salt.0);
    append_checksum(&mut out, 0, 0);
    out
}

/// Returns the salt in a segment's header. `None` if the header is damaged, or is not that of the
/// segment which starts at `first`.
pub(crate) fn salt_of(header: &[u8], first: LogIndex) -> Option<Salt> {
    let mut fields = verify_checksum(header, 0)?.0.strip_prefix(MAGIC)?;
    (fields.try_get_u64_le().ok()? == first.0).then_some(Salt(fields.try_get_u32_le().ok()?))
}

/// A frame's header that has passed its checksum. [`entry`](Self::entry) verifies the data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameHeader {
    /// The length of the entry's data, in bytes.
    pub(crate) len: usize,
    pub(crate) id: LogId,
    kind: EntryKind,
    time: Timestamp,
    /// The segment was durable up to this position when the frame was written.
    pub(crate) synced: u64,
    data_checksum: u32,
    /// The checksum of the previous frame's header, or 0 in a segment's first frame. It prevents a
    /// frame that was truncated away from being accepted after newer frames.
    pub(crate) chain: u32,
    /// The checksum of this header, which is the next frame's `chain`.
    pub(crate) checksum: u32,
}

impl FrameHeader {
    /// Appends the frame header for `entry` to `out`, and returns the header's checksum.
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
        append_checksum(out, from, salt.0)
    }

    /// Parses the header at the start of `bytes`. `None` if no valid header starts there.
    pub(crate) fn parse(bytes: &[u8], salt: Salt) -> Option<Self> {
        let bytes = bytes.get(..FRAME_HEADER_BYTES)?;
        let mut fields = bytes;
        // Check the kind before the checksum because that is cheaper, and recovery calls this
        // function at every byte position when it searches for frames.
        let len = fields.get_u32_le() as usize;
        let kind = EntryKind::from_number(fields.get_u32_le())?;
        let (_, checksum) = verify_checksum(bytes, salt.0)?;
        let id = LogId {
            term: fields.get_u64_le(),
            leader: NodeId(fields.get_u64_le()),
            index: LogIndex(fields.get_u64_le()),
        };
        let time = Timestamp(fields.get_u64_le());
        let synced = fields.get_u64_le();
        Some(FrameHeader {
            len,
            id,
            kind,
            time,
            synced,
            data_checksum: fields.get_u32_le(),
            chain: fields.get_u32_le(),
            checksum,
        })
    }

    /// Builds the entry. `None` if `data` does not match this header's length and data checksum.
    pub(crate) fn entry(&self, data: Bytes) -> Option<Entry> {
        let intact = data.len() == self.len && checksum(0, &data) == self.data_checksum;
        intact.then_some(Entry { id: self.id, time: self.time, kind: self.kind, data })
    }
}

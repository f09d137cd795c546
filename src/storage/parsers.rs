//! Fuzzing entry points for the parsers of storage files, used by [`crate::parsers`]. Each takes
//! arbitrary bytes and must not panic. They correct the input's checksums first, because otherwise
//! almost every input would be rejected before it reached the rest of the parser.

use std::sync::Arc;

use super::folder::{FileName, Folder};
use super::format::frame::{FrameHeader, SEGMENT_HEADER_BYTES, Salt, salt_of};
use super::format::{backup, document, index};
use super::{Checkpoint, MemoryDisk};
use crate::model::{Entry, FRAME_HEADER_BYTES, LogIndex};

/// Overwrites the last four bytes of `range` with the checksum of the rest of the range.
fn fix_checksum(bytes: &mut [u8], range: std::ops::Range<usize>) {
    if let Some((content, sum)) = bytes.get_mut(range).and_then(<[u8]>::split_last_chunk_mut) {
        *sum = crc32fast::hash(content).to_le_bytes();
    }
}

/// Parses `bytes` as a segment, and returns the entries before the first invalid frame.
pub(crate) fn entries(bytes: &[u8]) -> Vec<Entry> {
    let (head, mut rest) = bytes.split_at(bytes.len().min(SEGMENT_HEADER_BYTES as usize));
    let _ = salt_of(head, LogIndex(0));
    let next = || {
        let mut header = rest.split_off(..FRAME_HEADER_BYTES)?.to_vec();
        let data =
            rest.split_off(..rest.len().min(u32::from_le_bytes(*header.first_chunk()?) as usize))?;
        // These bytes of a frame's header are the checksum of its data.
        header[48..52].copy_from_slice(&crc32fast::hash(data).to_le_bytes());
        fix_checksum(&mut header, 0..FRAME_HEADER_BYTES);
        FrameHeader::parse(&header, Salt(0))?.entry(data.to_vec().into())
    };
    std::iter::from_fn(next).collect()
}

/// Parses and verifies `bytes` as a chunk's index file, such as a peer might send.
pub fn indexes(bytes: &[u8]) {
    let mut bytes = bytes.to_vec();
    fix_checksum(&mut bytes, 0..index::HEADER_BYTES);
    let Some(len) = index::contents_len(&bytes) else { return };
    // After the header, each topic takes 104 bytes and a flag, and the other fields take 42 bytes.
    // The flags section is the last part: one byte for each topic, and 6 more.
    let flags_start = len - (len - index::HEADER_BYTES - 42) / 105 - 6;
    fix_checksum(&mut bytes, index::HEADER_BYTES..flags_start);
    fix_checksum(&mut bytes, flags_start..len);
    let Some((contents, folder)) =
        index::parse_contents(&bytes).zip(Folder::claim(Arc::new(MemoryDisk::default())).ok())
    else {
        return;
    };
    _ = folder.replace(FileName::Index(contents.first), &bytes);
    _ = super::inspection::verify(&folder, contents.first);
    bytes.rchunks(index::KEY_BYTES).for_each(|key| _ = index::parse_key(key));
}

/// Parses `bytes` as a backup, as a vote file and as a checkpoint.
pub fn checkpoints(bytes: &[u8]) {
    let _ = backup::read(bytes, |_, _| std::io::Result::Ok(()));
    let len = bytes.len();
    let mut bytes = bytes.to_vec();
    fix_checksum(&mut bytes, 0..len);
    _ = (document::decode::<document::StoredVote>(&bytes), Checkpoint::parse(bytes.into()));
}

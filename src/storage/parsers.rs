//! The files' parsers, for [`crate::parsers`]. Checksums are made right first, or little would get past them.

use std::sync::Arc;

use super::folder::{FileName, Folder};
use super::format::frame::{FrameHeader, SEGMENT_HEADER_BYTES, Salt, salt_of};
use super::format::{backup, document, index};
use super::{Checkpoint, MemoryDisk};
use crate::model::{Entry, FRAME_HEADER_BYTES, LogIndex};

/// The last four bytes of `range` become the checksum of the rest.
fn mend(bytes: &mut [u8], range: std::ops::Range<usize>) {
    if let Some((content, sum)) = bytes.get_mut(range).and_then(<[u8]>::split_last_chunk_mut) {
        *sum = crc32fast::hash(content).to_le_bytes();
    }
}

pub(crate) fn entries(bytes: &[u8]) -> Vec<Entry> {
    let (head, mut rest) = bytes.split_at(bytes.len().min(SEGMENT_HEADER_BYTES as usize));
    let _ = salt_of(head, LogIndex(0));
    let next = || {
        let mut header = rest.split_off(..FRAME_HEADER_BYTES)?.to_vec();
        let data =
            rest.split_off(..rest.len().min(u32::from_le_bytes(*header.first_chunk()?) as usize))?;
        header[48..52].copy_from_slice(&crc32fast::hash(data).to_le_bytes());
        mend(&mut header, 0..FRAME_HEADER_BYTES);
        FrameHeader::parse(&header, Salt(0))?.entry(data.to_vec().into())
    };
    std::iter::from_fn(next).collect()
}

/// An index, as a peer might send it.
pub fn indexes(bytes: &[u8]) {
    let mut bytes = bytes.to_vec();
    mend(&mut bytes, 0..index::HEADER_BYTES);
    let Some(len) = index::contents_len(&bytes) else { return };
    let flags = len - (len - index::HEADER_BYTES - 42) / 105 - 6;
    mend(&mut bytes, index::HEADER_BYTES..flags);
    mend(&mut bytes, flags..len);
    let Some((contents, folder)) =
        index::contents(&bytes).zip(Folder::claim(Arc::new(MemoryDisk::default())).ok())
    else {
        return;
    };
    _ = folder.replace(FileName::Index(contents.first), &bytes);
    _ = super::inspection::verify(&folder, contents.first);
    bytes.rchunks(index::KEY_BYTES).for_each(|key| _ = index::key(key));
}

/// A checkpoint, a vote or a backup.
pub fn checkpoints(bytes: &[u8]) {
    let _ = backup::read(bytes, |_, _| std::io::Result::Ok(()));
    let (len, mut bytes) = (bytes.len(), bytes.to_vec());
    mend(&mut bytes, 0..len);
    _ = (document::decode::<document::StoredVote>(&bytes), Checkpoint::parse(bytes.into()));
}

//! Reads and writes one segment: the file that holds the entries of one chunk of the Raft log, each
//! as a checksummed frame. The log writer, recovery and the checks for damage use it.

use std::io;

use super::disk::File;
use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::frame::{self, FrameHeader, SEGMENT_HEADER_BYTES, Salt};
use crate::model::{Entry, FRAME_HEADER_BYTES, LogIndex};

/// An open segment. Its positions and lengths are in bytes, and exclude the file's header.
pub(super) struct Segment {
    /// The log index of the chunk's first entry, which also names the file.
    pub(super) first: LogIndex,
    pub(super) salt: Salt,
    file: Box<dyn File>,
}

impl Segment {
    /// Durably creates an empty segment, replacing any file of the same name.
    pub(super) fn create(folder: &Folder, first: LogIndex, salt: Salt) -> Result<Self> {
        let name = FileName::Segment(first);
        folder.replace(name, &frame::segment_header(first, salt))?;
        Ok(Segment { first, salt, file: folder.open(name)? })
    }

    pub(super) fn open(folder: &Folder, first: LogIndex) -> Result<Self> {
        let name = FileName::Segment(first);
        let file = folder.open(name)?;
        let salt = match file.read_vec(0, SEGMENT_HEADER_BYTES as usize) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
            header => frame::salt_of(&header?, first),
        };
        let salt = salt.ok_or_else(|| folder.damaged(name, "its header is wrong"))?;
        Ok(Segment { first, salt, file })
    }

    pub(super) fn len(&self) -> io::Result<u64> {
        Ok(self.file.len()?.saturating_sub(SEGMENT_HEADER_BYTES))
    }

    pub(super) fn read(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        self.file.read_vec(SEGMENT_HEADER_BYTES + position, len)
    }

    pub(super) fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write(SEGMENT_HEADER_BYTES + position, bytes)
    }

    /// Sets the segment's length, discarding whatever follows `len`. It does not sync.
    pub(super) fn truncate(&self, len: u64) -> io::Result<()> {
        self.file.set_len(SEGMENT_HEADER_BYTES + len)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    /// Reads the frame at `position`. `None` if it is damaged or extends past `end`.
    pub(super) fn read_frame(
        &self,
        position: u64,
        end: u64,
    ) -> io::Result<Option<(FrameHeader, Entry)>> {
        let data_at = position + FRAME_HEADER_BYTES as u64;
        if data_at > end {
            return Ok(None);
        }
        let header = FrameHeader::parse(&self.read(position, FRAME_HEADER_BYTES)?, self.salt);
        let Some(header) = header.filter(|header| header.len as u64 <= end - data_at) else {
            return Ok(None);
        };
        Ok(header.entry(self.read(data_at, header.len)?.into()).map(|entry| (header, entry)))
    }
}

/// Converts a position in a segment to one that counts from the start of the file, as an operator's
/// tools do. It is used in error messages and file names.
pub(super) fn file_position(position: u64) -> u64 {
    SEGMENT_HEADER_BYTES + position
}

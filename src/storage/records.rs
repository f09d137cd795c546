//! Reads and verifies records (the stored bytes of events), given the index rows that locate them.
//! The records of a chunk are in its segment, or in its index file once the chunk is compacted.

use std::io;

use super::disk::File;
use super::folder::{FileName, Folder};
use super::format::frame::SEGMENT_HEADER_BYTES;
use super::format::index::IndexContents;
use crate::catalog::Row;
use crate::model::{LogIndex, Record};

/// Consecutive records that are at most this far apart are fetched in one read.
const GAP_BYTES: u64 = 4096;
/// Records share a read only if they start in the same aligned block of this size.
const READ_BYTES: u64 = 1 << 20;

/// The open file that holds one chunk's records.
pub(super) struct Records {
    pub(super) name: FileName,
    file: Box<dyn File>,
    /// The file's size in bytes when it was opened.
    len: u64,
    /// The size of the file's header that rows do not count. Add it to a row's position to get the
    /// position in the file.
    pub(super) header_bytes: u64,
}

impl Records {
    pub(super) fn open(folder: &Folder, chunk: LogIndex, is_compacted: bool) -> io::Result<Self> {
        let (name, skip) = if is_compacted {
            (FileName::Index(chunk), 0)
        } else {
            (FileName::Segment(chunk), SEGMENT_HEADER_BYTES)
        };
        let file = folder.open(name)?;
        Ok(Records { name, len: file.len()?, file, header_bytes: skip })
    }

    /// Reads only the flags of a record, and does not verify them.
    pub(super) fn is_redacted(&self, row: &Row) -> io::Result<bool> {
        let start =
            self.file.read_vec(self.header_bytes + row.position, (row.len as usize).min(64))?;
        Ok(Record::is_redacted(&start))
    }

    /// Calls `on_record` for each row, with the row's index in `rows` and its record. The record is
    /// `None` if it is damaged or missing. `rows` must be sorted by position.
    pub(super) fn read<E: From<io::Error>>(
        &self,
        rows: &[Row],
        mut on_record: impl FnMut(usize, Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let end = |row: &Row| row.position.saturating_add(row.len.into());
        let share_a_read = |one: &Row, next: &Row| {
            next.position <= end(one).saturating_add(GAP_BYTES)
                && one.position / READ_BYTES == next.position / READ_BYTES
        };
        let mut row_index = 0;
        for rows in rows.chunk_by(share_a_read) {
            let start = rows[0].position;
            let available = self.len.saturating_sub(self.header_bytes);
            let len = end(&rows[rows.len() - 1]).min(available).saturating_sub(start);
            let bytes = if len == 0 {
                Vec::new()
            } else {
                self.file.read_vec(self.header_bytes + start, len as usize)?
            };
            for row in rows {
                let record = bytes
                    .get((row.position - start) as usize..(end(row) - start) as usize)
                    .and_then(Record::parse);
                let intact = |it: &Record| {
                    it.bytes.len() == row.len as usize
                        && it.id == row.id
                        && (it.checksum == row.checksum || Record::is_redacted(it.bytes))
                        && it.is_intact()
                };
                on_record(row_index, record.filter(intact).map(|it| it.bytes))?;
                row_index += 1;
            }
        }
        Ok(())
    }
}

/// Reads a chunk's index file, without the records that a compacted one has.
pub(super) fn read_index(
    folder: &Folder,
    contents: &IndexContents,
) -> super::error::Result<Vec<u8>> {
    let name = FileName::Index(contents.first);
    match folder.open(name) {
        Ok(file) if file.len()? == contents.file_len => {
            Ok(file.read_vec(0, contents.len_without_records() as usize)?)
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Err(folder.damaged(name, "it changed while it was read")),
    }
}

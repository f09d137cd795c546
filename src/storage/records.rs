//! Reading the records that rows point at, from a segment or from a thin index.

use std::io;

use super::disk::File;
use super::folder::{FileName, Folder};
use super::format::frame::SEGMENT_HEADER_BYTES;
use crate::catalog::Row;
use crate::model::{LogIndex, Record};

/// Records with less than this between them are fetched in one read, up to the next.
const GAP_BYTES: u64 = 4096;
const READ_BYTES: u64 = 1 << 20;

pub(super) struct Records {
    pub(super) name: FileName,
    file: Box<dyn File>,
    len: u64,
    /// What a row's position leaves out.
    pub(super) skip: u64,
}

impl Records {
    pub(super) fn open(folder: &Folder, chunk: LogIndex, thin: bool) -> io::Result<Self> {
        let (name, skip) = if thin {
            (FileName::Index(chunk), 0)
        } else {
            (FileName::Segment(chunk), SEGMENT_HEADER_BYTES)
        };
        let file = folder.open(name)?;
        Ok(Records { name, len: file.len()?, file, skip })
    }

    /// Calls `each` with each row's place in `rows`, and its record if that is intact. The rows
    /// must be in order of position.
    pub(super) fn read<E: From<io::Error>>(
        &self,
        rows: &[Row],
        mut each: impl FnMut(usize, Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let end = |row: &Row| row.position.saturating_add(row.len.into());
        let near = |one: &Row, next: &Row| {
            next.position <= end(one).saturating_add(GAP_BYTES)
                && one.position / READ_BYTES == next.position / READ_BYTES
        };
        let mut at = 0;
        for rows in rows.chunk_by(near) {
            let (start, there) = (rows[0].position, self.len.saturating_sub(self.skip));
            let len = end(&rows[rows.len() - 1]).min(there).saturating_sub(start);
            let bytes = if len == 0 {
                Vec::new()
            } else {
                self.file.read_vec(self.skip + start, len as usize)?
            };
            for row in rows {
                let record = bytes
                    .get((row.position - start) as usize..(end(row) - start) as usize)
                    .and_then(Record::parse);
                let intact = |it: &Record| {
                    it.bytes.len() == row.len as usize
                        && (it.checksum, it.id) == (row.checksum, row.id)
                        && it.is_intact()
                };
                each(at, record.filter(intact).map(|it| it.bytes))?;
                at += 1;
            }
        }
        Ok(())
    }
}

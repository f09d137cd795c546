//! Reads a range of rows from several runs at once, in order of key. Of the versions of one row, only that
//! in the newest run is returned.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::manifest::{Run, Table};
use super::reader::TableReader;
use crate::catalog::TableRow;
use crate::storage::error::Result;
use crate::storage::format::table::{self, RowVersion, TableFile};

/// A position in one run. It reads nothing until a row is asked for.
struct RunCursor<'a> {
    /// The files that are left. The first holds the position.
    files: &'a [TableFile],
    /// The last key of the block that was read last, or `None` if no block of that file has been read.
    read_through: Option<Bytes>,
    /// The rest of that block.
    block: Bytes,
    /// The next row, if it has been read.
    head: Option<RowVersion>,
}

impl RunCursor<'_> {
    fn fill(&mut self, reader: &mut TableReader, from: &[u8], end: Option<&[u8]>) -> Result<()> {
        while self.head.is_none() {
            let in_range = |file: &&TableFile| end.is_none_or(|end| *file.first_key < *end);
            let Some(file) = self.files.first().filter(in_range) else { return Ok(()) };
            if !self.block.is_empty() {
                let row = table::take_row(&mut self.block, from);
                self.head = Some(row.ok_or_else(|| reader.damaged(file, "a block is malformed"))?);
                continue;
            }
            let blocks = reader.blocks(file)?;
            let is_passed = |last_key: &Bytes| {
                **last_key < *from || Some(last_key) <= self.read_through.as_ref()
            };
            match blocks.get(blocks.partition_point(|it| is_passed(&it.last_key))) {
                Some(block) => {
                    self.block = reader.read(file, &block.bytes)?;
                    self.read_through = Some(block.last_key.clone());
                }
                None => (self.files, self.read_through) = (&self.files[1..], None),
            }
        }
        Ok(())
    }
}

pub(in crate::storage) struct MergedRows<'a> {
    /// Newest first.
    cursors: Vec<RunCursor<'a>>,
    from: &'a [u8],
    end: Option<&'a [u8]>,
}

impl<'a> MergedRows<'a> {
    /// `runs` are oldest first.
    pub(super) fn new(
        runs: impl DoubleEndedIterator<Item = &'a Run>,
        from: &'a [u8],
        end: Option<&'a [u8]>,
    ) -> Self {
        let cursor = |run: &'a Run| RunCursor {
            files: &run[run.partition_point(|it| *it.last_key < *from)..],
            read_through: None,
            block: Bytes::new(),
            head: None,
        };
        MergedRows { cursors: runs.rev().map(cursor).collect(), from, end }
    }

    pub(in crate::storage) fn all_of(table: &'a Table) -> Self {
        MergedRows::new(table.runs(), &[], None)
    }

    /// The next row, even if it has been removed.
    pub(super) fn next_version(&mut self, reader: &mut TableReader) -> Result<Option<RowVersion>> {
        self.cursors.iter_mut().try_for_each(|it| it.fill(reader, self.from, self.end))?;
        // Among equal keys, `min_by` returns the first, which is the newest.
        let heads = self.cursors.iter_mut().map(|it| &mut it.head).filter(|it| it.is_some());
        let least = heads
            .min_by(|one, other| one.as_ref().map(|it| &it.0).cmp(&other.as_ref().map(|it| &it.0)));
        let Some((key, value)) = least.and_then(Option::take) else { return Ok(None) };
        self.cursors.iter_mut().for_each(|it| _ = it.head.take_if(|(older, _)| *older == key));
        Ok(self.end.is_none_or(|end| *key < *end).then_some((key, value)))
    }

    /// The next row that exists.
    pub(in crate::storage) fn next_row(
        &mut self,
        reader: &mut TableReader,
    ) -> Result<Option<TableRow>> {
        while let Some((key, value)) = self.next_version(reader)? {
            if let Some(value) = value {
                return Ok(Some((key, value)));
            }
        }
        Ok(None)
    }
}

/// The first `limit` rows in `keys`. `newer` has the changes that are not in the files yet.
pub(in crate::storage) fn read_rows(
    reader: &mut TableReader,
    table: &Table,
    newer: BTreeMap<Bytes, Option<Bytes>>,
    keys: Range<&[u8]>,
    limit: usize,
) -> Result<Vec<TableRow>> {
    let mut stored = MergedRows::new(table.runs(), keys.start, Some(keys.end));
    let mut rows = Vec::new();
    while rows.len() < limit
        && let Some(row) = stored.next_row(reader)?
    {
        rows.extend((!newer.contains_key(&row.0)).then_some(row));
    }
    rows.extend(newer.into_iter().filter_map(|(key, value)| Some((key, value?))));
    rows.sort();
    rows.truncate(limit);
    Ok(rows)
}

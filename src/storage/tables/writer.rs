//! Writes a seal's changes to one table, and advances its merges. The result depends only on the table and
//! the changes, so every node writes the same files, and a crash only makes it write them again.

use super::cursor::MergedRows;
use super::manifest::{Run, Table, Tier};
use super::reader::TableReader;
use crate::model::limits;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::{FileName, Folder};
use crate::storage::format::table::TableBuilder;

/// In bytes. They are part of the format, because they decide where files end. Only tests change them.
#[derive(Clone, Copy)]
pub(in crate::storage) struct Sizes {
    pub(super) block: usize,
    pub(super) file: usize,
    pub(super) merge_step: usize,
    pub(super) purge_step: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Sizes {
            block: limits::TABLE_BLOCK_BYTES,
            file: limits::TABLE_FILE_BYTES,
            merge_step: limits::TABLE_MERGE_STEP_BYTES,
            purge_step: limits::TABLE_PURGE_STEP_BYTES,
        }
    }
}

pub(in crate::storage) struct TableWriter<'a> {
    pub(in crate::storage) folder: &'a Folder,
    pub(in crate::storage) reader: TableReader<'a>,
    pub(in crate::storage) sizes: Sizes,
    pub(in crate::storage) keeps_second_copies: bool,
    /// Whether any key from the first to the second may still be read. Other rows are dropped.
    pub(in crate::storage) is_needed: &'a dyn Fn(&[u8], &[u8]) -> bool,
    /// Leave a merge where it is if it meets damage. Otherwise that is an error.
    pub(in crate::storage) skips_damage: bool,
}

/// A run that is being written.
#[derive(Default)]
pub(super) struct NewRun {
    pub(super) files: Run,
    builder: TableBuilder,
}

impl TableWriter<'_> {
    /// Returns the table with `changes`, which must be in order of key. All its files are durable.
    pub(in crate::storage) fn write<V: AsRef<[u8]>>(
        &mut self,
        table: &Table,
        changes: impl Iterator<Item = (impl AsRef<[u8]>, Option<V>)>,
    ) -> Result<Table> {
        let mut table = table.clone();
        table.retain_files(|file| (self.is_needed)(&file.first_key, &file.last_key));
        let mut run = NewRun::default();
        for (key, value) in changes {
            self.add(&mut run, key.as_ref(), value.as_ref().map(V::as_ref), table.0.is_empty())?;
        }
        self.end_file(&mut run)?;
        // A merge must outpace the writes, or runs would pile up behind it.
        let step = self
            .sizes
            .merge_step
            .max(4 * run.files.iter().map(|it| it.bytes as usize).sum::<usize>());
        table.0.extend((!run.files.is_empty()).then(|| Tier::of(vec![run.files])));
        table.start_merge();
        for (at, tier) in table.0.iter_mut().enumerate().filter(|(_, it)| it.is_merging()) {
            match self.advance_merge(tier, at == 0, step) {
                Err(StorageError::Unreadable { .. }) if self.skips_damage => {}
                advanced => *tier = advanced?,
            }
        }
        table.retain_files(|_| true);
        Ok(table)
    }

    /// Rewrites the table as one run, in which no replaced or removed row is left.
    pub(in crate::storage) fn merge_all(&mut self, table: Table) -> Result<Table> {
        match self.advance_merge(&Tier::of(table.runs().cloned().collect()), true, usize::MAX) {
            Err(StorageError::Unreadable { .. }) if self.skips_damage => Ok(table),
            merged => Ok(Table(vec![merged?])),
        }
    }

    /// Merges about `step` more bytes of the tier's runs.
    fn advance_merge(&mut self, tier: &Tier, is_oldest: bool, step: usize) -> Result<Tier> {
        let mut rows = MergedRows::new(tier.runs.iter(), &tier.resume_at, None);
        let mut run = NewRun { files: tier.merged.clone(), ..NewRun::default() };
        let mut bytes_read = 0;
        while let Some((key, value)) = rows.next_version(&mut self.reader)? {
            if bytes_read >= step {
                self.end_file(&mut run)?;
                return Ok(Tier {
                    runs: tier.runs.clone(),
                    merged: run.files,
                    resume_at: key.into(),
                    is_purging: false,
                });
            }
            bytes_read += key.len() + value.as_ref().map_or(0, |it| it.len());
            self.add(&mut run, &key, value.as_deref(), is_oldest)?;
        }
        self.end_file(&mut run)?;
        Ok(Tier::of(vec![run.files]))
    }

    /// The oldest run need not record a removal, because no older version of the row exists.
    pub(super) fn add(
        &self,
        run: &mut NewRun,
        key: &[u8],
        value: Option<&[u8]>,
        is_oldest: bool,
    ) -> Result<()> {
        if (value.is_some() || !is_oldest) && (self.is_needed)(key, key) {
            run.builder.add(key, value, self.sizes.block);
        }
        if run.builder.len() >= self.sizes.file { self.end_file(run) } else { Ok(()) }
    }

    pub(super) fn end_file(&self, run: &mut NewRun) -> Result<()> {
        let Some((file, bytes)) = std::mem::take(&mut run.builder).finish() else { return Ok(()) };
        self.folder.replace(FileName::Table(file.number()), &bytes)?;
        if self.keeps_second_copies {
            self.folder.replace(FileName::TableCopy(file.number()), &bytes)?;
        }
        run.files.push(file);
        Ok(())
    }
}

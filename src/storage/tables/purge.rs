//! Makes removed rows leave a table's files, for a compaction. A merge of the whole table would do that too, but
//! would rewrite gigabytes of delayed events to remove the few that have fallen due. This rewrites only the files
//! that may hold a removed row, and a bounded amount at each seal.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::cursor::MergedRows;
use super::manifest::{Run, Table, Tier};
use super::writer::{NewRun, TableWriter};
use crate::storage::error::{Result, StorageError};
use crate::storage::format::table::{RowVersion, TableFile};

impl TableWriter<'_> {
    /// Advances a purge by one step. With `begins`, it first starts one, of all that the table now holds.
    /// `may_hold_garbage` says whether a file may have rows for which `is_needed` is false.
    pub(in crate::storage) fn purge(
        &mut self,
        table: Table,
        begins: bool,
        may_hold_garbage: impl Fn(&TableFile) -> bool,
    ) -> Result<Table> {
        let mut purged = table.clone();
        let begun = if begins { self.begin_purge(&mut purged, may_hold_garbage) } else { Ok(()) };
        let is_finished = match begun.and_then(|()| self.advance_purge(&mut purged)) {
            Err(StorageError::Unreadable { .. }) if self.skips_damage => {
                purged = table;
                true
            }
            advanced => advanced?,
        };
        purged.0.iter_mut().for_each(|it| it.is_purging &= !is_finished);
        purged.retain_files(|_| true);
        Ok(purged)
    }

    /// Abandons the merges in progress, whose output holds further copies of rows.
    fn begin_purge(
        &mut self,
        table: &mut Table,
        may_hold_garbage: impl Fn(&TableFile) -> bool,
    ) -> Result<()> {
        for old in std::mem::take(&mut table.0).into_iter().flat_map(|it| it.runs) {
            let mut run = Run::new();
            for file in old {
                run.extend(if may_hold_garbage(&file) {
                    self.rewrite(&file, &[])?
                } else {
                    vec![file]
                });
            }
            table.0.push(Tier { is_purging: true, ..Tier::of(vec![run]) });
        }
        Ok(())
    }

    /// Takes each record of a removal, and drops it with the older versions of its row. Returns whether none is left.
    fn advance_purge(&mut self, table: &mut Table) -> Result<bool> {
        let mut runs = Vec::from_iter(
            table.0.iter_mut().take_while(|it| it.is_purging).map(|it| &mut it.runs[0]),
        );
        let mut bytes = 0;
        while let Some((newest, at)) = runs
            .iter()
            .enumerate()
            .find_map(|(it, run)| Some((it, run.iter().position(|it| it.removals > 0)?)))
        {
            if bytes >= self.sizes.purge_step as u64 {
                return Ok(false);
            }
            let (mut files, mut keys) = (BTreeSet::from([(newest, at)]), Vec::new());
            for (key, _) in
                self.rows_of(&runs[newest][at])?.into_iter().filter(|(_, value)| value.is_none())
            {
                for (older, run) in runs[..newest].iter().enumerate() {
                    let at = run.partition_point(|it| *it.last_key < *key);
                    let file =
                        run.get(at).filter(|it| *it.first_key <= *key && files.insert((older, at)));
                    bytes += file.map_or(0, |it| it.bytes);
                }
                keys.push(key);
                if bytes >= self.sizes.purge_step as u64 {
                    break;
                }
            }
            bytes += runs[newest][at].bytes;
            for (run, at) in files.into_iter().rev() {
                let rewritten = self.rewrite(&runs[run][at], &keys)?;
                runs[run].splice(at..=at, rewritten);
            }
        }
        Ok(true)
    }

    fn rows_of(&mut self, file: &TableFile) -> Result<Vec<RowVersion>> {
        let run = vec![file.clone()];
        let mut rows = MergedRows::new([&run].into_iter(), &[], None);
        std::iter::from_fn(|| rows.next_version(&mut self.reader).transpose()).collect()
    }

    /// The file without garbage and without the sorted `keys`. That is no file if nothing is left.
    fn rewrite(&mut self, file: &TableFile, keys: &[Bytes]) -> Result<Run> {
        let mut rows = self.rows_of(file)?;
        let count = rows.len();
        rows.retain(|(key, _)| keys.binary_search(key).is_err() && (self.is_needed)(key, key));
        if rows.len() == count {
            return Ok(vec![file.clone()]);
        }
        let mut run = NewRun::default();
        rows.iter()
            .try_for_each(|(key, value)| self.add(&mut run, key, value.as_deref(), false))?;
        self.end_file(&mut run)?;
        Ok(run.files)
    }
}

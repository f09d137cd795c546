//! The part of a checkpoint that lists the files of the tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalog::to_json;
use crate::model::{Digest, LogIndex};
use crate::storage::format::table::TableFile;

/// Runs below this size count as this size, so that small ones are merged promptly.
const SMALL_RUN_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// A node cannot start without these files, so it keeps a second copy of each.
    pub(in crate::storage) catalog: Table,
    pub(in crate::storage) delivery: Table,
}

/// The tiers of one table, oldest first. A row in a newer run replaces that in an older one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::storage) struct Table(pub(super) Vec<Tier>);

/// Files whose ranges of keys are in order and do not overlap.
pub(super) type Run = Vec<TableFile>;

/// One run, or several that are being merged into one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tier {
    /// Oldest first. Reads use these until the merge is complete.
    pub(super) runs: Vec<Run>,
    /// What the merge has produced so far.
    pub(super) merged: Run,
    /// The key at which the merge continues.
    pub(super) resume_at: Vec<u8>,
    /// The tier is one run, which is not merged until `purge.rs` has finished with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_purging: bool,
}

impl Tier {
    pub(super) fn of(runs: Vec<Run>) -> Self {
        Tier { runs, ..Tier::default() }
    }

    pub(super) fn is_merging(&self) -> bool {
        self.runs.len() > 1
    }
}

impl Table {
    /// Oldest first.
    pub(super) fn runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.0.iter().flat_map(|tier| &tier.runs)
    }

    pub(in crate::storage) fn files(&self) -> impl Iterator<Item = &TableFile> {
        self.0.iter().flat_map(|tier| tier.runs.iter().chain([&tier.merged])).flatten()
    }

    /// Removes the files that hold only garbage, and the runs that have no file left.
    pub(super) fn retain_files(&mut self, is_needed: impl Fn(&TableFile) -> bool) {
        for tier in &mut self.0 {
            tier.runs.iter_mut().chain([&mut tier.merged]).for_each(|run| run.retain(&is_needed));
        }
        self.0.retain(|tier| tier.is_merging() || tier.runs.iter().any(|run| !run.is_empty()));
    }

    /// Starts to merge the newest runs, from the oldest one that is at most half as large as all newer ones
    /// together. The number of runs, and of times that a row is rewritten, then grows only with the
    /// logarithm of the table's size.
    pub(super) fn start_merge(&mut self) {
        let mut newer_bytes = 0;
        let mut start = None;
        for (at, tier) in
            self.0.iter().enumerate().rev().take_while(|(_, it)| !it.is_merging() && !it.is_purging)
        {
            let bytes =
                tier.runs.iter().flatten().map(|it| it.bytes).sum::<u64>().max(SMALL_RUN_BYTES);
            start = (bytes * 2 <= newer_bytes).then_some(at).or(start);
            newer_bytes += bytes;
        }
        if let Some(start) = start {
            let runs = self.0.drain(start..).flat_map(|tier| tier.runs).collect();
            self.0.push(Tier::of(runs));
        }
    }

    /// The bug that the simulation must catch.
    #[cfg(test)]
    pub(in crate::storage) fn forget_newest_run(&mut self) {
        self.0.pop();
    }
}

impl Manifest {
    /// Every file, by its number.
    pub(crate) fn files(&self) -> BTreeMap<LogIndex, &TableFile> {
        self.catalog.files().chain(self.delivery.files()).map(|it| (it.number(), it)).collect()
    }

    pub(in crate::storage) fn has_second_copy(&self, file: &TableFile) -> bool {
        self.catalog.files().any(|it| it.digest == file.digest)
    }

    /// Whether files still hold rows that a compaction is to remove. Each seal removes some.
    pub(crate) fn is_purging(&self) -> bool {
        self.delivery.0.iter().any(|it| it.is_purging)
    }

    /// The hash of all rows. It is the same on every node at the same seal.
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&to_json(self))
    }
}

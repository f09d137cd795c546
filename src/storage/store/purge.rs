//! Removes erased, expired and deleted data from this node's sealed chunks, by compacting each chunk that has
//! any. The compaction subsystem decides when.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::shared::StoreShared;
use crate::catalog::RetainedData;
use crate::model::{LogIndex, Timestamp, limits};
use crate::storage::archive::read_contents;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::{FileName, Folder};
use crate::storage::{Maintenance, StorageMessage, compaction};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PurgeStatus {
    /// Since when the cluster has had data to remove that no request covers.
    pub(crate) needed_since: Option<Timestamp>,
    /// The last seal that asked for a compaction, or 0.
    pub(crate) requested: LogIndex,
    /// That seal is the newest, and its chunk may be compacted only once another follows. Or the tables are being
    /// purged, which only seals advance.
    pub(crate) awaits_seal: bool,
    /// Every chunk up to that seal may be compacted.
    pub(crate) is_ready: bool,
    /// How often this node has taken files from a peer, which may not have compacted them.
    pub(crate) downloads: u64,
}

#[derive(Clone)]
pub(crate) struct Purger(pub(super) Arc<StoreShared>);

impl Purger {
    pub(in crate::storage) fn note_files_from_peer(&self) {
        self.0.downloads.fetch_add(1, SeqCst);
    }

    /// Lets retention or a purge try the chunk again, after a rewrite has failed.
    pub(in crate::storage) fn release_chunk(&self, first: LogIndex) {
        self.0.applied.write().directory.set_compacting(first, false);
    }

    /// Whether the log no longer needs the chunk that starts at `first`, and the directory lacks it.
    pub(in crate::storage) fn is_unknown_chunk(&self, first: LogIndex) -> bool {
        self.has_reached(first) && !self.0.applied.read().directory.has(first)
    }

    /// The last entry whose chunk may be compacted. Just after an install there is only one checkpoint, and no
    /// entry before it is needed.
    fn last_unneeded(&self) -> Option<LogIndex> {
        self.0.last_unneeded_entry().or_else(|| self.0.tail.lock().purged().map(|it| it.index))
    }

    pub(crate) fn status(&self) -> PurgeStatus {
        let (marks, has_unindexed) = {
            let applied = self.0.applied.read();
            (applied.catalog.compaction, !applied.directory.unindexed.is_empty())
        };
        let newest_seal = self.0.checkpoints.borrow().newer.as_ref().map(|it| it.seal.index);
        PurgeStatus {
            needed_since: marks.needed_since,
            requested: marks.requested,
            awaits_seal: !has_unindexed
                && (newest_seal == Some(marks.requested) || self.has_unpurged_tables()),
            is_ready: marks.requested > LogIndex(0)
                && self.has_reached(marks.requested)
                && !self.has_unpurged_tables(),
            downloads: self.0.downloads.load(SeqCst),
        }
    }

    /// Whether either checkpoint's tables still hold rows that a compaction is to remove.
    pub(crate) fn has_unpurged_tables(&self) -> bool {
        let checkpoints = self.0.checkpoints.borrow();
        checkpoints.newer.iter().chain(&checkpoints.older).any(|it| it.tables.is_purging())
    }

    /// Whether every chunk up to the entry `position` may be compacted.
    pub(crate) fn has_reached(&self, position: LogIndex) -> bool {
        Some(position) <= self.last_unneeded()
    }

    /// Compacts every chunk that needs it and may be compacted. It goes on after a failure, and returns the
    /// first. Returns the paths that were set aside, which it leaves to the operator.
    pub(crate) async fn purge(&self, is_thorough: bool) -> Result<Vec<String>> {
        let _alone = self.0.purging.lock().await;
        let downloads = self.0.downloads.load(SeqCst);
        let last = self.last_unneeded().unwrap_or_default();
        let retained = Arc::new(self.0.catalog().retained_data(is_thorough));
        let chunks = self.0.applied.read().directory.chunks_through(last);
        let mut result = Ok(());
        for first in chunks {
            result = result.and(self.purge_chunk(first, retained.clone(), downloads).await);
        }
        // A backup keeps the table files that it reads.
        while self.0.running_backups.load(SeqCst) > 0 {
            tokio::time::sleep(limits::SEAL_RETRY_DELAY).await;
        }
        let removed = self
            .0
            .request(|done| StorageMessage::Maintain(Maintenance::RemoveUnusedFiles(done)))
            .await;
        let problem =
            "some files cannot be examined or removed; `nightdesk status` lists any damage";
        result = result.and(removed.map_err(|_| std::io::Error::other(problem).into()));
        let suspects = self.0.damage.borrow().clone();

        let tidy_up = move |folder: &Folder| {
            // A download of an older chunk is left over, unless a repair needs it.
            let (staging, staged) = (folder.staging(), folder.staging().list()?);
            for &first in staged
                .segments
                .union(&staged.indexes)
                .filter(|it| **it <= last && suspects.is_empty())
            {
                staging.remove(FileName::Segment(first))?;
                staging.remove(FileName::Index(first))?;
            }
            staging.sync()?;

            // A staged table file may be left over too, or a catch-up may be about to install it.
            let tables = staged.tables.iter().map(|it| staging.describe(FileName::Table(*it)));
            Ok(Vec::from_iter(folder.set_aside_paths()?.into_iter().chain(tables)))
        };
        result.and(self.0.run_on_bulk_worker(tidy_up).await)
    }

    async fn purge_chunk(
        &self,
        first: LogIndex,
        retained: Arc<RetainedData>,
        downloads: u64,
    ) -> Result<()> {
        let checked = retained.clone();
        let check = move |folder: &Folder| {
            compaction::needs_purge(folder, &read_contents(folder, first)?, &checked)
        };
        // The check also fails if retention has just removed or compacted the chunk, so the rewrite decides then.
        if let Ok(false) = self.0.run_on_bulk_worker(check).await {
            return Ok(());
        }
        let mut waits = 0..limits::CHUNK_CLAIM_TRIES;
        loop {
            // After an install, the chunk may belong to a log that `retained` does not describe.
            if self.0.downloads.load(SeqCst) != downloads {
                return Err(
                    std::io::Error::other("a download from a peer has interrupted it").into()
                );
            }
            let was_compacting = {
                let directory = &mut self.0.applied.write().directory;
                // A backup that starts later waits for a seal, which is indexed after this rewrite.
                (self.0.running_backups.load(SeqCst) == 0)
                    .then(|| directory.set_compacting(first, true))
            };
            match was_compacting {
                Some(None) => return Ok(()),
                Some(Some(false)) => break,
                Some(Some(true)) if waits.next().is_none() => return Err(cannot_rewrite(first)),
                _ => tokio::time::sleep(limits::SEAL_RETRY_DELAY).await,
            }
        }
        let purge = |done| StorageMessage::Maintain(Maintenance::Purge { first, retained, done });
        self.0.request(purge).await.map_err(|_| {
            self.release_chunk(first);
            cannot_rewrite(first)
        })
    }
}

fn cannot_rewrite(first: LogIndex) -> StorageError {
    std::io::Error::other(format!("chunk {first} cannot be rewritten; the node's log says why"))
        .into()
}

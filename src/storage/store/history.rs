//! Reads sealed chunks for peers, and stores the chunks that arrive from peers. The catch-up
//! subsystem uses it to download, scrub and repair chunks.
//!
//! A chunk is a run of log entries, named by its first log index. It is sealed once the entry that
//! closes it (its seal) is applied, and its files are then an index and, unless it was compacted, a
//! segment. A downloaded file is staged: it stays in the staging folder until it is verified and
//! installed.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;

use super::damage::DamageTracker;
use super::log::LogStore;
use super::shared::{AppliedState, StoreShared};
use crate::model::{Digest, LogIndex, Timestamp, limits};
use crate::storage::archive::read_contents;
use crate::storage::checkpoint::Checkpoints;
use crate::storage::disk::File;
use crate::storage::error::Result;
use crate::storage::folder::Folder;
use crate::storage::history::{ChunkFile, ChunkRequirement, ChunkSummary};
use crate::storage::{FIRST_TABLE_FILE, Maintenance, StorageMessage, inspection};

/// A file that is being downloaded. Each download creates a new file, so a late write by a
/// cancelled download cannot corrupt the next one.
#[derive(Clone)]
pub(crate) struct StagedFile(Arc<dyn File>);

/// Lists and reads sealed chunks, and stages those that arrive from peers.
#[derive(Clone)]
pub(crate) struct ChunkStore(pub(super) Arc<StoreShared>);

impl ChunkStore {
    /// Watches the newest two checkpoints. A checkpoint is the catalog as it was at a seal.
    pub(crate) fn checkpoints(&self) -> watch::Receiver<Checkpoints> {
        self.0.checkpoints.subscribe()
    }

    /// The first indexed chunk or table file whose number is at least `from`, and its size in bytes.
    pub(crate) fn next_sealed_chunk(&self, from: LogIndex) -> Option<(LogIndex, u64)> {
        let chunk = self.0.applied.read().directory.first_from(from);
        chunk.or_else(|| {
            self.tables().files().range(from..).next().map(|(number, it)| (*number, it.bytes))
        })
    }

    /// Checks every byte of a sealed chunk or a table file.
    pub(crate) async fn verify_sealed(&self, first: LogIndex) -> Result<()> {
        if first >= FIRST_TABLE_FILE {
            return self.verify_table_file(first).await;
        }
        self.0.run_on_bulk_worker(move |folder| inspection::verify(folder, first).map(drop)).await
    }

    /// Summaries of this node's chunks up to the seal at `seal`.
    pub(crate) fn summaries(&self, seal: LogIndex) -> Vec<ChunkSummary> {
        let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
        directory.summaries(catalog, seal)
    }

    /// Like [`summaries`](Self::summaries), but `None` unless this node has a checkpoint at or after
    /// `seal` and is missing no chunk. A peer can then rely on the list being complete.
    pub(crate) fn complete_summaries(&self, seal: LogIndex) -> Option<Vec<ChunkSummary>> {
        (seal < self.first_unsealed()
            && DamageTracker(self.0.clone()).describe_missing_data().is_none())
        .then(|| self.summaries(seal))
    }

    /// Like [`complete_summaries`](Self::complete_summaries), but events may be missing if a later entry in this
    /// node's log removes them. A node that has installed a snapshot never got such events. If it then leads, it
    /// may be unable to commit that entry until a follower has taken its snapshot.
    pub(crate) async fn summaries_for_snapshot(&self, seal: LogIndex) -> Option<Vec<ChunkSummary>> {
        let (mut gaps, mut from) = {
            let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
            catalog.chunks_with_dedupe_keys().all(|first| directory.has(first)).then_some(())?;
            (directory.gaps(catalog), catalog.applied_index().next())
        };
        let log = LogStore(self.0.clone());
        while !gaps.is_empty() {
            let entries = log
                .entries(from..log.bounds().1?.index.next().max(from), limits::PIECE_BYTES)
                .await
                .ok()?;
            from = entries.last()?.id.index.next();
            let catalog = self.0.catalog();
            gaps.retain(|(topic, gap)| {
                !entries.iter().any(|it| catalog.would_remove(it, *topic, gap.end))
            });
        }
        (seal < self.first_unsealed()).then(|| self.summaries(seal))
    }

    /// The first log index after this node's newest checkpoint, or 0 if it has none.
    pub(crate) fn first_unsealed(&self) -> LogIndex {
        self.0.checkpoints.borrow().newer.as_ref().map_or(LogIndex(0), |it| it.seal.index.next())
    }

    /// What a peer's copy of a chunk must contain in order to replace this node's copy. The chunk
    /// must be from before this node's newest checkpoint.
    pub(crate) fn repair_requirement(&self, summary: &ChunkSummary) -> ChunkRequirement {
        let replay_from =
            self.0.checkpoints.borrow().older.as_ref().map_or(Timestamp(0), |it| it.time);
        // Just after an install there is only one checkpoint, and no entry before it is needed.
        let last_unneeded =
            self.0.last_unneeded_entry().or(self.0.tail.lock().purged().map(|purged| purged.index));
        let needs_segment = Some(summary.last) > last_unneeded;
        let catalog = self.0.catalog();
        let topics = summary
            .topics
            .iter()
            .filter(|(topic, end)| catalog.retains_event_before(*topic, *end))
            .map(|(topic, _)| *topic);
        ChunkRequirement {
            topics: topics.collect(),
            needs_segment,
            ..summary.requirement(replay_from)
        }
    }

    /// Reads up to `PIECE_BYTES` of a sealed chunk's file, from the byte `position`. A shorter
    /// piece means the end of the file. `None` if this node lacks the file, or suspects that it is
    /// damaged.
    pub(crate) async fn read_piece(
        &self,
        chunk_file: ChunkFile,
        position: u64,
    ) -> Result<Option<Bytes>> {
        if (self.first_unsealed()..FIRST_TABLE_FILE).contains(&chunk_file.first())
            || self.0.damage.borrow().contains_key(&Some(chunk_file.first()))
        {
            return Ok(None);
        }
        self.0
            .run_on_bulk_worker(move |folder| {
                let file = match folder.open(chunk_file.name()) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                    file => file?,
                };
                let len = file.len()?.saturating_sub(position).min(limits::PIECE_BYTES as u64);
                Ok(Some(if len == 0 {
                    Bytes::new()
                } else {
                    file.read_vec(position, len as usize)?.into()
                }))
            })
            .await
    }

    /// Creates an empty file in the staging folder, in place of any earlier download.
    pub(crate) async fn stage(&self, chunk_file: ChunkFile) -> Result<StagedFile> {
        self.0
            .run_on_bulk_worker(move |folder| {
                folder.staging().remove(chunk_file.name())?;
                Ok(StagedFile(folder.staging().create(chunk_file.name())?.into()))
            })
            .await
    }

    pub(crate) async fn write_piece(
        &self,
        StagedFile(file): StagedFile,
        position: u64,
        piece: Bytes,
    ) -> Result<()> {
        self.0.run_on_bulk_worker(move |_| Ok(file.write(position, &piece)?)).await
    }

    /// Lists a chunk's files, according to its staged index. `None` if that copy does not meet
    /// `requirement`.
    pub(crate) async fn staged_files(
        &self,
        requirement: ChunkRequirement,
    ) -> Result<Option<Vec<ChunkFile>>> {
        self.0
            .run_on_bulk_worker(move |folder| {
                requirement.files_of(
                    &folder.staging(),
                    &read_contents(&folder.staging(), requirement.first)?,
                )
            })
            .await
    }

    /// Checks every byte of a staged chunk, syncs its files, and returns them. The chunk may have
    /// been staged before a restart. `None` if the copy does not meet `requirement`.
    pub(crate) async fn verify_staged(
        &self,
        requirement: ChunkRequirement,
    ) -> Result<Option<Vec<ChunkFile>>> {
        if requirement.first >= FIRST_TABLE_FILE {
            return self
                .verify_staged_table_file(requirement.first, requirement.digest)
                .await
                .map(Some);
        }
        self.0
            .run_on_bulk_worker(move |folder| verify_and_sync(&folder.staging(), &requirement))
            .await
    }

    /// The first log index and the digest of each chunk that was last set aside. A node sets aside
    /// a part of its log that is damaged or from a former cluster, by moving it to a subfolder.
    pub(crate) async fn list_set_aside(&self) -> Result<Vec<(LogIndex, Digest)>> {
        let Some(aside) = self.0.tail.lock().stored_vote.aside.clone() else {
            return Ok(Vec::new());
        };
        self.0
            .run_on_bulk_worker(move |folder| {
                let aside = folder.with_log_path(&aside);
                // The operator may have removed it.
                let chunks = aside.list().unwrap_or_default().indexes.into_iter();
                Ok(chunks
                    .filter_map(|first| Some((first, read_contents(&aside, first).ok()?.digest)))
                    .collect())
            })
            .await
    }

    /// Verifies a chunk that was set aside, and moves it to the staging folder. `None` if nothing
    /// was set aside, or if the copy does not meet `requirement`.
    pub(crate) async fn stage_from_set_aside(
        &self,
        requirement: ChunkRequirement,
    ) -> Result<Option<Vec<ChunkFile>>> {
        let Some(aside) = self.0.tail.lock().stored_vote.aside.clone() else { return Ok(None) };
        self.0
            .run_on_bulk_worker(move |folder| {
                let aside = folder.with_log_path(&aside);
                let parts = verify_and_sync(&aside, &requirement)?;
                parts.iter().flatten().try_for_each(|chunk_file| {
                    folder.staging().move_from(&aside, chunk_file.name())
                })?;
                Ok(parts)
            })
            .await
    }

    /// The path of the folder that was last set aside. `None` if it is gone or empty.
    pub(crate) async fn aside_folder(&self) -> Option<String> {
        let aside = self.0.tail.lock().stored_vote.aside.clone()?;
        let find = move |folder: &Folder| {
            Ok(Some(folder.with_log_path(&aside))
                .filter(|it| it.list().is_ok_and(|it| !it.is_empty()))
                .map(|it| it.describe_subfolder()))
        };
        self.0.run_on_reader(find).await.ok()?
    }

    /// Replaces the sealed chunk at `first` by its staged files, which must have been verified.
    pub(crate) async fn repair(&self, first: LogIndex, parts: Vec<ChunkFile>) -> Result<()> {
        self.0
            .request(|done| StorageMessage::Maintain(Maintenance::Repair { first, parts, done }))
            .await
    }
}

/// Checks every byte of a chunk in `folder`, and syncs its files if it meets `requirement`.
fn verify_and_sync(
    folder: &Folder,
    requirement: &ChunkRequirement,
) -> Result<Option<Vec<ChunkFile>>> {
    let parts = requirement.files_of(folder, &inspection::verify(folder, requirement.first)?)?;
    parts.iter().flatten().try_for_each(|chunk_file| folder.open(chunk_file.name())?.sync())?;
    Ok(parts)
}

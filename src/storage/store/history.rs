//! Giving sealed history to a peer, and taking it from one.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;

use super::damage::DamageTracker;
use super::shared::{AppliedState, StoreShared};
use crate::model::{Digest, LogIndex, Timestamp, limits};
use crate::storage::archive::{Checkpoints, read_contents};
use crate::storage::disk::File;
use crate::storage::error::Result;
use crate::storage::folder::Folder;
use crate::storage::history::{ChunkFile, ChunkRequirement, ChunkSummary};
use crate::storage::{Maintenance, StorageMessage, inspection};

/// A part that is arriving. It is a file of its own, so a fetch that was given up harms no other.
#[derive(Clone)]
pub(crate) struct StagedFile(Arc<dyn File>);

/// Lists and reads sealed chunks, and stages those that arrive from peers.
#[derive(Clone)]
pub(crate) struct ChunkStore(pub(super) Arc<StoreShared>);

impl ChunkStore {
    pub(crate) fn checkpoints(&self) -> watch::Receiver<Checkpoints> {
        self.0.checkpoints.subscribe()
    }

    /// The first sealed chunk from `from` on, and its size.
    pub(crate) fn sealed_from(&self, from: LogIndex) -> Option<(LogIndex, u64)> {
        self.0.applied.read().directory.first_from(from)
    }

    /// Checks every byte of a sealed chunk.
    pub(crate) async fn inspect(&self, first: LogIndex) -> Result<()> {
        self.0.in_bulk(move |folder| inspection::verify(folder, first).map(drop)).await
    }

    /// The chunks up to a seal.
    pub(crate) fn listing(&self, seal: LogIndex) -> Vec<ChunkSummary> {
        let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
        directory.summaries(catalog, seal)
    }

    /// As [`listing`](Self::listing), if a node may take it for all that there is.
    pub(crate) fn whole_listing(&self, seal: LogIndex) -> Option<Vec<ChunkSummary>> {
        (seal < self.unsealed() && DamageTracker(self.0.clone()).gap().is_none())
            .then(|| self.listing(seal))
    }

    /// The first chunk that this node has no checkpoint after.
    pub(crate) fn unsealed(&self) -> LogIndex {
        self.0.checkpoints.borrow().newer.as_ref().map_or(LogIndex(0), |it| it.seal.index.next())
    }

    /// What this node needs of a chunk from before its own newest checkpoint.
    pub(crate) fn need_of(&self, listed: &ChunkSummary) -> ChunkRequirement {
        let replay = self.0.checkpoints.borrow().older.as_ref().map_or(Timestamp(0), |it| it.time);
        // Just after an install there is one checkpoint, and no log before it.
        let unneeded = self.0.unneeded().or(self.0.tail.lock().purged().map(|purged| purged.index));
        let (whole, catalog) = (Some(listed.last) > unneeded, self.0.catalog());
        let topics = listed
            .topics
            .iter()
            .filter(|(topic, end)| catalog.retains_event_before(*topic, *end))
            .map(|(topic, _)| *topic);
        ChunkRequirement {
            topics: topics.collect(),
            needs_segment: whole,
            ..listed.requirement(replay)
        }
    }

    /// A piece of a sealed file, which is short at its end. `None` if this node has no good one.
    pub(crate) async fn piece(&self, part: ChunkFile, position: u64) -> Result<Option<Bytes>> {
        if part.first() >= self.unsealed()
            || self.0.damage.borrow().contains_key(&Some(part.first()))
        {
            return Ok(None);
        }
        self.0
            .in_bulk(move |folder| {
                let file = match folder.open(part.name()) {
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

    pub(crate) async fn stage(&self, part: ChunkFile) -> Result<StagedFile> {
        self.0
            .in_bulk(move |folder| {
                folder.staging().remove(part.name())?;
                Ok(StagedFile(folder.staging().create(part.name())?.into()))
            })
            .await
    }

    pub(crate) async fn add_piece(
        &self,
        StagedFile(file): StagedFile,
        position: u64,
        piece: Bytes,
    ) -> Result<()> {
        self.0.in_bulk(move |_| Ok(file.write(position, &piece)?)).await
    }

    /// The parts of the chunk whose index has been staged. `None` if it lacks what is needed.
    pub(crate) async fn staged_parts(
        &self,
        need: ChunkRequirement,
    ) -> Result<Option<Vec<ChunkFile>>> {
        self.0
            .in_bulk(move |folder| {
                need.files_of(&folder.staging(), &read_contents(&folder.staging(), need.first)?)
            })
            .await
    }

    /// Checks every byte of a chunk that was staged, now or before a restart, and makes it durable.
    pub(crate) async fn verify(&self, need: ChunkRequirement) -> Result<Option<Vec<ChunkFile>>> {
        self.0.in_bulk(move |folder| durable(&folder.staging(), &need)).await
    }

    /// The chunks that were last set aside, and their digests.
    pub(crate) async fn set_aside(&self) -> Result<Vec<(LogIndex, Digest)>> {
        let Some(aside) = self.0.tail.lock().stored_vote.aside.clone() else {
            return Ok(Vec::new());
        };
        self.0
            .in_bulk(move |folder| {
                let aside = folder.with_log_path(&aside);
                // The operator may have removed it.
                let chunks = aside.list().unwrap_or_default().indexes.into_iter();
                Ok(chunks
                    .filter_map(|first| Some((first, read_contents(&aside, first).ok()?.digest)))
                    .collect())
            })
            .await
    }

    /// Stages a chunk from those, if it is right.
    pub(crate) async fn take_back(&self, need: ChunkRequirement) -> Result<Option<Vec<ChunkFile>>> {
        let Some(aside) = self.0.tail.lock().stored_vote.aside.clone() else { return Ok(None) };
        self.0
            .in_bulk(move |folder| {
                let (aside, parts) =
                    (folder.with_log_path(&aside), durable(&folder.with_log_path(&aside), &need)?);
                parts
                    .iter()
                    .flatten()
                    .try_for_each(|part| folder.staging().move_from(&aside, part.name()))?;
                Ok(parts)
            })
            .await
    }

    /// Where the last part of the log that was set aside is, if it is still there.
    pub(crate) async fn aside_folder(&self) -> Option<String> {
        let aside = self.0.tail.lock().stored_vote.aside.clone()?;
        let find = move |folder: &Folder| {
            Ok(Some(folder.with_log_path(&aside))
                .filter(|it| it.list().is_ok_and(|it| !it.is_empty()))
                .map(|it| it.describe_subfolder()))
        };
        self.0.on_disk(find).await.ok()?
    }

    /// Puts verified parts in the place of one sealed chunk.
    pub(crate) async fn mend(&self, first: LogIndex, parts: Vec<ChunkFile>) -> Result<()> {
        self.0.request(|done| StorageMessage::Chore(Maintenance::Mend { first, parts, done })).await
    }
}

fn durable(folder: &Folder, need: &ChunkRequirement) -> Result<Option<Vec<ChunkFile>>> {
    let parts = need.files_of(folder, &inspection::verify(folder, need.first)?)?;
    parts.iter().flatten().try_for_each(|part| folder.open(part.name())?.sync())?;
    Ok(parts)
}

//! Giving sealed history to a peer, and taking it from one.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use nightdesk_actors::Reply;

use super::{AppliedState, Store};
use crate::model::{Digest, LogIndex, NodeIdentity, Timestamp, limits};
use crate::storage::archive::{Checkpoint, read_contents};
use crate::storage::disk::File;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::Folder;
use crate::storage::history::{ChunkFile, ChunkRequirement, ChunkSummary};
use crate::storage::recovery::RecoveredState;
use crate::storage::{
    Installation, Maintenance, Replacement, StorageMessage, WriteCallback, inspection,
};

/// A part that is arriving. It is a file of its own, so a fetch that was given up harms no other.
#[derive(Clone)]
pub(crate) struct StagedFile(Arc<dyn File>);

impl Store {
    /// The chunks up to a seal.
    pub(crate) fn listing(&self, seal: LogIndex) -> Vec<ChunkSummary> {
        let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
        directory.listing(catalog, seal)
    }

    /// As [`listing`](Self::listing), if a node may take it for all that there is.
    pub(crate) fn whole_listing(&self, seal: LogIndex) -> Option<Vec<ChunkSummary>> {
        (seal < self.unsealed() && self.gap().is_none()).then(|| self.listing(seal))
    }

    /// The first chunk that this node has no checkpoint after.
    pub(crate) fn unsealed(&self) -> LogIndex {
        self.0.checkpoints.borrow().newer.as_ref().map_or(LogIndex(0), |it| it.seal.index.next())
    }

    /// What this node needs of a chunk from before its own newest checkpoint.
    pub(crate) fn need_of(&self, listed: &ChunkSummary) -> ChunkRequirement {
        let replay = self.0.checkpoints.borrow().older.as_ref().map_or(Timestamp(0), |it| it.time);
        // Just after an install there is one checkpoint, and no log before it.
        let unneeded = self.unneeded().or(self.bounds().0.map(|purged| purged.index));
        let (whole, catalog) = (Some(listed.last) > unneeded, self.catalog());
        let topics = listed
            .topics
            .iter()
            .filter(|(topic, end)| catalog.keeps(*topic, *end))
            .map(|(topic, _)| *topic);
        ChunkRequirement { topics: topics.collect(), whole, ..listed.need(replay) }
    }

    /// A piece of a sealed file, which is short at its end. `None` if this node has no good one.
    pub(crate) async fn piece(&self, part: ChunkFile, position: u64) -> Result<Option<Bytes>> {
        if part.first() >= self.unsealed()
            || self.0.damage.borrow().contains_key(&Some(part.first()))
        {
            return Ok(None);
        }
        self.in_bulk(move |folder| {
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
        self.in_bulk(move |folder| {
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
        self.in_bulk(move |_| Ok(file.write(position, &piece)?)).await
    }

    /// The parts of the chunk whose index has been staged. `None` if it lacks what is needed.
    pub(crate) async fn staged_parts(
        &self,
        need: ChunkRequirement,
    ) -> Result<Option<Vec<ChunkFile>>> {
        self.in_bulk(move |folder| {
            need.parts_of(&folder.staging(), &read_contents(&folder.staging(), need.first)?)
        })
        .await
    }

    /// Checks every byte of a chunk that was staged, now or before a restart, and makes it durable.
    pub(crate) async fn verify(&self, need: ChunkRequirement) -> Result<Option<Vec<ChunkFile>>> {
        self.in_bulk(move |folder| durable(&folder.staging(), &need)).await
    }

    /// The chunks that were last set aside, and their digests.
    pub(crate) async fn set_aside(&self) -> Result<Vec<(LogIndex, Digest)>> {
        let Some(aside) = self.0.tail.lock().ballot.aside.clone() else { return Ok(Vec::new()) };
        self.in_bulk(move |folder| {
            let aside = folder.beside(&aside);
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
        let Some(aside) = self.0.tail.lock().ballot.aside.clone() else { return Ok(None) };
        self.in_bulk(move |folder| {
            let (aside, parts) = (folder.beside(&aside), durable(&folder.beside(&aside), &need)?);
            parts
                .iter()
                .flatten()
                .try_for_each(|part| folder.staging().take(&aside, part.name()))?;
            Ok(parts)
        })
        .await
    }

    /// Where the last part of the log that was set aside is, if it is still there.
    pub(crate) async fn aside_folder(&self) -> Option<String> {
        let aside = self.0.tail.lock().ballot.aside.clone()?;
        let find = move |folder: &Folder| {
            Ok(Some(folder.beside(&aside))
                .filter(|it| it.list().is_ok_and(|it| !it.is_empty()))
                .map(|it| it.describe_self()))
        };
        self.on_disk(find).await.ok()?
    }

    /// Puts verified parts in the place of one sealed chunk.
    pub(crate) async fn mend(&self, first: LogIndex, parts: Vec<ChunkFile>) -> Result<()> {
        self.request(|done| StorageMessage::Chore(Maintenance::Mend { first, parts, done })).await
    }

    /// Replaces the catalog and all of the log that is not sealed. Nothing may be appended or
    /// applied until it returns.
    pub(crate) async fn install(
        &self,
        checkpoint: Checkpoint,
        parts: Vec<ChunkFile>,
    ) -> Result<()> {
        self.request(|done| {
            StorageMessage::Install(Installation {
                with: Replacement::History(checkpoint, parts),
                done,
            })
        })
        .await
    }

    /// Sets the whole log aside, for one of another cluster. Consensus must not be running.
    pub(crate) async fn start_over(&self, identity: NodeIdentity) -> Result<()> {
        self.request(|done| {
            StorageMessage::Install(Installation { with: Replacement::Nothing(identity), done })
        })
        .await
    }

    pub(in crate::storage) fn installed(
        &self,
        RecoveredState { catalog, directory, tail, checkpoints, damaged }: RecoveredState,
    ) {
        let tip = catalog.tip();
        *self.0.tail.lock() = tail;
        *self.0.applied.write() = AppliedState { catalog, directory, spent: false };
        self.0.checkpoints.send_replace(checkpoints);
        self.0.tip.send_replace(tip);
        self.0.growth.lock().clear();
        self.0.damage.send_replace(Default::default());
        damaged.into_iter().for_each(|(chunk, problem)| self.suspect(Some(chunk), problem));
    }

    pub(super) async fn request(
        &self,
        request: impl FnOnce(WriteCallback) -> StorageMessage,
    ) -> Result<()> {
        let (reply, done) = Reply::channel();
        self.0.actor.tell(request(WriteCallback::new(|done| reply.send(done))));
        done.await.filter(|done| *done).map(drop).ok_or(StorageError::Stopped)
    }

    /// On threads of their own, so that reads of events do not wait behind whole chunks.
    pub(super) async fn in_bulk<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.porters.call(|folder| job(folder)).await.unwrap_or(Err(StorageError::Stopped))
    }
}

fn durable(folder: &Folder, need: &ChunkRequirement) -> Result<Option<Vec<ChunkFile>>> {
    let parts = need.parts_of(folder, &inspection::verify(folder, need.first)?)?;
    parts.iter().flatten().try_for_each(|part| folder.open(part.name())?.sync())?;
    Ok(parts)
}

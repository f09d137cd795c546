//! The files of sealed chunks: indexes, checkpoints and the table of keys.

use std::sync::Arc;

use bytes::Bytes;

use super::directory::Waste;
use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::index::{self, Contents};
use super::keys::KeyTable;
use crate::catalog::{Catalog, Chunk, Seen};
use crate::model::{DedupeKey, LogId, LogIndex, Members, Timestamp};

/// What is remembered of a checkpoint.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    pub(crate) seal: LogId,
    pub(crate) members: Option<(LogId, Members)>,
    time: Timestamp,
    pub(crate) file: Bytes,
}

impl Checkpoint {
    pub(super) fn of(catalog: &Catalog, file: Bytes) -> Option<Self> {
        Some(Checkpoint {
            seal: catalog.applied()?,
            members: catalog.members().cloned(),
            time: catalog.time(),
            file,
        })
    }

    pub(crate) fn parse(file: Bytes) -> Option<Self> {
        Checkpoint::of(&super::format::document::decode(&file)?, file)
    }
}

/// The two that are on disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Checkpoints {
    pub(crate) newer: Option<Checkpoint>,
    pub(crate) older: Option<Checkpoint>,
}

pub(super) struct Archive {
    pub(super) keys: Arc<dyn KeyTable>,
    pub(super) checkpoints: Checkpoints,
    pub(super) folder: Folder,
}

impl Archive {
    /// The chunk's segment must be durable. A crash at any step leaves a replay to do it again.
    pub(super) fn add(&mut self, chunk: &Chunk, checkpoint: Checkpoint) -> Result<Contents> {
        self.folder.replace(FileName::Index(chunk.first), &index::encode(chunk))?;
        self.folder.replace(FileName::Checkpoint(checkpoint.seal.index), &checkpoint.file)?;
        self.checkpoints.older = self.checkpoints.newer.replace(checkpoint);
        if let Some(older) = &self.checkpoints.older {
            for &outdated in self.folder.list()?.checkpoints.range(..older.seal.index) {
                self.folder.remove(FileName::Checkpoint(outdated))?;
            }
        }
        self.merge(chunk.keys.iter().map(|(key, seen)| (*key, *seen)).collect(), chunk.last())?;
        read_contents(&self.folder, chunk.first)
    }

    /// Puts an indexed chunk's keys into the table.
    pub(super) fn recall_keys(&self, contents: &Contents) -> Result<()> {
        let name = FileName::Index(contents.first);
        let bytes = self
            .folder
            .open(name)?
            .read_vec(contents.keys_at, contents.keys as usize * index::KEY_BYTES)?;
        let keys: Option<_> = bytes.chunks(index::KEY_BYTES).map(index::key).collect();
        self.merge(
            keys.ok_or_else(|| self.folder.damaged(name, "a key's checksum is wrong"))?,
            contents.last,
        )
    }

    fn merge(&self, keys: Vec<(DedupeKey, Seen)>, last: LogIndex) -> Result<()> {
        let forget = self.checkpoints.newer.as_ref().map_or(Timestamp(0), |it| it.time);
        if keys.is_empty() { Ok(()) } else { self.keys.merge(keys, last, forget) }
    }

    pub(super) fn discard(&self, waste: &Waste) -> Result<()> {
        // Those of the indexes again, in case an earlier removal failed.
        waste
            .segments
            .iter()
            .chain(&waste.indexes)
            .try_for_each(|first| self.folder.remove(FileName::Segment(*first)))?;
        // A segment that has no index counts as damage, so it must be the first to go.
        self.folder.sync()?;
        Ok(waste
            .indexes
            .iter()
            .try_for_each(|first| self.folder.remove(FileName::Index(*first)))?)
    }
}

pub(super) fn read_contents(folder: &Folder, first: LogIndex) -> Result<Contents> {
    let file = folder.open(FileName::Index(first))?;
    let len = file.len()?;
    let start = |wanted: usize| file.read_vec(0, wanted.min(len as usize));
    let wanted = index::contents_len(&start(index::HEADER_BYTES)?).unwrap_or(0);
    let contents =
        index::contents(&start(wanted)?).filter(|it| it.first == first && it.file_len() == len);
    contents.ok_or_else(|| folder.damaged(FileName::Index(first), "its table of contents is wrong"))
}

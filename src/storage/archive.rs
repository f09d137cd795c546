//! The files of sealed chunks: indexes, checkpoints and the table of keys.

use std::sync::Arc;

use bytes::Bytes;

use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::index::{self, IndexContents};
use super::history::ChunkFile;
use super::keys::KeyTable;
use super::records::Records;
use crate::catalog::{Catalog, Chunk, FirstUse};
use crate::model::{DedupeKey, LogId, LogIndex, Members, Offset, Timestamp, TopicId};

/// What is remembered of a checkpoint.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    pub(crate) seal: LogId,
    pub(crate) members: Option<(LogId, Members)>,
    pub(crate) time: Timestamp,
    /// The format level.
    pub(crate) level: u32,
    pub(crate) file: Bytes,
}

impl Checkpoint {
    pub(crate) fn of(catalog: &Catalog, file: Bytes) -> Option<Self> {
        Some(Checkpoint {
            seal: catalog.applied()?,
            members: catalog.members().cloned(),
            time: catalog.time(),
            level: catalog.level(),
            file,
        })
    }

    pub(crate) fn parse(file: Bytes) -> Option<Self> {
        Checkpoint::of(&super::format::document::decode(&file)?, file)
            .filter(|it| it.level <= crate::model::FORMAT_LEVEL)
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
    /// Sealed chunks that there has been no room to index.
    pub(super) backlog: std::collections::VecDeque<super::SealedChunk>,
}

impl Archive {
    /// The chunk's segment must be durable. A crash at any step leaves a replay to do it again.
    pub(super) fn add(&mut self, chunk: &Chunk, checkpoint: Checkpoint) -> Result<IndexContents> {
        self.folder.raise_format(checkpoint.level)?;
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

    /// Puts an indexed chunk's keys into the table, unless that has a later use of one.
    pub(super) fn recall_keys(&self, contents: &IndexContents) -> Result<()> {
        let (name, Some(section)) = (FileName::Index(contents.first), contents.keys) else {
            return Ok(());
        };
        let bytes = self.folder.open(name)?.read_vec(section.at, section.len as usize)?;
        let keys: Option<Vec<_>> = bytes.chunks(index::KEY_BYTES).map(index::key).collect();
        let mut keys =
            keys.ok_or_else(|| self.folder.damaged(name, "a key's checksum is wrong"))?;
        let known = self.keys.find(&Vec::from_iter(keys.iter().map(|(key, _)| *key)))?;
        keys.retain(|(key, seen)| known.get(key).is_none_or(|known| known.offset < seen.offset));
        self.merge(keys, contents.last)
    }

    /// Even with no keys, so that a start knows which indexes the table can do without.
    pub(super) fn merge(&self, keys: Vec<(DedupeKey, FirstUse)>, last: LogIndex) -> Result<()> {
        self.keys.merge(
            keys,
            last,
            self.checkpoints.newer.as_ref().map_or(Timestamp(0), |it| it.time),
        )
    }

    pub(super) fn discard(&self, first: LogIndex) -> Result<()> {
        self.folder.remove(FileName::Segment(first))?;
        // A segment that has no index counts as damage, so it must be the first to go.
        self.folder.sync()?;
        Ok(self.folder.remove(FileName::Index(first))?)
    }

    /// Writes what is kept into the index. The segment can then go.
    pub(super) fn thin(
        &self,
        first: LogIndex,
        topics: &[TopicId],
        keys: bool,
    ) -> Result<IndexContents> {
        let (name, old) = (FileName::Index(first), read_contents(&self.folder, first)?);
        let (index, wrong) = (self.folder.read(name)?.unwrap_or_default(), |file| {
            self.folder.damaged(file, "a checksum is wrong")
        });
        let (mut thin, records) = (
            index::thin(&index, &old, topics, keys),
            Records::open(&self.folder, first, old.frames.is_none())?,
        );
        for (span, _) in
            old.spans.iter().filter(|(span, _)| topics.binary_search(&span.topic).is_ok())
        {
            let rows = index[span.rows()].chunks(index::ROW_BYTES).zip(span.extent.first.0..);
            let rows: Option<Vec<_>> =
                rows.map(|(bytes, offset)| span.row(bytes, Offset(offset))).collect();
            records.read(&rows.ok_or_else(|| wrong(name))?, |_, record| {
                record.map(|it| thin.extend_from_slice(it)).ok_or_else(|| wrong(records.name))
            })?;
        }
        self.folder.replace(name, &thin)?;
        read_contents(&self.folder, first)
    }

    /// Moves a verified chunk into place. A crash between its parts leaves damage, as there was.
    pub(super) fn mend(&self, first: LogIndex, parts: &[ChunkFile]) -> Result<IndexContents> {
        parts
            .iter()
            .rev()
            .try_for_each(|part| self.folder.take(&self.folder.staging(), part.name()))?;
        self.folder.sync()?;
        let contents = read_contents(&self.folder, first)?;
        self.recall_keys(&contents)?;
        Ok(contents)
    }
}

pub(super) fn read_contents(folder: &Folder, first: LogIndex) -> Result<IndexContents> {
    let name = FileName::Index(first);
    let file = match folder.open(name) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Err(folder.damaged(name, "it is missing"));
        }
        file => file?,
    };
    let len = file.len()?;
    let start = |wanted: usize| file.read_vec(0, wanted.min(len as usize));
    let wanted = index::contents_len(&start(index::HEADER_BYTES)?).unwrap_or(0);
    let contents =
        index::contents(&start(wanted)?).filter(|it| it.first == first && it.file_len == len);
    contents.ok_or_else(|| folder.damaged(name, "its table of contents, or its size, is wrong"))
}

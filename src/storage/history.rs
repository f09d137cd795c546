//! Sealed history that comes from a peer. Chunks are staged, verified and synced, and only then
//! does a checkpoint that counts on them take the place of the node's own log.

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::document;
use super::format::frame::Salt;
use super::format::index::IndexContents;
use super::segment::Segment;
use crate::model::{Digest, Entropy, LogIndex, Offset, Timestamp, TopicId};

/// One of a sealed chunk's two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChunkFile {
    Segment(LogIndex),
    Index(LogIndex),
}

/// What a node says of one of its sealed chunks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChunkSummary {
    pub(crate) first: LogIndex,
    pub(crate) last: LogIndex,
    pub(crate) digest: Digest,
    pub(crate) bytes: u64,
    /// Those that still have events in it, and the offsets at which these end.
    pub(crate) topics: Vec<(TopicId, Offset)>,
    pub(crate) keys_expire: Option<Timestamp>,
}

/// What a copy of a chunk must have. Nodes thin theirs at different times.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChunkRequirement {
    pub(crate) first: LogIndex,
    pub(crate) digest: Digest,
    pub(crate) bytes: u64,
    pub(crate) topics: Vec<TopicId>,
    pub(crate) keys: bool,
    /// Its frames too.
    pub(crate) whole: bool,
}

impl ChunkSummary {
    /// For a node that will apply nothing from before `replay`.
    pub(crate) fn need(&self, replay: Timestamp) -> ChunkRequirement {
        let (topics, keys) = (
            self.topics.iter().map(|(topic, _)| *topic).collect(),
            self.keys_expire > Some(replay),
        );
        ChunkRequirement {
            first: self.first,
            digest: self.digest,
            bytes: self.bytes,
            topics,
            keys,
            whole: false,
        }
    }
}

impl ChunkRequirement {
    pub(crate) fn is_nothing(&self) -> bool {
        self.topics.is_empty() && !self.keys && !self.whole
    }

    /// `None` if that copy is of this chunk, but has been thinned too far.
    pub(super) fn parts_of(
        &self,
        folder: &Folder,
        copy: &IndexContents,
    ) -> Result<Option<Vec<ChunkFile>>> {
        if copy.digest != self.digest {
            return Err(folder.damaged(FileName::Index(self.first), "it is of another history"));
        }
        let has = |topic: &TopicId| {
            copy.spans.binary_search_by_key(topic, |(span, _)| span.topic).is_ok()
        };
        let enough = self.topics.iter().all(has)
            && (!self.keys || copy.keys.is_some())
            && (!self.whole || copy.frames.is_some());
        Ok(enough.then(|| ChunkFile::all_of(copy)))
    }
}

/// Once this is on disk the install is certain: a start finishes it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct InstallPlan {
    pub(super) seal: LogIndex,
    /// The first chunk that the node had not sealed itself.
    pub(super) from: LogIndex,
    pub(super) parts: Vec<ChunkFile>,
}

impl ChunkFile {
    pub(super) fn all_of(contents: &IndexContents) -> Vec<ChunkFile> {
        [ChunkFile::Index(contents.first)]
            .into_iter()
            .chain(contents.frames.map(|_| ChunkFile::Segment(contents.first)))
            .collect()
    }

    pub(super) fn name(self) -> FileName {
        match self {
            ChunkFile::Segment(first) => FileName::Segment(first),
            ChunkFile::Index(first) => FileName::Index(first),
        }
    }

    pub(super) fn first(self) -> LogIndex {
        let (ChunkFile::Segment(first) | ChunkFile::Index(first)) = self;
        first
    }
}

/// The parts must have been verified.
pub(super) fn begin(folder: &Folder, install: &InstallPlan, checkpoint: &[u8]) -> Result<()> {
    install.parts.iter().try_for_each(|part| folder.staging().open(part.name()).map(drop))?;
    // Which also syncs the names of the parts.
    folder.staging().replace(FileName::Checkpoint(install.seal), checkpoint)?;
    Ok(folder.replace(FileName::Install, &document::encode(install))?)
}

/// Finishes an install, if one has begun. Any step may be done twice.
pub(super) fn finish(folder: &Folder, entropy: &Entropy) -> Result<()> {
    let Some(bytes) = folder.read(FileName::Install)? else { return Ok(()) };
    let install = document::decode(&bytes)
        .ok_or_else(|| folder.damaged(FileName::Install, "its checksum is wrong"));
    let (InstallPlan { seal, from, mut parts }, listing) = (install?, folder.list()?);
    parts.sort_unstable();
    let own = listing
        .segments
        .range(from..)
        .copied()
        .map(ChunkFile::Segment)
        .chain(listing.indexes.range(from..).copied().map(ChunkFile::Index));
    own.filter(|part| parts.binary_search(part).is_err())
        .try_for_each(|part| folder.remove(part.name()))?;
    // The log between these and the new one may have gaps.
    listing
        .checkpoints
        .range(..seal)
        .try_for_each(|old| folder.remove(FileName::Checkpoint(*old)))?;
    folder.remove(FileName::End)?;
    parts
        .iter()
        .map(|part| part.name())
        .chain([FileName::Checkpoint(seal)])
        .try_for_each(|name| folder.take(&folder.staging(), name))?;
    Segment::create(folder, seal.next(), Salt(entropy() as u32))?;
    folder.remove(FileName::Install)?;
    folder.sync()?;
    folder.clear_staging()
}

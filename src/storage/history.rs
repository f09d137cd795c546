//! Describes sealed chunks to peers, and installs the chunks that a peer or a backup supplies.
//! "History" here means sealed chunks together with a checkpoint (the catalog at a seal).
//!
//! Incoming chunks are written to a staging folder, verified and synced. Only then do they and the
//! checkpoint that depends on them replace the node's own log, in steps that are safe to repeat
//! after a crash.

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::document;
use super::format::frame::Salt;
use super::format::index::IndexContents;
use super::format::table::TableFile;
use super::segment::Segment;
use super::tables::Manifest;
use crate::model::{Digest, Entropy, LogIndex, Offset, Timestamp, TopicId};

/// One of a sealed chunk's two files, with the chunk's first log index, or a table file with its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChunkFile {
    Segment(LogIndex),
    Index(LogIndex),
    Table(LogIndex),
}

/// A node's description of one of its sealed chunks, as sent to a peer that is catching up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChunkSummary {
    pub(crate) first: LogIndex,
    pub(crate) last: LogIndex,
    /// The hash of the index's table of contents, which is the same for every copy of the chunk.
    pub(crate) digest: Digest,
    /// The size of the chunk's files on that node.
    pub(crate) bytes: u64,
    /// The topics that still have unexpired events in the chunk, each with the offset after its
    /// last event there. Of a chunk with many topics, it is a sample.
    pub(crate) topics: Vec<(TopicId, Offset)>,
    /// When the chunk's last dedupe key expires. `None` if this copy has no keys.
    pub(crate) keys_expire: Option<Timestamp>,
}

/// What a copy of a chunk must contain to be of use to this node. Copies differ, because nodes
/// compact their chunks at different times.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChunkRequirement {
    pub(crate) first: LogIndex,
    pub(crate) digest: Digest,
    /// The size of the copy that was listed. Another copy may have a different size.
    pub(crate) bytes: u64,
    /// The topics whose events are required.
    pub(crate) topics: Vec<TopicId>,
    /// Whether the dedupe keys are required.
    pub(crate) keys: bool,
    /// Whether the segment is required, which rules out a compacted copy.
    pub(crate) needs_segment: bool,
}

impl ChunkSummary {
    /// What a node requires of this chunk, if it will never apply an entry from before the log time
    /// `replay_from`. Dedupe keys that have expired by then are not required.
    pub(crate) fn requirement(&self, replay_from: Timestamp) -> ChunkRequirement {
        let topics = self.topics.iter().map(|(topic, _)| *topic).collect();
        let keys = self.keys_expire > Some(replay_from);
        ChunkRequirement {
            first: self.first,
            digest: self.digest,
            bytes: self.bytes,
            topics,
            keys,
            needs_segment: false,
        }
    }
}

impl ChunkRequirement {
    /// One requirement for each file of the tables, in order of number.
    pub(crate) fn for_tables(tables: &Manifest) -> Vec<Self> {
        let requirement = |(first, file): (LogIndex, &TableFile)| ChunkRequirement {
            first,
            digest: file.digest,
            bytes: file.bytes,
            topics: Vec::new(),
            keys: false,
            needs_segment: false,
        };
        tables.files().into_iter().map(requirement).collect()
    }

    /// Whether nothing in the chunk is required, so that it need not be fetched.
    pub(crate) fn is_empty(&self) -> bool {
        self.topics.is_empty() && !self.keys && !self.needs_segment
    }

    /// The files that make up `copy`, or `None` if compaction has removed something required from
    /// it. Fails if its digest shows that it is a different chunk.
    pub(super) fn files_of(
        &self,
        folder: &Folder,
        copy: &IndexContents,
    ) -> Result<Option<Vec<ChunkFile>>> {
        if copy.digest != self.digest {
            return Err(folder.damaged(
                FileName::Index(self.first),
                "its digest shows that it belongs to a different log",
            ));
        }
        let has_topic = |topic: &TopicId| {
            copy.spans.binary_search_by_key(topic, |(span, _)| span.topic).is_ok()
        };
        let is_sufficient = self.topics.iter().all(has_topic)
            && (!self.keys || copy.keys.is_some())
            && (!self.needs_segment || copy.frame_bytes.is_some());
        Ok(is_sufficient.then(|| ChunkFile::all_of(copy)))
    }
}

/// The contents of the `install` file. Once that file is durable the install will happen: if the
/// node crashes, the next start finishes it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct InstallPlan {
    /// The seal of the staged checkpoint.
    pub(super) seal: LogIndex,
    /// The first chunk that the node had not sealed itself. Its own files from here on are removed.
    pub(super) from: LogIndex,
    /// The staged files to move into the log.
    pub(super) parts: Vec<ChunkFile>,
}

impl ChunkFile {
    /// The files of a chunk: its index, and its segment unless the chunk is compacted.
    pub(super) fn all_of(contents: &IndexContents) -> Vec<ChunkFile> {
        [ChunkFile::Index(contents.first)]
            .into_iter()
            .chain(contents.frame_bytes.map(|_| ChunkFile::Segment(contents.first)))
            .collect()
    }

    pub(super) fn name(self) -> FileName {
        match self {
            ChunkFile::Segment(first) => FileName::Segment(first),
            ChunkFile::Index(first) => FileName::Index(first),
            ChunkFile::Table(number) => FileName::Table(number),
        }
    }

    pub(super) fn first(self) -> LogIndex {
        let (ChunkFile::Segment(first) | ChunkFile::Index(first) | ChunkFile::Table(first)) = self;
        first
    }
}

/// Commits to an install, by staging the checkpoint and writing the plan. The plan's files must
/// already be staged, verified and synced. [`finish`] moves them into place.
pub(super) fn begin_install(folder: &Folder, plan: &InstallPlan, checkpoint: &[u8]) -> Result<()> {
    plan.parts.iter().try_for_each(|part| folder.staging().open(part.name()).map(drop))?;
    // This syncs the staging folder, which also makes the names of the staged files durable.
    folder.staging().replace(FileName::Checkpoint(plan.seal), checkpoint)?;
    Ok(folder.replace(FileName::Install, &document::encode(plan))?)
}

/// Carries out the plan in the `install` file, if there is one. Every step is safe to repeat.
pub(super) fn finish_install(folder: &Folder, entropy: &Entropy) -> Result<()> {
    let Some(bytes) = folder.read(FileName::Install)? else { return Ok(()) };
    let plan = document::decode(&bytes)
        .ok_or_else(|| folder.damaged(FileName::Install, "its checksum is wrong"));
    let InstallPlan { seal, from, mut parts } = plan?;
    let listing = folder.list()?;
    parts.sort_unstable();
    let own_files = listing
        .segments
        .range(from..)
        .copied()
        .map(ChunkFile::Segment)
        .chain(listing.indexes.range(from..).copied().map(ChunkFile::Index));
    // Skip the files that the plan lists: an interrupted run may have moved them here already.
    own_files
        .filter(|part| parts.binary_search(part).is_err())
        .try_for_each(|part| folder.remove(part.name()))?;
    // Remove the older checkpoints. The log between them and the new one may have gaps, so it could
    // not be replayed from them.
    listing
        .checkpoints
        .range(..seal)
        .try_for_each(|old| folder.remove(FileName::Checkpoint(*old)))?;
    folder.remove(FileName::End)?;
    parts
        .iter()
        .map(|part| part.name())
        .chain([FileName::Checkpoint(seal)])
        .try_for_each(|name| folder.move_from(&folder.staging(), name))?;
    Segment::create(folder, seal.next(), Salt(entropy() as u32))?;
    folder.remove(FileName::Install)?;
    folder.sync()?;
    folder.clear_staging()
}

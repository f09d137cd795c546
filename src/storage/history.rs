//! Sealed history that comes from a peer. Chunks are staged, verified and synced, and only then
//! does a checkpoint that counts on them take the place of the node's own log.

use serde::{Deserialize, Serialize};

use super::archive::read_contents;
use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::frame::Salt;
use super::format::{document, index};
use super::segment::Segment;
use crate::model::{Entropy, LogIndex, Offset};

/// One of a sealed chunk's two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Segment(LogIndex),
    Index(LogIndex),
}

/// What a checkpoint counts on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) first: LogIndex,
    /// False once its events have expired.
    pub(crate) has_events: bool,
    pub(crate) has_keys: bool,
}

/// Once this is on disk the install is certain: a start finishes it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Install {
    pub(super) seal: LogIndex,
    /// The first chunk that the node had not sealed itself.
    pub(super) from: LogIndex,
    pub(super) parts: Vec<Part>,
}

impl Part {
    pub(super) fn name(self) -> FileName {
        match self {
            Part::Segment(first) => FileName::Segment(first),
            Part::Index(first) => FileName::Index(first),
        }
    }

    pub(super) fn first(self) -> LogIndex {
        let (Part::Segment(first) | Part::Index(first)) = self;
        first
    }
}

/// Checks every byte of a part that has arrived, and makes it durable.
pub(super) fn verify(folder: &Folder, part: Part) -> Result<()> {
    let (staged, wrong) =
        (folder.staging(), || folder.staging().damaged(part.name(), "it did not arrive whole"));
    match part {
        Part::Segment(first) => {
            let segment = Segment::open(&staged, first)?;
            let (len, mut position, mut chain, mut last_kind) = (segment.len()?, 0, 0, None);
            while position < len {
                let (header, entry) = segment
                    .frame(position, len)?
                    .filter(|(it, _)| it.chain == chain)
                    .ok_or_else(wrong)?;
                (position, chain, last_kind) =
                    (position + entry.framed_len() as u64, header.checksum, Some(entry.kind));
            }
            last_kind.filter(|kind| *kind == crate::model::Kind::Seal).ok_or_else(wrong)?;
        }
        Part::Index(first) => {
            let (contents, bytes) =
                (read_contents(&staged, first)?, staged.read(part.name())?.unwrap_or_default());
            let offsets = |span: index::Span| {
                (span.extent.first.0..span.extent.next.0).map(move |it| (span, Offset(it)))
            };
            let mut rows = contents.spans.iter().flat_map(|(_, span)| offsets(*span));
            let rows_fine = rows.all(|(span, offset)| {
                index::row(&bytes[span.position_of(offset) as usize..], offset).is_some()
            });
            let keys_fine = bytes[contents.keys_at as usize..]
                .chunks(index::KEY_BYTES)
                .all(|it| index::key(it).is_some());
            (rows_fine && keys_fine).then_some(()).ok_or_else(wrong)?;
        }
    }
    Ok(staged.open(part.name())?.sync()?)
}

/// The parts must have been verified.
pub(super) fn begin(folder: &Folder, install: &Install, checkpoint: &[u8]) -> Result<()> {
    // Which also syncs the names of the parts.
    folder.staging().replace(FileName::Checkpoint(install.seal), checkpoint)?;
    Ok(folder.replace(FileName::Install, &document::encode(install))?)
}

/// Finishes an install, if one has begun. Any step may be done twice.
pub(super) fn finish(folder: &Folder, entropy: &Entropy) -> Result<()> {
    let Some(bytes) = folder.read(FileName::Install)? else { return Ok(()) };
    let install = document::decode(&bytes)
        .ok_or_else(|| folder.damaged(FileName::Install, "its checksum is wrong"));
    let (Install { seal, from, mut parts }, listing) = (install?, folder.list()?);
    parts.sort_unstable();
    let own = listing
        .segments
        .range(from..)
        .copied()
        .map(Part::Segment)
        .chain(listing.indexes.range(from..).copied().map(Part::Index));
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
        .try_for_each(|name| folder.adopt(name))?;
    Segment::create(folder, seal.next(), Salt(entropy() as u32))?;
    folder.remove(FileName::Install)?;
    folder.sync()?;
    folder.clear_staging()
}

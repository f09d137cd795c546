//! From a folder as a stop, a crash or a bad disk left it to a log that can be written.
//!
//! A member keeps what it can read, sets the rest aside, and abstains until its peers have filled
//! it again. A node that is alone has nobody to do that, so it refuses to start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::archive::{Archive, Checkpoint, Checkpoints, read_contents};
use super::directory::Directory;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder, FolderListing};
use super::format::document::{self, StoredVote};
use super::format::frame::{SEGMENT_HEADER_BYTES, Salt};
use super::keys::{KeyTable, RedbTable};
use super::replay::{ReplayEnd, replay};
use super::segment::{Segment, byte_of};
use super::tail::Tail;
use super::writer::Writer;
use super::{history, vote_files};
use crate::catalog::Catalog;
use crate::model::{Entropy, LogId, LogIndex, Vote};

pub(super) struct Recovered {
    pub(super) memory: RecoveredState,
    pub(super) writer: Writer,
    pub(super) archive: Archive,
}

/// What the [`Store`](super::Store) holds.
pub(super) struct RecoveredState {
    /// As of the newer checkpoint. Consensus applies the tail again.
    pub(super) catalog: Catalog,
    pub(super) directory: Directory,
    pub(super) tail: Tail,
    pub(super) checkpoints: Checkpoints,
    /// Sealed chunks, and what is wrong with each.
    pub(super) damaged: BTreeMap<LogIndex, String>,
}

pub(super) struct Recovery {
    pub(super) folder: Folder,
    pub(super) entropy: Entropy,
    /// The table, if that is open already.
    pub(super) keys: Option<Arc<dyn KeyTable>>,
    /// The operator accepts the loss of what follows damage.
    pub(super) forced: bool,
}

impl Recovery {
    pub(super) fn run(&self) -> Result<Recovered> {
        if !self.forced && self.folder.read(FileName::Restoring)?.is_some() {
            let folder = self.folder.describe(FileName::Restoring);
            return Err(std::io::Error::other(format!("{folder} shows that a restore was interrupted; remove its folder, and restore again")).into());
        }
        history::finish(&self.folder, &self.entropy)?;
        let mut ballot = vote_files::recover(&self.folder, &self.folder.list()?, &self.entropy)?;
        match self.load(&mut ballot) {
            Err(damage @ StorageError::Damaged { .. })
                if (ballot.has_other_voters() || ballot.is_blank()) && !self.forced =>
            {
                tracing::warn!("{damage}");
                self.start_over(&mut ballot)?;
                self.load(&mut ballot)
            }
            loaded => loaded,
        }
    }

    /// Sets the whole log aside. Chunks that turn out to be right are taken back from there.
    pub(super) fn start_over(&self, ballot: &mut StoredVote) -> Result<()> {
        self.set_aside(ballot, LogIndex(0))?;
        self.keys.iter().try_for_each(|keys| keys.clear())?;
        Segment::create(&self.folder, LogIndex(0), Salt((self.entropy)() as u32)).map(drop)
    }

    /// Moves the chunks from `from` on. Nothing that has been set aside is ever removed.
    fn set_aside(&self, ballot: &mut StoredVote, from: LogIndex) -> Result<()> {
        let (folder, listing) = (&self.folder, self.folder.list()?);
        let names = listing.checkpoints.range(from..).copied().map(FileName::Checkpoint);
        let names = names.chain(listing.indexes.range(from..).copied().map(FileName::Index));
        let names = Vec::from_iter(
            names.chain(listing.segments.range(from..).rev().copied().map(FileName::Segment)),
        );
        let aside = (!names.is_empty()).then(|| format!("aside-{:08x}", (self.entropy)() as u32));
        vote_files::amend(folder, ballot, |it| {
            (it.abstaining, it.aside) = (it.has_other_voters(), aside.clone().or(it.aside.take()))
        })?;
        [FileName::End, FileName::Commit].into_iter().try_for_each(|hint| folder.remove(hint))?;
        if let Some(aside) = aside {
            let aside = folder.beside(&aside).made()?;
            names.into_iter().try_for_each(|name| aside.take(folder, name))?;
            aside.sync()?;
            tracing::warn!(
                folder = aside.describe_self(),
                "the log from entry {from} on has been set aside"
            );
        }
        Ok(folder.sync()?)
    }

    fn load(&self, ballot: &mut StoredVote) -> Result<Recovered> {
        let (folder, mut listing) = (&self.folder, self.folder.list()?);
        if listing.is_empty() && ballot.is_blank() {
            Segment::create(folder, LogIndex(0), Salt((self.entropy)() as u32))?;
            listing.segments.insert(LogIndex(0));
        }
        let (catalog, checkpoints) = checkpoints(folder, &listing)?;
        let mut tail = Tail::after(catalog.applied());
        let sealed_end = tail.end().chunk;
        let end = replay(folder, &listing, sealed_end, |entry| {
            let next = entry.id.index.next();
            tail.push(entry);
            tail.written_before(next);
        })?;
        let hint: Option<LogId> =
            folder.read(FileName::Commit)?.and_then(|bytes| document::decode(&bytes));
        tail.committed = hint.filter(|id| tail.holds(*id));
        // The segment after a seal may not have been made yet, but it may also have been lost.
        let short = hint > tail.last() || end.place.chunk != tail.end().chunk;
        let mut writer = self.cut(end, ballot, short)?;
        if writer.chunk() != tail.end().chunk {
            writer.begin(tail.end().chunk)?;
        }
        // After a lost vote. The engine needs one that is no older than the log.
        let implied =
            tail.last().map(|last| Vote { term: last.term, leader: last.leader, committed: false });
        tail.ballot = StoredVote { vote: ballot.vote.or(implied), ..ballot.clone() };

        let keys = match self.keys.clone() {
            Some(open) => open,
            None => Arc::new(RedbTable::open(folder, catalog.applied().map(|seal| seal.index))?),
        };
        let archive = Archive {
            keys,
            checkpoints: checkpoints.clone(),
            folder: folder.clone(),
            backlog: Default::default(),
        };
        let (directory, damaged) = sealed(&archive, &listing, &catalog, self.forced)?;
        Ok(Recovered {
            memory: RecoveredState { catalog, directory, tail, checkpoints, damaged },
            writer,
            archive,
        })
    }

    /// `short` says that the log may have gone further.
    fn cut(
        &self,
        ReplayEnd { place, chain, synced, segment, rest, damage }: ReplayEnd,
        ballot: &mut StoredVote,
        short: bool,
    ) -> Result<Writer> {
        let (folder, is_torn) = (&self.folder, rest.iter().any(|byte| *byte != 0));
        match damage {
            Some(damage) if !ballot.has_other_voters() && !self.forced => return Err(damage),
            Some(damage) => {
                tracing::warn!("{damage}");
                self.set_aside(
                    ballot,
                    if segment.is_some() { place.chunk.next() } else { place.chunk },
                )?;
            }
            // Damage in the last write looks the same, and that write may have been acknowledged.
            None if (is_torn || short) && ballot.has_other_voters() => {
                vote_files::amend(folder, ballot, |it| it.abstaining = true)?
            }
            None => {}
        }
        if is_torn {
            let kept_in = FileName::Cut(place.chunk, byte_of(place.position));
            folder.replace(kept_in, &rest)?;
            tracing::warn!(
                bytes = rest.len(),
                kept_in = folder.describe(kept_in),
                "the end of the log cannot be read; going on without it"
            );
        }
        let segment = segment.map_or_else(
            || Segment::create(folder, place.chunk, Salt((self.entropy)() as u32)),
            Ok,
        )?;
        segment.cut(place.position)?;
        // What a killed process left in the operating system's cache is about to be counted on.
        // After a sync that failed, that cache takes it for written, so it is written again.
        segment.write(
            synced,
            &segment.read(synced, place.position.saturating_sub(synced) as usize)?,
        )?;
        segment.sync()?;
        folder.sync()?;
        Ok(Writer::new(
            folder.clone(),
            self.entropy.clone(),
            ballot.clone(),
            segment,
            place.position,
            chain,
        ))
    }
}

/// It reads the tables of contents, and leaves the rest to reads and to the scrub.
fn sealed(
    archive: &Archive,
    listing: &FolderListing,
    catalog: &Catalog,
    forced: bool,
) -> Result<(Directory, BTreeMap<LogIndex, String>)> {
    let (folder, stamp, mut directory, mut damaged) =
        (&archive.folder, archive.keys.stamp()?, Directory::default(), BTreeMap::new());
    let chunks = listing.indexes.union(&listing.segments).copied().chain(catalog.keyed_chunks());
    let end = catalog.applied().map_or(LogIndex(0), |seal| seal.index.next());
    for first in BTreeSet::from_iter(chunks.filter(|it| *it < end)) {
        match read_contents(folder, first) {
            Ok(contents) => {
                if Some(contents.last) > stamp {
                    match archive.recall_keys(&contents) {
                        Err(damage @ StorageError::Damaged { .. }) if forced => {
                            _ = damaged.insert(first, damage.to_string())
                        }
                        recalled => recalled?,
                    }
                }
                let name = FileName::Segment(first);
                match contents.frames.map(|frames| frames + SEGMENT_HEADER_BYTES) {
                    Some(len) if folder.open(name).and_then(|it| it.len()).ok() != Some(len) => {
                        damaged.insert(
                            first,
                            folder.damaged(name, "it is missing, or of the wrong size").to_string(),
                        );
                    }
                    None if listing.segments.contains(&first) => folder.remove(name)?,
                    _ => {}
                }
                directory.add(contents);
            }
            // With its keys in the table, applying can go on while it is mended.
            Err(damage @ StorageError::Damaged { .. }) if forced || Some(first) <= stamp => {
                directory.has_keys = true;
                damaged.insert(first, damage.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    if let Some(newer) = archive.checkpoints.newer.as_ref().filter(|it| Some(it.seal.index) > stamp)
    {
        archive.merge(Vec::new(), newer.seal.index)?;
    }
    Ok((directory, damaged))
}

pub(super) fn read_checkpoint(
    folder: &Folder,
    seal: LogIndex,
) -> Result<Option<(Checkpoint, Catalog)>> {
    let file = folder.read(FileName::Checkpoint(seal))?.unwrap_or_default();
    let catalog = document::decode::<Catalog>(&file).filter(|catalog| catalog.tip() == seal);
    Ok(catalog.and_then(|catalog| Some((Checkpoint::of(&catalog, file.into())?, catalog))))
}

fn checkpoints(folder: &Folder, listing: &FolderListing) -> Result<(Catalog, Checkpoints)> {
    let (mut intact, mut bad) = (Vec::new(), Vec::new());
    for &seal in listing.checkpoints.iter().rev().take(2) {
        match read_checkpoint(folder, seal)? {
            Some(read) => intact.push(read),
            None => bad.push(FileName::Checkpoint(seal)),
        }
    }
    if let Some(name) =
        bad.first().filter(|_| intact.is_empty() && !listing.segments.contains(&LogIndex(0)))
    {
        return Err(folder.damaged(*name, "no checkpoint before it can stand in"));
    }
    for name in bad {
        tracing::warn!(
            "{} is damaged, and is set aside; the log makes up for it",
            folder.describe(name)
        );
        folder.beside("aside-checkpoints").made()?.take(folder, name)?;
    }
    let [newer, older] = [0, 1].map(|age| intact.get(age).map(|(it, _)| it.clone()));
    Ok((
        intact.into_iter().next().map(|(_, catalog)| catalog).unwrap_or_default(),
        Checkpoints { newer, older },
    ))
}

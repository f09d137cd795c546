//! Loads the log from the data folder, in whatever state a stop, a crash or a faulty disk left it,
//! and makes it ready for writing. It runs at each start, and after chunks from a peer are
//! installed.
//!
//! If the log is damaged, a node whose cluster has other voters uses what it can read, moves the
//! rest to an `aside-*` folder, and abstains from voting until its peers have re-sent the entries.
//! A node with no other voters cannot get them back, so it refuses to start unless it is forced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::archive::{Archive, read_contents};
use super::checkpoint::{Checkpoint, Checkpoints};
use super::directory::Directory;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder, FolderListing};
use super::format::document::{self, StoredVote};
use super::format::frame::{SEGMENT_HEADER_BYTES, Salt};
use super::keys::{KeyTable, RedbTable};
use super::replay::{ReplayEnd, replay};
use super::segment::{Segment, file_position};
use super::tail::Tail;
use super::writer::Writer;
use super::{history, tables, vote_files};
use crate::catalog::Catalog;
use crate::model::{Entropy, LogId, LogIndex, Vote};

pub(super) struct Recovered {
    pub(super) state: RecoveredState,
    pub(super) writer: Writer,
    pub(super) archive: Archive,
}

/// The in-memory state that the [`Store`](super::Store) starts from.
pub(super) struct RecoveredState {
    /// The catalog of the newest readable checkpoint. Consensus applies the entries in `tail`
    /// again.
    pub(super) catalog: Catalog,
    pub(super) directory: Directory,
    pub(super) tail: Tail,
    pub(super) checkpoints: Checkpoints,
    /// The sealed chunks found to be damaged, by first log index, each with its problem.
    pub(super) damaged: BTreeMap<LogIndex, String>,
}

pub(super) struct Recovery {
    pub(super) folder: Folder,
    pub(super) entropy: Entropy,
    /// The table of dedupe keys, if it is already open, as it is during an install.
    pub(super) keys: Option<Arc<dyn KeyTable>>,
    /// The operator accepts losing the log after any damage. This also lets recovery run in a
    /// folder whose restore is unfinished.
    pub(super) forced: bool,
}

impl Recovery {
    /// Finishes any pending install, and loads the log. If damage prevents loading, and the node
    /// has other voters or has never been in a cluster, it starts over with an empty log.
    pub(super) fn run(&self) -> Result<Recovered> {
        if !self.forced && self.folder.read(FileName::Restoring)?.is_some() {
            let folder = self.folder.describe(FileName::Restoring);
            return Err(std::io::Error::other(format!("{folder} shows that a restore was interrupted; remove its folder, and restore again")).into());
        }
        history::finish_install(&self.folder, &self.entropy)?;
        let mut stored_vote =
            vote_files::recover(&self.folder, &self.folder.list()?, &self.entropy)?;
        if self.folder.read(FileName::Refetch)?.is_some() {
            if stored_vote.has_other_voters() && !self.forced {
                self.start_over(&mut stored_vote)?;
            }
            self.folder.remove(FileName::Refetch)?;
        }
        match self.load(&mut stored_vote) {
            Err(damage @ StorageError::Damaged { .. })
                if (stored_vote.has_other_voters() || stored_vote.is_blank()) && !self.forced =>
            {
                tracing::warn!("{damage}");
                self.start_over(&mut stored_vote)?;
                self.load(&mut stored_vote)
            }
            loaded => loaded,
        }
    }

    /// Sets the whole log aside, and creates an empty one. Catch-up later moves back the chunks
    /// that turn out to be intact and to match the cluster's.
    pub(super) fn start_over(&self, stored_vote: &mut StoredVote) -> Result<()> {
        self.set_aside(stored_vote, LogIndex(0))?;
        self.keys.iter().try_for_each(|keys| keys.clear())?;
        Segment::create(&self.folder, LogIndex(0), Salt((self.entropy)() as u32)).map(drop)
    }

    /// Moves the segments, indexes and checkpoints from the log index `from` on to a new `aside-*`
    /// folder, which the node never removes. If there are other voters, the node starts to abstain.
    fn set_aside(&self, stored_vote: &mut StoredVote, from: LogIndex) -> Result<()> {
        let folder = &self.folder;
        let listing = self.folder.list()?;
        let names = listing.checkpoints.range(from..).copied().map(FileName::Checkpoint);
        let names = names.chain(listing.indexes.range(from..).copied().map(FileName::Index));
        // Table files belong to the checkpoints, and all of those go only with the whole log.
        let table_files = listing.tables.iter().filter(|_| from == LogIndex(0));
        let names = names
            .chain(table_files.flat_map(|it| [FileName::Table(*it), FileName::TableCopy(*it)]));
        let names = Vec::from_iter(
            names.chain(listing.segments.range(from..).rev().copied().map(FileName::Segment)),
        );
        let aside = (!names.is_empty()).then(|| format!("aside-{:08x}", (self.entropy)() as u32));
        vote_files::update(folder, stored_vote, |it| {
            (it.abstaining, it.aside) = (it.has_other_voters(), aside.clone().or(it.aside.take()))
        })?;
        [FileName::End, FileName::Commit].into_iter().try_for_each(|name| folder.remove(name))?;
        if let Some(aside) = aside {
            let aside = folder.with_log_path(&aside).create_subfolder()?;
            names.into_iter().try_for_each(|name| aside.move_from(folder, name))?;
            aside.sync()?;
            tracing::warn!(
                folder = aside.describe_subfolder(),
                "the log from entry {from} on has been set aside"
            );
        }
        Ok(folder.sync()?)
    }

    /// Reads the newest checkpoint, the entries after it, and the list of sealed chunks.
    fn load(&self, stored_vote: &mut StoredVote) -> Result<Recovered> {
        let folder = &self.folder;
        let mut listing = self.folder.list()?;
        if listing.is_empty() && stored_vote.is_blank() {
            Segment::create(folder, LogIndex(0), Salt((self.entropy)() as u32))?;
            listing.segments.insert(LogIndex(0));
        }
        let (catalog, checkpoints) = load_checkpoints(folder, &listing)?;
        let mut tail = Tail::after(catalog.applied());
        let sealed_end = tail.end().chunk;
        let mut has_keys = Ok(());
        let end = replay(folder, &listing, sealed_end, |entry| {
            if has_keys.is_ok() {
                has_keys = folder.keyring.require(Catalog::key_needed_by(&entry));
            }
            let next = entry.id.index.next();
            tail.push(entry);
            tail.mark_written_before(next);
        })?;
        has_keys?;
        let commit_hint: Option<LogId> =
            folder.read(FileName::Commit)?.and_then(|bytes| document::decode(&bytes));
        tail.committed = commit_hint.filter(|id| tail.contains(*id));
        // Entries may be missing if the commit hint is past the end of the log, or if no segment
        // follows the last seal. That segment may never have been created, but it may also be lost.
        let may_lack_entries = commit_hint > tail.last() || end.location.chunk != tail.end().chunk;
        let mut writer = self.open_writer(end, stored_vote, may_lack_entries)?;
        if writer.chunk() != tail.end().chunk {
            writer.start_segment(tail.end().chunk)?;
        }
        // Raft needs a vote that is no older than the log. If the stored vote was lost, derive one
        // from the last entry.
        let implied_vote =
            tail.last().map(|last| Vote { term: last.term, leader: last.leader, committed: false });
        tail.stored_vote =
            StoredVote { vote: stored_vote.vote.or(implied_vote), ..stored_vote.clone() };

        let keys = match self.keys.clone() {
            Some(open) => open,
            None => Arc::new(RedbTable::open(folder, catalog.applied().map(|seal| seal.index))?),
        };
        let mut table_files = tables::FilesInUse::default();
        checkpoints
            .newer
            .iter()
            .chain(&checkpoints.older)
            .for_each(|it| table_files.add(&it.tables));
        tables::copy_missing(folder, &checkpoints.tables());
        let archive = Archive {
            keys,
            table_files,
            checkpoints: checkpoints.clone(),
            folder: folder.clone(),
            pending: Default::default(),
        };
        let (directory, damaged) = load_sealed_chunks(&archive, &listing, &catalog, self.forced)?;
        Ok(Recovered {
            state: RecoveredState { catalog, directory, tail, checkpoints, damaged },
            writer,
            archive,
        })
    }

    /// Truncates the log after its last readable frame, and returns a writer that appends there.
    /// Unreadable bytes are saved in a `.cut` file. `may_lack_entries` means that the log may once
    /// have been longer, even if replay found no damage.
    fn open_writer(
        &self,
        ReplayEnd { location: place, chain, synced, segment, rest, damage }: ReplayEnd,
        stored_vote: &mut StoredVote,
        may_lack_entries: bool,
    ) -> Result<Writer> {
        let folder = &self.folder;
        let is_torn = rest.iter().any(|byte| *byte != 0);
        match damage {
            Some(damage) if !stored_vote.has_other_voters() && !self.forced => return Err(damage),
            Some(damage) => {
                tracing::warn!("{damage}");
                self.set_aside(
                    stored_vote,
                    if segment.is_some() { place.chunk.next() } else { place.chunk },
                )?;
            }
            // A torn write looks the same as damage to the last write, which may have been
            // acknowledged. The node must therefore abstain.
            None if (is_torn || may_lack_entries) && stored_vote.has_other_voters() => {
                vote_files::update(folder, stored_vote, |it| it.abstaining = true)?
            }
            None => {}
        }
        if is_torn {
            let kept_in = FileName::Cut(place.chunk, file_position(place.position));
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
        segment.truncate(place.position)?;
        // The end of the segment may be only in the page cache, left there by a killed process, and
        // the node is about to rely on it. Write it again before syncing, because after a failed
        // sync the kernel treats those pages as already written.
        segment.write(
            synced,
            &segment.read(synced, place.position.saturating_sub(synced) as usize)?,
        )?;
        segment.sync()?;
        folder.sync()?;
        Ok(Writer::new(
            folder.clone(),
            self.entropy.clone(),
            stored_vote.clone(),
            segment,
            place.position,
            chain,
        ))
    }
}

/// Builds the list of sealed chunks, and adds any dedupe keys that the key table lacks. It also
/// returns the damaged chunks, each with its problem. Only tables of contents, file sizes and those
/// keys are checked here. Reads and the periodic scrub verify the rest.
fn load_sealed_chunks(
    archive: &Archive,
    listing: &FolderListing,
    catalog: &Catalog,
    forced: bool,
) -> Result<(Directory, BTreeMap<LogIndex, String>)> {
    let folder = &archive.folder;
    let merged_through = archive.keys.merged_through()?;
    let mut directory = Directory::default();
    let mut damaged = BTreeMap::new();
    let chunks =
        listing.indexes.union(&listing.segments).copied().chain(catalog.chunks_with_dedupe_keys());
    let end = catalog.applied().map_or(LogIndex(0), |seal| seal.index.next());
    for first in BTreeSet::from_iter(chunks.filter(|it| *it < end)) {
        match read_contents(folder, first) {
            Ok(contents) => {
                if Some(contents.last) > merged_through {
                    match archive.load_keys(&contents) {
                        Err(damage @ StorageError::Damaged { .. }) if forced => {
                            _ = damaged.insert(first, damage.to_string())
                        }
                        loaded => loaded?,
                    }
                }
                let name = FileName::Segment(first);
                match contents.frame_bytes.map(|frames| frames + SEGMENT_HEADER_BYTES) {
                    Some(len) if folder.open(name).and_then(|it| it.len()).ok() != Some(len) => {
                        damaged.insert(
                            first,
                            folder.damaged(name, "it is missing, or of the wrong size").to_string(),
                        );
                    }
                    // The chunk was compacted, but the node stopped before it removed the segment.
                    None if listing.segments.contains(&first) => folder.remove(name)?,
                    _ => {}
                }
                directory.add(contents);
            }
            // If the key table already has this chunk's keys, the node can apply entries while the
            // chunk is being repaired.
            Err(damage @ StorageError::Damaged { .. })
                if forced || Some(first) <= merged_through =>
            {
                directory.has_keys = true;
                damaged.insert(first, damage.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    if let Some(newer) =
        archive.checkpoints.newer.as_ref().filter(|it| Some(it.seal.index) > merged_through)
    {
        archive.merge_keys(Vec::new(), newer.seal.index)?;
    }
    Ok((directory, damaged))
}

/// Reads the newest two checkpoints, sets damaged ones aside, and returns the newest intact
/// catalog. If none is intact, the catalog is empty and the log must be replayed from its start, so
/// this fails if a checkpoint is damaged and the first segment is gone.
fn load_checkpoints(folder: &Folder, listing: &FolderListing) -> Result<(Catalog, Checkpoints)> {
    let mut catalog = None;
    let mut intact = Vec::new();
    let mut damaged = Vec::new();
    for &seal in listing.checkpoints.iter().rev().take(2) {
        let read = Checkpoint::read(folder, seal).and_then(|checkpoint| {
            if catalog.is_none() {
                catalog = Some(checkpoint.load_catalog(folder)?);
            }
            Ok(checkpoint)
        });
        match read {
            Err(StorageError::Damaged { problem, .. }) => {
                damaged.push((FileName::Checkpoint(seal), problem))
            }
            read => intact.push(read?),
        }
    }
    if let Some((name, problem)) =
        damaged.first().filter(|_| intact.is_empty() && !listing.segments.contains(&LogIndex(0)))
    {
        return Err(folder.damaged(
            *name,
            format!("{problem}, and there is no older checkpoint to use instead"),
        ));
    }
    for (name, problem) in damaged {
        tracing::warn!(
            "{}. It is set aside, and its contents are rebuilt from the log",
            folder.damaged(name, problem)
        );
        folder.with_log_path("aside-checkpoints").create_subfolder()?.move_from(folder, name)?;
    }
    #[cfg(test)]
    if let Some(newest) = intact.first_mut().filter(|_| FORGETS_NEWEST_RUN.get()) {
        Arc::make_mut(&mut newest.tables).delivery.forget_newest_run();
    }
    let mut intact = intact.into_iter();
    let catalog = catalog.unwrap_or_default().with_keyring(folder.keyring.clone())?;
    Ok((catalog, Checkpoints { newer: intact.next(), older: intact.next() }))
}

#[cfg(test)]
thread_local! {
    /// Plants a bug in the recovery of the tables, to show that the simulation notices one.
    pub(crate) static FORGETS_NEWEST_RUN: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

//! Implements `nightdesk check`: reads the whole data folder of a stopped node, and lists what is
//! damaged and which events that affects. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::archive::read_contents;
use super::directory::Directory;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::document;
use super::format::frame::FramePosition;
use super::inspection::{ChunkDefect, find_defects};

use super::replay::replay;
use super::{Checkpoint, Disk, keys, tables, vote_files};
use crate::catalog::{Catalog, SealedKeys};
use crate::model::{Keyring, LogIndex, Offset, TopicId};

/// A file in a data folder that is missing, or whose contents are not what was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file's path.
    pub file: String,
    /// What is wrong with it.
    pub problem: String,
    /// The name of an affected topic, and the offsets that the damage makes unreadable. The range
    /// ends at `u64::MAX` if the number of lost events is unknown. `None` if no retained event is
    /// known to be affected.
    pub events: Option<(String, Range<Offset>)>,
}

type AffectedEvents = Option<(TopicId, Range<Offset>)>;

struct FolderCheck {
    folder: Folder,
    /// The damage found so far: the file, its problem, and the affected events.
    found: Vec<(FileName, String, AffectedEvents)>,
}

/// Checks the data folder on `disk`, and fails if a node is using it. `progress` is called with the
/// number of bytes checked so far and the total.
pub(crate) fn check_folder(
    disk: Arc<dyn Disk>,
    keyring: Keyring,
    mut progress: impl FnMut(u64, u64),
) -> Result<Vec<Damage>> {
    let mut check = FolderCheck {
        folder: Folder::open_existing(disk)?.with_keyring(keyring),
        found: Vec::new(),
    };
    let listing = check.folder.list()?;
    let mut catalog = {
        check.check_small_files()?;
        check.check_checkpoints(listing.checkpoints.iter().rev().take(2).copied())?
    };
    let sealed_end = catalog.applied().map_or(LogIndex(0), |seal| seal.index.next());

    let len = |name| check.folder.open(name).and_then(|it| it.len()).unwrap_or(0);
    let chunks = listing
        .indexes
        .union(&listing.segments)
        .map(|it| (*it, len(FileName::Index(*it)) + len(FileName::Segment(*it))));
    let sizes = BTreeMap::from_iter(chunks);
    let mut checked_bytes = 0;
    let mut directory = Directory::default();
    let total = sizes.values().sum();
    for (first, size) in sizes.range(..sealed_end) {
        check.check_chunk(*first, &mut directory)?;
        checked_bytes += size;
        progress(checked_bytes, total);
    }

    // Apply the entries after the checkpoint, to learn each topic's offsets. The dedupe keys of
    // sealed chunks are not looked up, so a duplicate may count as an event. That can only widen
    // the reported ranges.
    let mut has_keys = Ok(());
    let end = replay(&check.folder, &listing, sealed_end, |entry| {
        if has_keys.is_ok() {
            has_keys = check.folder.keyring.require(Catalog::key_needed_by(&entry));
        }
        let sealed =
            catalog.apply(&entry, &SealedKeys::new()).ok().and_then(|applied| applied.sealed);
        directory.unindexed.extend(sealed.map(Arc::new));
    })?;
    has_keys?;
    progress(total, total);
    let segment = FileName::Segment(end.location.chunk);
    let problem = match end.damage {
        Some(StorageError::Damaged { problem, .. }) => Some(problem),
        _ => end
            .rest
            .iter()
            .any(|byte| *byte != 0)
            .then(|| "its last write is torn or damaged; the next start cuts that off".into()),
    };
    if let Some(problem) = problem {
        // The unreadable end of the log may have held later events of any topic.
        let affected = Vec::from_iter(
            catalog
                .topics("")
                .filter(|it| !it.spec.name.is_built_in())
                .map(|topic| Some((topic.id, topic.next..Offset(u64::MAX)))),
        );
        let affected = if affected.is_empty() { vec![None] } else { affected };
        check.found.extend(affected.into_iter().map(|events| (segment, problem.clone(), events)));
    }

    let gaps = directory.gaps(&catalog).into_iter().map(|events| {
        (check.folder.describe_subfolder(), "no index has these events".into(), Some(events))
    });
    let all = check
        .found
        .iter()
        .map(|(name, problem, events)| {
            (check.folder.describe(*name), problem.clone(), events.clone())
        })
        .chain(gaps);
    // Names the topic, and leaves out events that have expired anyway.
    let retained_events = |(topic, offsets): (TopicId, Range<Offset>)| {
        let topic = catalog.topic(topic).filter(|it| it.first < offsets.end)?;
        Some((topic.spec.name.to_string(), offsets.start.max(topic.first)..offsets.end))
    };
    Ok(all
        .map(|(file, problem, events)| Damage {
            file,
            problem,
            events: events.and_then(retained_events),
        })
        .collect())
}

impl FolderCheck {
    fn report(&mut self, file: FileName, problem: &str) {
        self.found.push((file, problem.into(), None));
    }

    /// Checks the vote files, the `end` file and the table of dedupe keys.
    fn check_small_files(&mut self) -> Result<()> {
        for name in vote_files::COPIES.into_iter().chain([FileName::Identity]) {
            if vote_files::read(&self.folder, name)?.is_none() {
                self.report(
                    name,
                    "it is missing, or its checksum is wrong; a start repairs it from a copy",
                );
            }
        }
        if self
            .folder
            .read(FileName::End)?
            .is_some_and(|bytes| document::decode::<FramePosition>(&bytes).is_none())
        {
            self.report(FileName::End, "its checksum is wrong; the next start ignores it");
        }
        if !keys::is_intact(&self.folder)? {
            self.report(
                FileName::Keys,
                "it is missing or cannot be read; the next start rebuilds it",
            );
        }
        Ok(())
    }

    /// Returns the value of `result`. If that is damage, it is reported for `file`.
    fn unless_damaged<T>(
        &mut self,
        file: FileName,
        result: Result<T>,
        effect: &str,
    ) -> Result<Option<T>> {
        match result {
            Err(StorageError::Damaged { problem, .. }) => self.report(file, &(problem + effect)),
            other => return other.map(Some),
        }
        Ok(None)
    }

    /// Checks the checkpoints, newest first, and their table files. Returns the newest intact catalog, or an
    /// empty one.
    fn check_checkpoints(&mut self, seals: impl Iterator<Item = LogIndex>) -> Result<Catalog> {
        let mut newest = None;
        let mut checked = BTreeSet::new();
        for (age, seal) in seals.enumerate() {
            let name = FileName::Checkpoint(seal);
            let Some(checkpoint) =
                self.unless_damaged(name, Checkpoint::read(&self.folder, seal), "")?
            else {
                continue;
            };
            if newest.is_none() {
                newest = self.unless_damaged(name, checkpoint.load_catalog(&self.folder), "")?;
            }
            for (number, file) in
                checkpoint.tables.files().into_iter().filter(|(it, _)| checked.insert(*it))
            {
                let has_copy = checkpoint.tables.has_second_copy(file);
                let effect = match &newest {
                    _ if has_copy => {
                        "; the node restores it from its other copy, if that is intact".into()
                    }
                    Some(catalog) => {
                        format!("; {}", catalog.describe_rows(&file.first_key, &file.last_key))
                    }
                    None => String::new(),
                };
                let copy = (has_copy && age == 0).then_some(FileName::TableCopy(number));
                for name in [FileName::Table(number)].into_iter().chain(copy) {
                    self.unless_damaged(
                        name,
                        tables::read_intact(&self.folder, name, file.digest),
                        &effect,
                    )?;
                }
            }
        }
        Ok(newest.unwrap_or_default().with_keyring(self.folder.keyring.clone())?)
    }

    /// Checks one sealed chunk, and adds it to `directory` if its table of contents is readable.
    fn check_chunk(&mut self, first: LogIndex, directory: &mut Directory) -> Result<()> {
        match read_contents(&self.folder, first) {
            Ok(contents) => {
                self.found.extend(
                    find_defects(&self.folder, &contents)?
                        .into_iter()
                        .map(|ChunkDefect { file, problem, events }| (file, problem, events)),
                );
                directory.add(contents);
            }
            Err(StorageError::Damaged { problem, .. }) => {
                self.report(FileName::Index(first), &problem)
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

//! What is damaged in a folder that no node is using. It changes nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::archive::read_contents;
use super::directory::Directory;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::document;
use super::format::frame::FramePosition;
use super::inspection::{ChunkDefect, flaws};
use super::recovery::read_checkpoint;
use super::replay::replay;
use super::{Disk, keys, vote_files};
use crate::catalog::{Catalog, SealedKeys};
use crate::model::{LogIndex, Offset, TopicId};

/// Something in a data folder that is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file's path.
    pub file: String,
    /// What is wrong with it.
    pub problem: String,
    /// A topic's name, and the offsets that cannot be read because of this. They end at `u64::MAX`
    /// if it is not known how many there were.
    pub events: Option<(String, Range<Offset>)>,
}

type AffectedEvents = Option<(TopicId, Range<Offset>)>;

struct FolderCheck {
    folder: Folder,
    found: Vec<(FileName, String, AffectedEvents)>,
}

/// `progress` is told how many bytes have been read, and of how many.
pub(crate) fn audit(
    disk: Arc<dyn Disk>,
    mut progress: impl FnMut(u64, u64),
) -> Result<Vec<Damage>> {
    let mut audit = FolderCheck { folder: Folder::borrow(disk)?, found: Vec::new() };
    let listing = audit.folder.list()?;
    let mut catalog = audit.small_files(listing.checkpoints.iter().copied())?;
    let sealed_end = catalog.applied().map_or(LogIndex(0), |seal| seal.index.next());

    let len = |name| audit.folder.open(name).and_then(|it| it.len()).unwrap_or(0);
    let chunks = listing
        .indexes
        .union(&listing.segments)
        .map(|it| (*it, len(FileName::Index(*it)) + len(FileName::Segment(*it))));
    let (sizes, mut done, mut directory) = (BTreeMap::from_iter(chunks), 0, Directory::default());
    let total = sizes.values().sum();
    for (first, size) in sizes.range(..sealed_end) {
        audit.chunk(*first, &mut directory)?;
        done += size;
        progress(done, total);
    }

    // Without the sealed keys a duplicate counts as an event, which can only widen what is reported.
    let end = replay(&audit.folder, &listing, sealed_end, |entry| {
        let sealed =
            catalog.apply(&entry, &SealedKeys::new()).ok().and_then(|applied| applied.sealed);
        directory.unindexed.extend(sealed.map(Arc::new));
    })?;
    progress(total, total);
    let segment = FileName::Segment(end.place.chunk);
    let problem = match end.damage {
        Some(StorageError::Damaged { problem, .. }) => Some(problem),
        _ => end
            .rest
            .iter()
            .any(|byte| *byte != 0)
            .then(|| "its last write is torn or damaged; a start cuts that off".into()),
    };
    if let Some(problem) = problem {
        let touched = Vec::from_iter(
            catalog
                .topics("")
                .filter(|it| !it.spec.name.is_built_in())
                .map(|topic| Some((topic.id, topic.next..Offset(u64::MAX)))),
        );
        let touched = if touched.is_empty() { vec![None] } else { touched };
        audit.found.extend(touched.into_iter().map(|events| (segment, problem.clone(), events)));
    }

    let gaps = directory.gaps(&catalog).into_iter().map(|events| {
        (audit.folder.describe_self(), "no index has these events".into(), Some(events))
    });
    let all = audit
        .found
        .iter()
        .map(|(name, problem, events)| {
            (audit.folder.describe(*name), problem.clone(), events.clone())
        })
        .chain(gaps);
    let kept = |(topic, offsets): (TopicId, Range<Offset>)| {
        let topic = catalog.topic(topic).filter(|it| it.first < offsets.end)?;
        Some((topic.spec.name.to_string(), offsets.start.max(topic.first)..offsets.end))
    };
    Ok(all
        .map(|(file, problem, events)| Damage { file, problem, events: events.and_then(kept) })
        .collect())
}

impl FolderCheck {
    fn note(&mut self, file: FileName, problem: &str) {
        self.found.push((file, problem.into(), None));
    }

    /// Gives the newest catalog that can be read.
    fn small_files(&mut self, checkpoints: impl Iterator<Item = LogIndex>) -> Result<Catalog> {
        for name in vote_files::COPIES.into_iter().chain([FileName::Identity]) {
            if vote_files::read(&self.folder, name)?.is_none() {
                self.note(
                    name,
                    "it is missing, or its checksum is wrong; a start mends it from a copy",
                );
            }
        }
        if self
            .folder
            .read(FileName::End)?
            .is_some_and(|bytes| document::decode::<FramePosition>(&bytes).is_none())
        {
            self.note(FileName::End, "its checksum is wrong; a start does without it");
        }
        if !keys::is_intact(&self.folder)? {
            self.note(FileName::Keys, "it is missing or cannot be read; a start makes it again");
        }
        let mut newest = Catalog::default();
        for seal in checkpoints {
            match read_checkpoint(&self.folder, seal)? {
                Some((_, catalog)) => newest = catalog,
                None => self.note(FileName::Checkpoint(seal), "its checksum is wrong"),
            }
        }
        Ok(newest)
    }

    fn chunk(&mut self, first: LogIndex, directory: &mut Directory) -> Result<()> {
        match read_contents(&self.folder, first) {
            Ok(contents) => {
                self.found.extend(
                    flaws(&self.folder, &contents)?
                        .into_iter()
                        .map(|ChunkDefect { file, problem, events }| (file, problem, events)),
                );
                directory.add(contents);
            }
            Err(StorageError::Damaged { problem, .. }) => {
                self.note(FileName::Index(first), &problem)
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

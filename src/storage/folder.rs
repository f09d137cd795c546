//! The data folder: its lock, its format, and what its files are called.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::disk::{Disk, File, Lock};
use super::error::{Result, StorageError};
use crate::model::{FORMAT_LEVEL, LogIndex, limits};

/// A new folder's. It may join a cluster that is still at this format, and go back to that release.
const FIRST_FORMAT: u32 = 1;
const GROUP: &str = "group-0";
/// What has come from a peer, until it is installed.
const STAGING: &str = "group-0/staging";

/// A folder that this node has to itself, for as long as any clone lives.
#[derive(Clone)]
pub(super) struct Folder {
    disk: Arc<dyn Disk>,
    /// Where the files of the log are.
    group: Arc<str>,
    _lock: Arc<Lock>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FileName {
    Format,
    AdminToken,
    Authority,
    /// There until a restore is finished.
    Restoring,
    Vote(char),
    Identity,
    End,
    Commit,
    Install,
    Keys,
    /// These two are named for their chunk's first entry.
    Segment(LogIndex),
    Index(LogIndex),
    /// Named for the seal at which it was taken.
    Checkpoint(LogIndex),
    /// What recovery cut from this position of a segment.
    Cut(LogIndex, u64),
}

impl FileName {
    fn path(self, group: &str) -> String {
        match self {
            FileName::Format => "format".into(),
            FileName::AdminToken => "admin.token".into(),
            FileName::Authority => "ca.pem".into(),
            FileName::Restoring => "restoring".into(),
            FileName::Vote(copy) => format!("{group}/vote-{copy}"),
            FileName::End => format!("{group}/end"),
            FileName::Commit => format!("{group}/commit"),
            FileName::Install => format!("{group}/install"),
            FileName::Identity => format!("{group}/identity"),
            FileName::Keys => format!("{group}/keys.redb"),
            FileName::Segment(first) => format!("{group}/{:020}.log", first.0),
            FileName::Index(first) => format!("{group}/{:020}.index", first.0),
            FileName::Checkpoint(seal) => format!("{group}/{:020}.checkpoint", seal.0),
            FileName::Cut(first, position) => format!("{group}/{:020}-{position}.cut", first.0),
        }
    }
}

#[derive(Default)]
pub(super) struct FolderListing {
    pub(super) segments: BTreeSet<LogIndex>,
    pub(super) indexes: BTreeSet<LogIndex>,
    pub(super) checkpoints: BTreeSet<LogIndex>,
}

impl FolderListing {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.indexes.is_empty() && self.checkpoints.is_empty()
    }
}

impl Folder {
    /// A folder that is refused is left exactly as it was.
    pub(super) fn claim(disk: Arc<dyn Disk>) -> Result<Self> {
        disk.make_folder("")?;
        // Before the lock too, since taking that may make a file.
        format_of(&*disk)?;
        let lock = disk.lock()?.ok_or_else(|| StorageError::Locked(disk.describe("")))?;
        let folder = Folder { disk, group: GROUP.into(), _lock: Arc::new(lock) };
        if format_of(&*folder.disk)?.is_none() {
            folder.replace(FileName::Format, format!("{FIRST_FORMAT}\n").as_bytes())?;
        }
        // A start has to write too.
        folder.release_reserve();
        folder.disk.make_folder(STAGING)?;
        Ok(folder)
    }

    /// Makes older releases refuse the folder. It must come before any checkpoint of that level is
    /// written, since they would read one and miss what is new in it.
    pub(super) fn raise_format(&self, level: u32) -> io::Result<()> {
        if level <= FIRST_FORMAT || format_of(&*self.disk).is_ok_and(|it| it >= Some(level)) {
            return Ok(());
        }
        self.replace(FileName::Format, format!("{level}\n").as_bytes())
    }

    /// To be read only.
    pub(super) fn borrow(disk: Arc<dyn Disk>) -> Result<Self> {
        if format_of(&*disk)?.is_none() {
            return Err(
                io::Error::other(format!("{} is not a data folder", disk.describe(""))).into()
            );
        }
        let lock = disk.lock()?.ok_or_else(|| StorageError::Locked(disk.describe("")))?;
        Ok(Folder { disk, group: GROUP.into(), _lock: Arc::new(lock) })
    }

    pub(super) fn list(&self) -> Result<FolderListing> {
        let mut listing = FolderListing::default();
        for name in self.disk.list(&self.group)? {
            let Some((Ok(number), kind)) =
                name.split_once('.').map(|(it, kind)| (it.parse(), kind))
            else {
                continue;
            };
            match kind {
                "log" => listing.segments.insert(LogIndex(number)),
                "index" => listing.indexes.insert(LogIndex(number)),
                "checkpoint" => listing.checkpoints.insert(LogIndex(number)),
                _ => continue,
            };
        }
        Ok(listing)
    }

    pub(super) fn open(&self, name: FileName) -> io::Result<Box<dyn File>> {
        self.disk.open(&name.path(&self.group))
    }

    pub(super) fn create(&self, name: FileName) -> io::Result<Box<dyn File>> {
        self.disk.create(&name.path(&self.group))
    }

    /// `None` if there is no such file.
    pub(super) fn read(&self, name: FileName) -> io::Result<Option<Vec<u8>>> {
        read(&*self.disk, &name.path(&self.group))
    }

    /// Durably, and all at once: a crash leaves the old file or the new.
    pub(super) fn replace(&self, name: FileName, bytes: &[u8]) -> io::Result<()> {
        let draft = name.path(&self.group) + ".new";
        let file = self.disk.create(&draft)?;
        file.write(0, bytes)?;
        file.sync()?;
        self.disk.rename(&draft, &name.path(&self.group))?;
        self.disk.sync_folder(draft.rsplit_once('/').unwrap_or_default().0)
    }

    /// It is no error that the file has gone already.
    pub(super) fn remove(&self, name: FileName) -> io::Result<()> {
        if_found(self.disk.remove(&name.path(&self.group))).map(drop)
    }

    pub(super) fn staging(&self) -> Folder {
        self.beside(STAGING)
    }

    /// Another place for files of the log.
    pub(super) fn beside(&self, path: &str) -> Folder {
        Folder { group: path.into(), ..self.clone() }
    }

    pub(super) fn made(self) -> io::Result<Folder> {
        self.disk.make_folder(&self.group).map(|()| self)
    }

    /// Moves a file here, unless that has been done.
    pub(super) fn take(&self, from: &Folder, name: FileName) -> io::Result<()> {
        if_found(self.disk.rename(&name.path(&from.group), &name.path(&self.group))).map(drop)
    }

    pub(super) fn describe_self(&self) -> String {
        self.disk.describe(&self.group)
    }

    pub(super) fn clear_staging(&self) -> Result<()> {
        Ok(self
            .disk
            .list(STAGING)?
            .iter()
            .try_for_each(|name| self.disk.remove(&format!("{STAGING}/{name}")))?)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.disk.sync_folder(&self.group)
    }

    /// See [`Disk::space`].
    pub(super) fn space(&self) -> Option<(u64, u64)> {
        self.disk.space()
    }

    /// How many bytes of events may still come. It takes the reserve again when it can.
    pub(super) fn room(&self) -> u64 {
        let Some((free, all)) = self.disk.space() else { return u64::MAX };
        let room = free.saturating_sub(limits::DISK_MARGIN_BYTES.min(all / 16));
        // A quota does not show in what is free.
        let is_over_quota = |error: io::Error| {
            error.kind() != io::ErrorKind::FileTooLarge && super::disk::is_full(&error)
        };
        if room > 0
            && self.disk.reserve(limits::DISK_RESERVE_BYTES.min(all / 16)).is_err_and(is_over_quota)
        {
            self.release_reserve();
            return 0;
        }
        room
    }

    pub(super) fn release_reserve(&self) {
        let _ = self.disk.reserve(0);
    }

    pub(super) fn sync_root(&self) -> io::Result<()> {
        self.disk.sync_folder("")
    }

    pub(super) fn describe(&self, name: FileName) -> String {
        self.disk.describe(&name.path(&self.group))
    }

    pub(super) fn damaged(&self, name: FileName, problem: impl ToString) -> StorageError {
        StorageError::Damaged { file: self.describe(name), problem: problem.to_string() }
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn read(disk: &dyn Disk, path: &str) -> io::Result<Option<Vec<u8>>> {
    let file = if_found(disk.open(path))?;
    file.map(|file| file.read_vec(0, file.len()? as usize)).transpose()
}

pub(super) fn is_claimed(disk: &dyn Disk) -> bool {
    disk.open(&FileName::Format.path(GROUP)).is_ok()
}

/// `None` if the folder is new.
fn format_of(disk: &dyn Disk) -> Result<Option<u32>> {
    let Some(bytes) = read(disk, &FileName::Format.path(GROUP))? else { return Ok(None) };
    let file = disk.describe(&FileName::Format.path(GROUP));
    match String::from_utf8_lossy(&bytes).trim().parse() {
        Ok(found @ FIRST_FORMAT..=FORMAT_LEVEL) => Ok(Some(found)),
        Ok(found) if found > FORMAT_LEVEL => {
            Err(StorageError::Newer { file, found, known: FORMAT_LEVEL })
        }
        _ => Err(StorageError::Damaged { file, problem: "it holds no format's number".into() }),
    }
}

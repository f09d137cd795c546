//! The data folder: its lock, its format, and what its files are called.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::disk::{Disk, File, Lock};
use super::error::{Result, StorageError};
use crate::model::LogIndex;

/// Of everything in a folder. docs/storage.md describes it.
const FORMAT: u32 = 1;
const GROUP: &str = "group-0";

/// A folder that this node has to itself, for as long as any clone lives.
#[derive(Clone)]
pub(super) struct Folder {
    disk: Arc<dyn Disk>,
    _lock: Arc<Lock>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileName {
    Format,
    AdminToken,
    Vote(char),
    End,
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
    fn folder(self) -> &'static str {
        if matches!(self, FileName::Format | FileName::AdminToken) { "" } else { GROUP }
    }

    fn path(self) -> String {
        match self {
            FileName::Format => "format".into(),
            FileName::AdminToken => "admin.token".into(),
            FileName::Vote(copy) => format!("{GROUP}/vote-{copy}"),
            FileName::End => format!("{GROUP}/end"),
            FileName::Keys => format!("{GROUP}/keys.redb"),
            FileName::Segment(first) => format!("{GROUP}/{:020}.log", first.0),
            FileName::Index(first) => format!("{GROUP}/{:020}.index", first.0),
            FileName::Checkpoint(seal) => format!("{GROUP}/{:020}.checkpoint", seal.0),
            FileName::Cut(first, position) => format!("{GROUP}/{:020}-{position}.cut", first.0),
        }
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub(super) segments: BTreeSet<LogIndex>,
    pub(super) indexes: BTreeSet<LogIndex>,
    pub(super) checkpoints: BTreeSet<LogIndex>,
}

impl Folder {
    /// A folder that is refused is left exactly as it was.
    pub(super) fn claim(disk: Arc<dyn Disk>) -> Result<Self> {
        disk.make_folder("")?;
        // Before the lock too, since taking that may make a file.
        has_format(&*disk)?;
        let lock = disk.lock()?.ok_or_else(|| StorageError::Locked(disk.describe("")))?;
        let folder = Folder { disk, _lock: Arc::new(lock) };
        if !has_format(&*folder.disk)? {
            folder.replace(FileName::Format, format!("{FORMAT}\n").as_bytes())?;
        }
        folder.disk.make_folder(GROUP)?;
        Ok(folder)
    }

    pub(super) fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for name in self.disk.list(GROUP)? {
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
        self.disk.open(&name.path())
    }

    pub(super) fn create(&self, name: FileName) -> io::Result<Box<dyn File>> {
        self.disk.create(&name.path())
    }

    /// `None` if there is no such file.
    pub(super) fn read(&self, name: FileName) -> io::Result<Option<Vec<u8>>> {
        read(&*self.disk, name)
    }

    /// Durably, and all at once: a crash leaves the old file or the new.
    pub(super) fn replace(&self, name: FileName, bytes: &[u8]) -> io::Result<()> {
        let draft = name.path() + ".new";
        let file = self.disk.create(&draft)?;
        file.write(0, bytes)?;
        file.sync()?;
        self.disk.rename(&draft, &name.path())?;
        self.disk.sync_folder(name.folder())
    }

    /// It is no error that the file has gone already.
    pub(super) fn remove(&self, name: FileName) -> io::Result<()> {
        if_found(self.disk.remove(&name.path())).map(drop)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.disk.sync_folder(GROUP)
    }

    pub(super) fn describe(&self, name: FileName) -> String {
        self.disk.describe(&name.path())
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

fn read(disk: &dyn Disk, name: FileName) -> io::Result<Option<Vec<u8>>> {
    let file = if_found(disk.open(&name.path()))?;
    file.map(|file| file.read_vec(0, file.len()? as usize)).transpose()
}

fn has_format(disk: &dyn Disk) -> Result<bool> {
    let Some(bytes) = read(disk, FileName::Format)? else { return Ok(false) };
    let file = disk.describe(&FileName::Format.path());
    match String::from_utf8_lossy(&bytes).trim().parse() {
        Ok(FORMAT) => Ok(true),
        Ok(found) if found > FORMAT => Err(StorageError::Newer { file, found, known: FORMAT }),
        _ => Err(StorageError::Damaged { file, problem: "it holds no format's number".into() }),
    }
}

//! Access to a node's data folder: its lock, its format number, the names of its files, and its
//! free space. The rest of storage opens files only through a [`Folder`]. docs/storage.md describes
//! each file.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::disk::{Disk, File, Lock};
use super::error::{Result, StorageError};
use crate::model::{FORMAT_LEVEL, Keyring, LogIndex, limits};

/// The format of a new folder. It is the oldest one, because the node may join a cluster that is
/// still at this format, and may then be downgraded to the release which that cluster runs.
const FIRST_FORMAT: u32 = 1;
/// The subfolder with the files of the Raft log.
const LOG_PATH: &str = "group-0";
/// The subfolder that holds chunks from a peer or a backup until they are installed.
const STAGING: &str = "group-0/staging";

/// A handle to a locked data folder. The lock is held until the last clone is dropped.
#[derive(Clone)]
pub(super) struct Folder {
    disk: Arc<dyn Disk>,
    /// The subfolder in which this handle finds the log's files. It is `GROUP`, except in a handle
    /// to staged files or to files that recovery has set aside.
    log_path: Arc<str>,
    /// The keys for the secrets in the folder.
    pub(super) keyring: Keyring,
    _lock: Arc<Lock>,
}

/// A file in the data folder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FileName {
    Format,
    AdminToken,
    /// The certificate of the cluster's certificate authority.
    Authority,
    /// Where commands on this machine reach the node.
    Url,
    /// A marker that exists until a restore has finished.
    Restoring,
    /// One of the two copies of the stored vote, `'a'` or `'b'`.
    Vote(char),
    /// A third copy of the node's id and cluster, without the vote.
    Identity,
    /// Where the log ended at the last clean stop.
    End,
    /// The id of an entry that is known to be committed.
    Commit,
    /// The list of staged files that are being moved into the log.
    Install,
    /// The table of dedupe keys.
    Keys,
    /// A marker that makes the next start fetch everything from the leader, because no peer still has a
    /// table file that is damaged here.
    Refetch,
    /// The entries of the chunk that starts at this log index.
    Segment(LogIndex),
    /// The positions of the events in the chunk that starts at this log index.
    Index(LogIndex),
    /// The catalog as it was at the seal with this log index.
    Checkpoint(LogIndex),
    /// The table file with this number.
    Table(LogIndex),
    /// The second copy of a file of the catalog table.
    TableCopy(LogIndex),
    /// The bytes that recovery cut off this chunk's segment, from this byte position on.
    Cut(LogIndex, u64),
}

impl FileName {
    fn path(self, log_path: &str) -> String {
        match self {
            FileName::Format => "format".into(),
            FileName::AdminToken => "admin.token".into(),
            FileName::Authority => "ca.pem".into(),
            FileName::Url => "url".into(),
            FileName::Restoring => "restoring".into(),
            FileName::Vote(copy) => format!("{log_path}/vote-{copy}"),
            FileName::End => format!("{log_path}/end"),
            FileName::Commit => format!("{log_path}/commit"),
            FileName::Install => format!("{log_path}/install"),
            FileName::Refetch => format!("{log_path}/refetch"),
            FileName::Identity => format!("{log_path}/identity"),
            FileName::Keys => format!("{log_path}/keys.redb"),
            FileName::Segment(first) => format!("{log_path}/{:020}.log", first.0),
            FileName::Index(first) => format!("{log_path}/{:020}.index", first.0),
            FileName::Checkpoint(seal) => format!("{log_path}/{:020}.checkpoint", seal.0),
            FileName::Table(number) => format!("{log_path}/{:020}.table", number.0),
            FileName::TableCopy(number) => format!("{log_path}/{:020}.table-copy", number.0),
            FileName::Cut(first, position) => format!("{log_path}/{:020}-{position}.cut", first.0),
        }
    }
}

/// The numbered files in a folder, by their numbers.
#[derive(Default)]
pub(super) struct FolderListing {
    pub(super) segments: BTreeSet<LogIndex>,
    pub(super) indexes: BTreeSet<LogIndex>,
    pub(super) checkpoints: BTreeSet<LogIndex>,
    pub(super) tables: BTreeSet<LogIndex>,
}

impl FolderListing {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.indexes.is_empty() && self.checkpoints.is_empty()
    }
}

impl Folder {
    /// Locks the data folder for writing, and initializes it if it is new. A folder that is
    /// refused, because of its format or because it is in use, is left unchanged.
    pub(super) fn claim(disk: Arc<dyn Disk>) -> Result<Self> {
        disk.make_folder("")?;
        // Check the format before locking as well as after, because locking may create a file.
        format_of(&*disk)?;
        let lock = disk.lock()?.ok_or_else(|| StorageError::Locked(disk.describe("")))?;
        let folder = Folder {
            disk,
            log_path: LOG_PATH.into(),
            keyring: Keyring::default(),
            _lock: Arc::new(lock),
        };
        if format_of(&*folder.disk)?.is_none() {
            folder.replace(FileName::Format, format!("{FIRST_FORMAT}\n").as_bytes())?;
        }
        // Recovery has to write, even if the disk is full.
        folder.release_reserve();
        folder.disk.make_folder(STAGING)?;
        // A crash may have left half a copy of a file, with data that must not outlive the file.
        for name in folder.disk.list(LOG_PATH)?.iter().filter(|it| it.ends_with(".new")) {
            folder.disk.remove(&format!("{LOG_PATH}/{name}"))?;
        }
        Ok(folder)
    }

    /// Raises the folder's format to at least `level`, so that older releases refuse the folder.
    /// Call this before writing a checkpoint of that level: an older release would read the
    /// checkpoint and silently ignore its new fields.
    pub(super) fn raise_format(&self, level: u32) -> io::Result<()> {
        if level <= FIRST_FORMAT || format_of(&*self.disk).is_ok_and(|it| it >= Some(level)) {
            return Ok(());
        }
        self.replace(FileName::Format, format!("{level}\n").as_bytes())
    }

    /// Locks an existing data folder without initializing it, for a caller that only reads.
    pub(super) fn open_existing(disk: Arc<dyn Disk>) -> Result<Self> {
        if format_of(&*disk)?.is_none() {
            return Err(
                io::Error::other(format!("{} is not a data folder", disk.describe(""))).into()
            );
        }
        let lock = disk.lock()?.ok_or_else(|| StorageError::Locked(disk.describe("")))?;
        Ok(Folder {
            disk,
            log_path: LOG_PATH.into(),
            keyring: Keyring::default(),
            _lock: Arc::new(lock),
        })
    }

    pub(super) fn with_keyring(self, keyring: Keyring) -> Self {
        Folder { keyring, ..self }
    }

    pub(super) fn list(&self) -> Result<FolderListing> {
        let mut listing = FolderListing::default();
        for name in self.disk.list(&self.log_path)? {
            let Some((Ok(number), kind)) =
                name.split_once('.').map(|(it, kind)| (it.parse(), kind))
            else {
                continue;
            };
            match kind {
                "log" => listing.segments.insert(LogIndex(number)),
                "index" => listing.indexes.insert(LogIndex(number)),
                "checkpoint" => listing.checkpoints.insert(LogIndex(number)),
                "table" | "table-copy" => listing.tables.insert(LogIndex(number)),
                _ => continue,
            };
        }
        Ok(listing)
    }

    pub(super) fn open(&self, name: FileName) -> io::Result<Box<dyn File>> {
        self.disk.open(&name.path(&self.log_path))
    }

    pub(super) fn create(&self, name: FileName) -> io::Result<Box<dyn File>> {
        self.disk.create(&name.path(&self.log_path))
    }

    /// Reads a whole file. `None` if there is no such file.
    pub(super) fn read(&self, name: FileName) -> io::Result<Option<Vec<u8>>> {
        read(&*self.disk, &name.path(&self.log_path))
    }

    /// Writes a whole file, durably and atomically: a crash leaves the old file or the new one.
    pub(super) fn replace(&self, name: FileName, bytes: &[u8]) -> io::Result<()> {
        let temporary = name.path(&self.log_path) + ".new";
        let file = self.disk.create(&temporary)?;
        // A partial copy would use up a full disk, and could outlive the events in it.
        file.write(0, bytes)
            .and_then(|()| file.sync())
            .inspect_err(|_| _ = self.disk.remove(&temporary))?;
        self.disk.rename(&temporary, &name.path(&self.log_path))?;
        self.disk.sync_folder(temporary.rsplit_once('/').unwrap_or_default().0)
    }

    /// Removes a file, without a sync. Succeeds if the file does not exist.
    pub(super) fn remove(&self, name: FileName) -> io::Result<()> {
        if_found(self.disk.remove(&name.path(&self.log_path))).map(drop)
    }

    pub(super) fn staging(&self) -> Folder {
        self.with_log_path(STAGING)
    }

    /// A handle that finds the log's files in the subfolder `path`, and shares this one's lock.
    pub(super) fn with_log_path(&self, path: &str) -> Folder {
        Folder { log_path: path.into(), ..self.clone() }
    }

    /// Creates this handle's subfolder if it does not exist.
    pub(super) fn create_subfolder(self) -> io::Result<Folder> {
        self.disk.make_folder(&self.log_path).map(|()| self)
    }

    /// Moves a file from the subfolder of `from` to this one, without a sync. Succeeds if the
    /// source does not exist, so that a move can be repeated after a crash.
    pub(super) fn move_from(&self, from: &Folder, name: FileName) -> io::Result<()> {
        if_found(self.disk.rename(&name.path(&from.log_path), &name.path(&self.log_path))).map(drop)
    }

    /// The path of this handle's subfolder, for messages.
    pub(super) fn describe_subfolder(&self) -> String {
        self.disk.describe(&self.log_path)
    }

    /// The paths of the files and folders that recovery has set aside.
    pub(super) fn set_aside_paths(&self) -> io::Result<Vec<String>> {
        let folders = self.disk.list("")?.into_iter().filter(|it| it.starts_with("aside-"));
        let cuts = self.disk.list(LOG_PATH)?.into_iter().filter(|it| it.ends_with(".cut"));
        Ok(folders
            .chain(cuts.map(|it| format!("{LOG_PATH}/{it}")))
            .map(|it| self.disk.describe(&it))
            .collect())
    }

    pub(super) fn clear_staging(&self) -> Result<()> {
        Ok(self
            .disk
            .list(STAGING)?
            .iter()
            .try_for_each(|name| self.disk.remove(&format!("{STAGING}/{name}")))?)
    }

    /// Makes the creations, renames and removals in this handle's subfolder durable.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.disk.sync_folder(&self.log_path)
    }

    /// See [`Disk::space`].
    pub(super) fn space(&self) -> Option<(u64, u64)> {
        self.disk.space()
    }

    /// How many more bytes of events the disk can accept: its free space, less a safety margin. If
    /// there is space, this also allocates the reserve again, in case that was released.
    pub(super) fn space_for_events(&self) -> u64 {
        let Some((free, total)) = self.disk.space() else { return u64::MAX };
        let available = free.saturating_sub(limits::DISK_MARGIN_BYTES.min(total / 16));
        // The free space does not reflect a quota, so a quota shows only as a failure to reserve.
        let is_over_quota = |error: io::Error| {
            error.kind() != io::ErrorKind::FileTooLarge && super::disk::is_full(&error)
        };
        if available > 0
            && self
                .disk
                .reserve(limits::DISK_RESERVE_BYTES.min(total / 16))
                .is_err_and(is_over_quota)
        {
            self.release_reserve();
            return 0;
        }
        available
    }

    /// Frees the disk space that was reserved so that writes can finish on a full disk.
    pub(super) fn release_reserve(&self) {
        let _ = self.disk.reserve(0);
    }

    /// Like [`sync`](Self::sync), for the top level of the data folder.
    pub(super) fn sync_root(&self) -> io::Result<()> {
        self.disk.sync_folder("")
    }

    pub(super) fn describe(&self, name: FileName) -> String {
        self.disk.describe(&name.path(&self.log_path))
    }

    /// Builds the error that reports `name` as damaged.
    pub(super) fn damaged(&self, name: FileName, problem: impl ToString) -> StorageError {
        StorageError::Damaged { file: self.describe(name), problem: problem.to_string() }
    }
}

/// Turns a `NotFound` error into `Ok(None)`.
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

/// Whether [`Folder::claim`] has ever initialized this data folder.
pub(super) fn is_claimed(disk: &dyn Disk) -> bool {
    disk.open(&FileName::Format.path(LOG_PATH)).is_ok()
}

/// Reads the folder's format number, and fails if this release does not support it. `None` if the
/// folder is new.
fn format_of(disk: &dyn Disk) -> Result<Option<u32>> {
    let Some(bytes) = read(disk, &FileName::Format.path(LOG_PATH))? else { return Ok(None) };
    let file = disk.describe(&FileName::Format.path(LOG_PATH));
    match String::from_utf8_lossy(&bytes).trim().parse() {
        Ok(found @ FIRST_FORMAT..=FORMAT_LEVEL) => Ok(Some(found)),
        Ok(found) if found > FORMAT_LEVEL => {
            Err(StorageError::Newer { file, found, known: FORMAT_LEVEL })
        }
        _ => Err(StorageError::Damaged {
            file,
            problem: "it does not contain a valid format number".into(),
        }),
    }
}

//! The [`Disk`] of the cluster simulation tests. It tracks what a process sees separately from what
//! is durable, so that it can simulate a power cut. It can also inject a crash, a failed sync, a
//! full disk, a flipped bit and a lost file.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::{Disk, File, Lock};

const SECTOR_BYTES: usize = 512;

/// A path and the file that it now refers to. `None` means that the path was removed.
type NameChange = (String, Option<Arc<Mutex<Inode>>>);

/// One simulated process's handle to a disk. Once `alive` is false, every change made through this
/// handle fails and has no effect.
#[derive(Clone, Default)]
pub(crate) struct SimulatedDisk {
    contents: Arc<Mutex<DiskContents>>,
    alive: Arc<AtomicBool>,
}

/// The state of a disk, which outlives the processes that use it, and the faults to inject.
#[derive(Default)]
pub(crate) struct DiskContents {
    /// The files by path, as a running process sees them.
    names: BTreeMap<String, Arc<Mutex<Inode>>>,
    /// The files by path, with only those changes of name that have been synced.
    durable_names: BTreeMap<String, Arc<Mutex<Inode>>>,
    /// The creations, renames and removals that have not been synced, oldest first. The changes in
    /// one inner list take effect atomically.
    unsynced_names: Vec<Vec<NameChange>>,
    /// How many more changes or syncs succeed before the process crashes. `None` for no crash.
    pub(crate) changes_until_crash: Option<u32>,
    pub(crate) fails_next_sync: bool,
    /// If set, writes cannot grow a file past its last sector. With `Some(true)` the disk also
    /// reports no free space. With `Some(false)` it still reports some, as it would under a quota.
    pub(crate) full: Option<bool>,
}

#[derive(Default)]
struct Inode {
    /// The contents that reads return, as from the page cache.
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// The changes that are in `cached` and are waiting to be synced into `durable`.
    dirty: Vec<FileChange>,
}

enum FileChange {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

impl FileChange {
    fn apply(&self, to: &mut Vec<u8>) {
        match self {
            FileChange::SetLen(len) => to.resize(*len, 0),
            FileChange::Write(at, bytes) => {
                to.resize(to.len().max(at + bytes.len()), 0);
                to[*at..][..bytes.len()].copy_from_slice(bytes);
            }
        }
    }
}

fn apply_name_changes(names: &mut BTreeMap<String, Arc<Mutex<Inode>>>, changes: &[NameChange]) {
    for (path, inode) in changes {
        names.remove(path);
        names.extend(inode.clone().map(|it| (path.clone(), it)));
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

impl DiskContents {
    /// Simulates a power cut. Each unsynced sector, resize and change of name randomly survives or
    /// is lost, regardless of the order in which they were made.
    pub(crate) fn lose_power(&mut self, rng: &mut SmallRng) {
        let survival_chance = [0.0, 0.5, 0.9][rng.random_range(..3usize)];
        self.unsynced_names
            .drain(..)
            .filter(|_| rng.random_bool(survival_chance))
            .for_each(|changes| apply_name_changes(&mut self.durable_names, &changes));
        self.names = self.durable_names.clone();
        for inode in self.names.values() {
            let Inode { cached, durable, dirty } = &mut *inode.lock();
            for change in dirty.drain(..) {
                let FileChange::Write(at, bytes) = change else {
                    rng.random_bool(survival_chance).then(|| change.apply(durable));
                    continue;
                };
                let (head, rest) =
                    bytes.split_at(bytes.len().min(SECTOR_BYTES - at % SECTOR_BYTES));
                let mut at = at;
                for sector in [head].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
                    rng.random_bool(survival_chance)
                        .then(|| FileChange::Write(at, sector.into()).apply(durable));
                    at += sector.len();
                }
            }
            cached.clone_from(durable);
        }
    }

    /// Damages a random file of the log: removes it if `remove_file` is true, and otherwise flips
    /// one bit. Returns the file's path, or `None` if there is no file to damage.
    pub(crate) fn damage_random_file(
        &mut self,
        remove_file: bool,
        rng: &mut SmallRng,
    ) -> Option<String> {
        let files = Vec::from_iter(
            self.names
                .iter()
                .filter(|(path, it)| folder_of(path) == "group-0" && !it.lock().cached.is_empty()),
        );
        // Choose the newest segment more often, because damage there matters most.
        let newest = files
            .iter()
            .rfind(|(path, _)| path.ends_with(".log"))
            .filter(|_| rng.random_bool(0.25));
        let (path, inode) = newest
            .or(files.get(rng.random_range(..files.len().max(1))))
            .map(|(path, it)| (path.to_string(), Arc::clone(it)))?;
        if remove_file {
            self.unsynced_names
                .iter_mut()
                .for_each(|changes| changes.retain(|(it, _)| *it != path));
            _ = (self.names.remove(&path), self.durable_names.remove(&path));
        } else {
            let Inode { cached, durable, .. } = &mut *inode.lock();
            let at = rng.random_range(..cached.len());
            let bit = 1 << rng.random_range(0..8);
            [cached, durable]
                .into_iter()
                .filter_map(|it| it.get_mut(at))
                .for_each(|byte| *byte ^= bit);
        }
        Some(path)
    }

    fn find(&self, path: &str) -> io::Result<Arc<Mutex<Inode>>> {
        self.names
            .get(path)
            .cloned()
            .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("there is no {path}")))
    }

    fn change_names(&mut self, changes: Vec<NameChange>) {
        apply_name_changes(&mut self.names, &changes);
        self.unsynced_names.push(changes);
    }
}

impl SimulatedDisk {
    /// A handle to the same disk for a new process, which runs for as long as `alive` is true.
    pub(crate) fn for_process(&self, alive: Arc<AtomicBool>) -> Self {
        SimulatedDisk { contents: self.contents.clone(), alive }
    }

    pub(crate) fn contents(&self) -> MutexGuard<'_, DiskContents> {
        self.contents.lock()
    }

    /// Locks the disk for a change, and counts that change towards a planned crash. Fails if the
    /// process has crashed.
    fn begin_change(&self) -> io::Result<MutexGuard<'_, DiskContents>> {
        let mut contents = self.contents.lock();
        if self.alive.load(Relaxed)
            && let Some(left) = contents.changes_until_crash
        {
            contents.changes_until_crash = left.checked_sub(1);
            self.alive.store(left > 0, Relaxed);
        }
        if self.alive.load(Relaxed) {
            Ok(contents)
        } else {
            Err(io::Error::other("the process is dead"))
        }
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(SimulatedFile(self.clone(), self.contents().find(path)?)))
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        if let Ok(old) = self.open(path) {
            return old.set_len(0).map(|()| old);
        }
        self.begin_change()?.change_names(vec![(path.into(), Some(Arc::default()))]);
        self.open(path)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut contents = self.begin_change()?;
        contents
            .find(from)
            .map(|inode| contents.change_names(vec![(from.into(), None), (to.into(), Some(inode))]))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut contents = self.begin_change()?;
        contents.find(path).map(|_| contents.change_names(vec![(path.into(), None)]))
    }

    fn make_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        Ok(self
            .contents()
            .names
            .keys()
            .filter(|it| folder_of(it) == folder)
            .filter_map(|it| it.rsplit('/').next())
            .map(String::from)
            .collect())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let DiskContents { unsynced_names, durable_names, .. } = &mut *self.begin_change()?;
        // A change of name can be durable only if the earlier changes to the same paths are, so
        // those are synced too, even if they are in another folder.
        let mut paths = Vec::new();
        let mut synced = Vec::new();
        for at in (0..unsynced_names.len()).rev() {
            if unsynced_names[at]
                .iter()
                .any(|(path, _)| folder_of(path) == folder || paths.contains(path))
            {
                paths.extend(unsynced_names[at].iter().map(|(path, _)| path.clone()));
                synced.push(unsynced_names.remove(at));
            }
        }
        synced.iter().rev().for_each(|changes| apply_name_changes(durable_names, changes));
        Ok(())
    }

    fn lock(&self) -> io::Result<Option<Lock>> {
        Ok(Some(Box::new(())))
    }

    fn space(&self) -> Option<(u64, u64)> {
        Some((if self.contents().full == Some(true) { 0 } else { 1 << 39 }, 1 << 40))
    }

    fn describe(&self, path: &str) -> String {
        path.into()
    }
}

struct SimulatedFile(SimulatedDisk, Arc<Mutex<Inode>>);

impl SimulatedFile {
    fn change(&self, change: FileChange) -> io::Result<()> {
        let is_full = self.0.begin_change()?.full.is_some();
        let mut inode = self.1.lock();
        let (change, result) = match change {
            // On a full disk, only the part that fits into the file's last sector is written.
            FileChange::Write(at, mut bytes)
                if is_full
                    && at + bytes.len() > inode.cached.len().next_multiple_of(SECTOR_BYTES) =>
            {
                bytes
                    .truncate(inode.cached.len().next_multiple_of(SECTOR_BYTES).saturating_sub(at));
                (
                    FileChange::Write(if bytes.is_empty() { 0 } else { at }, bytes),
                    Err(io::ErrorKind::StorageFull.into()),
                )
            }
            change => (change, Ok(())),
        };
        change.apply(&mut inode.cached);
        inode.dirty.push(change);
        result
    }
}

impl File for SimulatedFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.1.lock().cached.len() as u64)
    }

    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        let inode = self.1.lock();
        out.copy_from_slice(
            inode
                .cached
                .get(position as usize..)
                .and_then(|rest| rest.get(..out.len()))
                .ok_or(io::ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(FileChange::Write(position as usize, bytes.into()))
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.change(FileChange::SetLen(len as usize))
    }

    /// As on Linux, a failed sync leaves the unsynced bytes readable, but no later sync writes them
    /// to the disk.
    fn sync(&self) -> io::Result<()> {
        let fails = std::mem::take(&mut self.0.begin_change()?.fails_next_sync);
        let Inode { durable, dirty, .. } = &mut *self.1.lock();
        if fails {
            dirty.retain(|it| matches!(it, FileChange::SetLen(_)));
            return Err(io::Error::other("an injected failure to sync"));
        }
        dirty.drain(..).for_each(|change| change.apply(durable));
        Ok(())
    }
}

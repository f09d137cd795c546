//! A [`Disk`] for tests that records every change and sync as a step. A test runs a workload once,
//! and can then build the disk that a power cut after any step would have left. It can also make
//! syncs fail or block.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Condvar, Mutex};
use rand::{Rng, RngExt};

use super::{Disk, File, Lock, MemoryDisk};

#[derive(Clone, Default)]
pub(crate) struct RecordedDisk(Arc<Recording>);

#[derive(Default)]
struct Recording {
    /// The files as the running node sees them.
    live: MemoryDisk,
    steps: Mutex<Vec<DiskStep>>,
    /// The file that each path last referred to.
    inodes: Mutex<BTreeMap<String, FileNumber>>,
    /// While true, syncs of files fail.
    failing: AtomicBool,
    /// While true, syncs of files wait on `released`.
    held: Mutex<bool>,
    released: Condvar,
}

/// Identifies a file across renames, like an inode number. It is the index of the step that created
/// the file.
type FileNumber = usize;

enum DiskStep {
    /// A file was created at this path.
    Link(String, FileNumber),
    /// The old path, the new path and the file.
    Rename(String, String, FileNumber),
    Unlink(String),
    SyncFolder(String),
    /// The file, the byte position and the bytes.
    Write(FileNumber, usize, Vec<u8>),
    SetLen(FileNumber, usize),
    Sync(FileNumber),
}

impl RecordedDisk {
    /// The number of steps recorded so far.
    pub(crate) fn steps(&self) -> usize {
        self.0.steps.lock().len()
    }

    pub(crate) fn fail_syncs(&self, failing: bool) {
        self.0.failing.store(failing, SeqCst);
    }

    /// While `held` is true, every sync of a file blocks.
    pub(crate) fn hold_syncs(&self, held: bool) {
        *self.0.held.lock() = held;
        self.0.released.notify_all();
    }

    /// Builds a disk as a power cut after the first `steps` steps might leave it. Each step that
    /// had not been synced by then is randomly applied or lost, and a write may be applied in part.
    pub(crate) fn after_power_cut(&self, steps: usize, rng: &mut impl Rng) -> MemoryDisk {
        let all = self.0.steps.lock();
        let steps = &all[..steps];
        let mut names = BTreeMap::new();
        let mut files = BTreeMap::<FileNumber, Vec<u8>>::new();
        for (at, step) in steps.iter().enumerate() {
            let synced = steps[at..].iter().any(|later| step.is_synced_by(later));
            if !synced && rng.random_bool(0.5) {
                continue;
            }
            match step {
                DiskStep::Link(path, inode) => _ = names.insert(path, *inode),
                DiskStep::Rename(from, to, inode) => {
                    _ = (names.remove(from), names.insert(to, *inode))
                }
                DiskStep::Unlink(path) => _ = names.remove(path),
                DiskStep::SetLen(inode, len) => files.entry(*inode).or_default().resize(*len, 0),
                DiskStep::Write(inode, position, bytes) => {
                    let whole = synced || rng.random_bool(0.5);
                    let len = if whole { bytes.len() } else { rng.random_range(0..=bytes.len()) };
                    let file = files.entry(*inode).or_default();
                    file.resize(file.len().max(position + len), 0);
                    file[*position..][..len].copy_from_slice(&bytes[..len]);
                }
                DiskStep::Sync(_) | DiskStep::SyncFolder(_) => {}
            }
        }
        let disk = MemoryDisk::default();
        for (path, inode) in names {
            disk.create(path).unwrap().write(0, files.entry(inode).or_default()).unwrap();
        }
        disk
    }

    fn record(&self, step: DiskStep) {
        self.0.steps.lock().push(step);
    }
}

impl DiskStep {
    /// Whether the step `later` makes this step durable.
    fn is_synced_by(&self, later: &DiskStep) -> bool {
        match (self, later) {
            (DiskStep::Write(inode, ..) | DiskStep::SetLen(inode, _), DiskStep::Sync(synced)) => {
                inode == synced
            }
            (
                DiskStep::Link(path, _) | DiskStep::Rename(_, path, _) | DiskStep::Unlink(path),
                DiskStep::SyncFolder(it),
            ) => path.rsplit_once('/').unwrap_or_default().0 == it,
            _ => false,
        }
    }
}

impl Disk for RecordedDisk {
    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        let inodes = self.0.inodes.lock();
        let live = self.0.live.open(path)?;
        Ok(Box::new(RecordedFile { live, inode: inodes[path], disk: self.clone() }))
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        let mut inodes = self.0.inodes.lock();
        let mut steps = self.0.steps.lock();
        let inode = steps.len();
        steps.push(DiskStep::Link(path.into(), inode));
        inodes.insert(path.into(), inode);
        Ok(Box::new(RecordedFile { live: self.0.live.create(path)?, inode, disk: self.clone() }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut inodes = self.0.inodes.lock();
        self.0.live.rename(from, to)?;
        let inode = inodes[from];
        inodes.insert(to.into(), inode);
        self.record(DiskStep::Rename(from.into(), to.into(), inode));
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.0.live.remove(path).inspect(|()| self.record(DiskStep::Unlink(path.into())))
    }

    fn make_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.0.live.list(folder)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.record(DiskStep::SyncFolder(folder.into()));
        Ok(())
    }

    fn lock(&self) -> io::Result<Option<Lock>> {
        self.0.live.lock()
    }

    fn describe(&self, path: &str) -> String {
        self.0.live.describe(path)
    }
}

struct RecordedFile {
    live: Box<dyn File>,
    inode: FileNumber,
    disk: RecordedDisk,
}

impl File for RecordedFile {
    fn len(&self) -> io::Result<u64> {
        self.live.len()
    }

    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        self.live.read(position, out)
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.record(DiskStep::Write(self.inode, position as usize, bytes.into()));
        self.live.write(position, bytes)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.disk.record(DiskStep::SetLen(self.inode, len as usize));
        self.live.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.0.released.wait_while(&mut self.disk.0.held.lock(), |held| *held);
        if self.disk.0.failing.load(SeqCst) {
            return Err(io::Error::other("the disk failed to sync"));
        }
        self.disk.record(DiskStep::Sync(self.inode));
        Ok(())
    }
}

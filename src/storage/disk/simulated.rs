//! A disk for the simulation. It keeps apart what a process sees and what is durable.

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

/// With `None`, a removal.
type NameChange = (String, Option<Arc<Mutex<Inode>>>);

/// One process's way to it. Nothing that a dead one does has any effect.
#[derive(Clone, Default)]
pub(crate) struct SimulatedDisk {
    platter: Arc<Mutex<DiskContents>>,
    alive: Arc<AtomicBool>,
}

#[derive(Default)]
pub(crate) struct DiskContents {
    names: BTreeMap<String, Arc<Mutex<Inode>>>,
    durable_names: BTreeMap<String, Arc<Mutex<Inode>>>,
    /// Those that their folders have not synced.
    renamings: Vec<Vec<NameChange>>,
    /// The process dies at the change that finds this at 0.
    pub(crate) fuse: Option<u32>,
    pub(crate) fails_next_sync: bool,
    /// No file can grow. With `true`, that shows in what is free.
    pub(crate) full: Option<bool>,
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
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

fn rename(names: &mut BTreeMap<String, Arc<Mutex<Inode>>>, steps: &[NameChange]) {
    for (path, inode) in steps {
        names.remove(path);
        names.extend(inode.clone().map(|it| (path.clone(), it)));
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

impl DiskContents {
    /// Each sector and name that had not been synced is kept or not, whatever their order.
    pub(crate) fn lose_power(&mut self, luck: &mut SmallRng) {
        let odds = [0.0, 0.5, 0.9][luck.random_range(..3usize)];
        self.renamings
            .drain(..)
            .filter(|_| luck.random_bool(odds))
            .for_each(|steps| rename(&mut self.durable_names, &steps));
        self.names = self.durable_names.clone();
        for inode in self.names.values() {
            let Inode { cached, durable, dirty } = &mut *inode.lock();
            for change in dirty.drain(..) {
                let FileChange::Write(at, bytes) = change else {
                    luck.random_bool(odds).then(|| change.apply(durable));
                    continue;
                };
                let (head, rest) =
                    bytes.split_at(bytes.len().min(SECTOR_BYTES - at % SECTOR_BYTES));
                let mut at = at;
                for sector in [head].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
                    luck.random_bool(odds)
                        .then(|| FileChange::Write(at, sector.into()).apply(durable));
                    at += sector.len();
                }
            }
            cached.clone_from(durable);
        }
    }

    /// Flips a bit of a file of the log, or loses that file. It gives the file's path.
    pub(crate) fn rot(&mut self, loses: bool, luck: &mut SmallRng) -> Option<String> {
        let files = Vec::from_iter(
            self.names
                .iter()
                .filter(|(path, it)| folder_of(path) == "group-0" && !it.lock().cached.is_empty()),
        );
        // The newest matter most.
        let newest = files
            .iter()
            .rfind(|(path, _)| path.ends_with(".log"))
            .filter(|_| luck.random_bool(0.25));
        let (path, inode) = newest
            .or(files.get(luck.random_range(..files.len().max(1))))
            .map(|(path, it)| (path.to_string(), Arc::clone(it)))?;
        if loses {
            self.renamings.iter_mut().for_each(|steps| steps.retain(|(it, _)| *it != path));
            _ = (self.names.remove(&path), self.durable_names.remove(&path));
        } else {
            let Inode { cached, durable, .. } = &mut *inode.lock();
            let (at, bit) = (luck.random_range(..cached.len()), 1 << luck.random_range(0..8));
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

    fn rename(&mut self, steps: Vec<NameChange>) {
        rename(&mut self.names, &steps);
        self.renamings.push(steps);
    }
}

impl SimulatedDisk {
    pub(crate) fn for_process(&self, alive: Arc<AtomicBool>) -> Self {
        SimulatedDisk { platter: self.platter.clone(), alive }
    }

    pub(crate) fn platter(&self) -> MutexGuard<'_, DiskContents> {
        self.platter.lock()
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, DiskContents>> {
        let mut platter = self.platter.lock();
        if self.alive.load(Relaxed)
            && let Some(left) = platter.fuse
        {
            platter.fuse = left.checked_sub(1);
            self.alive.store(left > 0, Relaxed);
        }
        if self.alive.load(Relaxed) {
            Ok(platter)
        } else {
            Err(io::Error::other("the process is dead"))
        }
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(SimulatedFile(self.clone(), self.platter().find(path)?)))
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        if let Ok(old) = self.open(path) {
            return old.set_len(0).map(|()| old);
        }
        self.changing()?.rename(vec![(path.into(), Some(Arc::default()))]);
        self.open(path)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut platter = self.changing()?;
        platter
            .find(from)
            .map(|inode| platter.rename(vec![(from.into(), None), (to.into(), Some(inode))]))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut platter = self.changing()?;
        platter.find(path).map(|_| platter.rename(vec![(path.into(), None)]))
    }

    fn make_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        Ok(self
            .platter()
            .names
            .keys()
            .filter(|it| folder_of(it) == folder)
            .filter_map(|it| it.rsplit('/').next())
            .map(String::from)
            .collect())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let DiskContents { renamings, durable_names, .. } = &mut *self.changing()?;
        // A step cannot be durable without those that came before it on the same names.
        let (mut paths, mut synced) = (Vec::new(), Vec::new());
        for at in (0..renamings.len()).rev() {
            if renamings[at]
                .iter()
                .any(|(path, _)| folder_of(path) == folder || paths.contains(path))
            {
                paths.extend(renamings[at].iter().map(|(path, _)| path.clone()));
                synced.push(renamings.remove(at));
            }
        }
        synced.iter().rev().for_each(|steps| rename(durable_names, steps));
        Ok(())
    }

    fn lock(&self) -> io::Result<Option<Lock>> {
        Ok(Some(Box::new(())))
    }

    fn space(&self) -> Option<(u64, u64)> {
        Some((if self.platter().full == Some(true) { 0 } else { 1 << 39 }, 1 << 40))
    }

    fn describe(&self, path: &str) -> String {
        path.into()
    }
}

struct SimulatedFile(SimulatedDisk, Arc<Mutex<Inode>>);

impl SimulatedFile {
    fn change(&self, change: FileChange) -> io::Result<()> {
        let (is_full, mut inode) = (self.0.changing()?.full.is_some(), self.1.lock());
        let (change, result) = match change {
            // What fits into the last sector is written.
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

    /// After one that fails, as on Linux, the bytes can still be read and are never written out.
    fn sync(&self) -> io::Result<()> {
        let fails = std::mem::take(&mut self.0.changing()?.fails_next_sync);
        let Inode { durable, dirty, .. } = &mut *self.1.lock();
        if fails {
            dirty.retain(|it| matches!(it, FileChange::SetLen(_)));
            return Err(io::Error::other("an injected failure to sync"));
        }
        dirty.drain(..).for_each(|change| change.apply(durable));
        Ok(())
    }
}

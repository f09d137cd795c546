//! A [`Disk`] that holds its files in memory, for a node that runs without a data folder and for
//! tests. Syncs do nothing.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::{Disk, File, Lock};

/// The files are lost when this value is dropped.
#[derive(Default)]
pub(crate) struct MemoryDisk {
    /// Makes the disk report no free space while writes still succeed. That imitates a real disk
    /// whose free space has fallen below the safety margin.
    #[cfg(test)]
    pub(crate) is_full: Arc<std::sync::atomic::AtomicBool>,
    files: Mutex<BTreeMap<String, MemoryFile>>,
    /// Refers to the lock's guard, so the disk is locked for as long as that guard exists.
    lock: Mutex<Weak<()>>,
}

#[derive(Clone, Default)]
struct MemoryFile(Arc<RwLock<Vec<u8>>>);

fn not_found(path: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("there is no {path}"))
}

impl Disk for MemoryDisk {
    #[cfg(test)]
    fn space(&self) -> Option<(u64, u64)> {
        self.is_full.load(std::sync::atomic::Ordering::SeqCst).then_some((0, 1 << 40))
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.files.lock().get(path).ok_or_else(|| not_found(path))?.clone()))
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        let file = MemoryFile::default();
        self.files.lock().insert(path.into(), file.clone());
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.files.lock();
        let file = files.remove(from).ok_or_else(|| not_found(from))?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.files.lock().remove(path).map(drop).ok_or_else(|| not_found(path))
    }

    fn make_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let files = self.files.lock();
        let split = files.keys().map(|path| path.rsplit_once('/').unwrap_or(("", path)));
        Ok(split.filter(|(parent, _)| *parent == folder).map(|(_, name)| name.into()).collect())
    }

    fn sync_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self) -> io::Result<Option<Lock>> {
        let mut holder = self.lock.lock();
        if holder.strong_count() > 0 {
            return Ok(None);
        }
        let lock = Arc::new(());
        *holder = Arc::downgrade(&lock);
        Ok(Some(Box::new(lock)))
    }

    fn describe(&self, path: &str) -> String {
        format!("memory:{path}")
    }
}

impl File for MemoryFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.0.read().len() as u64)
    }

    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        let bytes = self.0.read();
        let found = bytes.get(position as usize..).and_then(|rest| rest.get(..out.len()));
        out.copy_from_slice(found.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, position: u64, new: &[u8]) -> io::Result<()> {
        let mut bytes = self.0.write();
        let end = position as usize + new.len();
        if bytes.len() < end {
            bytes.resize(end, 0);
        }
        bytes[position as usize..end].copy_from_slice(new);
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.write().resize(len as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

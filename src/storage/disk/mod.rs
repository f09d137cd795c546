//! Files, behind a trait, so that a node can live in memory and tests can cut the power.

mod memory;
mod real;
#[cfg(test)]
pub(crate) mod recorded;
#[cfg(test)]
pub(crate) mod simulated;

use std::io;

pub(crate) use memory::MemoryDisk;
pub(crate) use real::RealDisk;

/// A data folder. Paths are relative to it, and `""` is the folder itself.
///
/// Nothing is durable until it has been synced: a file's bytes by [`File::sync`], and its name by
/// [`sync_folder`](Self::sync_folder). Errors name the path.
pub(crate) trait Disk: Send + Sync + 'static {
    fn open(&self, path: &str) -> io::Result<Box<dyn File>>;
    /// An empty file, in place of any that has this name.
    fn create(&self, path: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, path: &str) -> io::Result<()>;
    /// Durable when it returns. It is no error that the folder is there.
    fn make_folder(&self, path: &str) -> io::Result<()>;
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    /// Keeps other nodes out until the result is dropped. `None` if one is in.
    fn lock(&self) -> io::Result<Option<Lock>>;
    /// The bytes that are free, and all of them. `None` if there is no end to them.
    fn space(&self) -> Option<(u64, u64)> {
        None
    }
    /// Keeps so many bytes from everyone, until a call with 0.
    fn reserve(&self, _bytes: u64) -> io::Result<()> {
        Ok(())
    }
    /// The path as an operator would look for it.
    fn describe(&self, path: &str) -> String;
}

pub(crate) type Lock = Box<dyn Send + Sync>;

pub(crate) trait File: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    /// Fills all of `out`, or fails.
    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()>;
    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    fn read_vec(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(position, &mut bytes)?;
        Ok(bytes)
    }
}

/// Whether a step may be tried again once there is room. That never holds for a sync.
pub(super) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

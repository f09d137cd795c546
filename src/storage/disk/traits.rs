//! The traits through which storage uses a disk, so that tests can replace the disk.

use std::io;

/// A data folder. Paths are relative to it, and `""` is the folder itself. Every call may block.
///
/// Nothing is durable until it has been synced: a file's bytes by [`File::sync`], and its creation,
/// renaming or removal by [`sync_folder`](Self::sync_folder). Errors name the path.
pub(crate) trait Disk: Send + Sync + 'static {
    /// Opens an existing file for reading and writing. Fails with `NotFound` if there is none.
    fn open(&self, path: &str) -> io::Result<Box<dyn File>>;
    /// Creates an empty file, replacing any file of the same name.
    fn create(&self, path: &str) -> io::Result<Box<dyn File>>;
    /// Atomically moves a file, replacing any file at `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, path: &str) -> io::Result<()>;
    /// Durably creates a folder and its parents. Succeeds if the folder already exists.
    fn make_folder(&self, path: &str) -> io::Result<()>;
    /// The names, without their paths, of the files directly in `folder`.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    /// Locks the data folder until the result is dropped. `None` if another node has the lock.
    fn lock(&self) -> io::Result<Option<Lock>>;
    /// The free and the total size of the disk, in bytes. `None` if it is unlimited or unknown.
    fn space(&self) -> Option<(u64, u64)> {
        None
    }
    /// Allocates this much disk space so that nothing else can use it. A call with 0 releases it.
    fn reserve(&self, _bytes: u64) -> io::Result<()> {
        Ok(())
    }
    /// The form of `path` to show to an operator in a message.
    fn describe(&self, path: &str) -> String;
}

/// A guard that releases the data folder's lock when it is dropped.
pub(crate) type Lock = Box<dyn Send + Sync>;

/// An open file, which is read and written at explicit byte positions.
pub(crate) trait File: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    /// Fills all of `out`, or fails.
    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()>;
    /// Writes all of `bytes`, extending the file if needed. A failure may leave part of them
    /// written.
    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Makes the file's contents durable. After a failure, the contents on disk are unknown.
    fn sync(&self) -> io::Result<()>;

    fn read_vec(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(position, &mut bytes)?;
        Ok(bytes)
    }
}

/// Whether `error` means a lack of disk space, so that the operation may be retried later. This is
/// never true for a failed sync, which every `Disk` reports as `ErrorKind::Other`.
pub(crate) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

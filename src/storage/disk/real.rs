//! The [`Disk`] that a node normally uses: a folder in the operating system's file system.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Disk, File, Lock};

/// The path of the data folder. Files and folders are created with access for their owner only.
pub(crate) struct RealDisk(pub(crate) PathBuf);

struct RealFile {
    file: fs::File,
    path: PathBuf,
}

/// Adds the action and the path to an error's message, and preserves its kind.
fn with_context<T>(action: &str, path: &Path, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|it| {
        io::Error::new(it.kind(), format!("cannot {action} {}: {it}", path.display()))
    })
}

impl RealDisk {
    fn path(&self, path: &str) -> PathBuf {
        if path.is_empty() { self.0.clone() } else { self.0.join(path) }
    }

    fn file(&self, path: &str, options: &mut OpenOptions) -> io::Result<RealFile> {
        let path = self.path(path);
        let file =
            with_context("open", &path, options.read(true).write(true).mode(0o600).open(&path))?;
        Ok(RealFile { file, path })
    }
}

/// Syncs a folder's list of names. The error's kind is erased, so that no caller mistakes a failed
/// sync for a lack of space and retries it.
fn sync_folder_at(folder: &Path) -> io::Result<()> {
    with_context("sync", folder, fs::File::open(folder).and_then(|it| it.sync_all()))
        .map_err(io::Error::other)
}

#[cfg(target_os = "linux")]
fn allocate(file: &fs::File, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes)?)
}

/// Other systems cannot allocate past the end of a file, so a node has no reserve there.
#[cfg(not(target_os = "linux"))]
fn allocate(_: &fs::File, _: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Disk for RealDisk {
    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.file(path, &mut OpenOptions::new())?))
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.file(path, OpenOptions::new().create(true).truncate(true))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        with_context("rename", &self.path(from), fs::rename(self.path(from), self.path(to)))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        with_context("remove", &self.path(path), fs::remove_file(self.path(path)))
    }

    fn make_folder(&self, path: &str) -> io::Result<()> {
        let path = with_context("find", &self.0, std::path::absolute(self.path(path)))?;
        let missing = path.ancestors().take_while(|folder| !folder.is_dir()).count();
        with_context("make", &path, DirBuilder::new().recursive(true).mode(0o700).create(&path))?;
        // Sync the parent of each folder that was just created.
        path.ancestors().skip(1).take(missing).try_for_each(sync_folder_at)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let folder = self.path(folder);
        let name =
            |it: io::Result<fs::DirEntry>| Ok(it?.file_name().to_string_lossy().into_owned());
        with_context("list", &folder, fs::read_dir(&folder).and_then(|all| all.map(name).collect()))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        sync_folder_at(&self.path(folder))
    }

    fn lock(&self) -> io::Result<Option<Lock>> {
        let RealFile { file, path } = self.file("lock", OpenOptions::new().create(true))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(FolderLock(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => with_context("lock", &path, Err(error)),
        }
    }

    fn space(&self) -> Option<(u64, u64)> {
        let it = rustix::fs::statvfs(&self.0).ok()?;
        Some((it.f_bavail * it.f_frsize, it.f_blocks * it.f_frsize))
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let RealFile { file, path } = self.file("lock", &mut OpenOptions::new())?;
        // The reserve is allocated to the lock file, past its end. It therefore needs no file of
        // its own, and does not show in a file's size.
        let result = if bytes == 0 { file.set_len(0) } else { allocate(&file, bytes) };
        with_context("reserve disk space in", &path, result)
    }

    fn describe(&self, path: &str) -> String {
        self.path(path).display().to_string()
    }
}

struct FolderLock(fs::File);

impl Drop for FolderLock {
    // Closing the file would not always release the lock: a child process that the embedding
    // program has just forked shares the open file until it calls exec.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl File for RealFile {
    fn len(&self) -> io::Result<u64> {
        Ok(with_context("measure", &self.path, self.file.metadata())?.len())
    }

    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        with_context("read", &self.path, self.file.read_exact_at(out, position))
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        with_context("write", &self.path, self.file.write_all_at(bytes, position))
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        with_context("resize", &self.path, self.file.set_len(len))
    }

    fn sync(&self) -> io::Result<()> {
        // Erase the error's kind: a failed sync must not be retried, even if the disk was full.
        with_context("sync", &self.path, self.file.sync_data()).map_err(io::Error::other)
    }
}

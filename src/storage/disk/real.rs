use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Disk, File, Lock};

/// A folder of the operating system's. Only its owner may read what is made in it.
pub(crate) struct RealDisk(pub(crate) PathBuf);

struct RealFile {
    file: fs::File,
    path: PathBuf,
}

fn named<T>(action: &str, path: &Path, result: io::Result<T>) -> io::Result<T> {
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
        let file = named("open", &path, options.read(true).write(true).mode(0o600).open(&path))?;
        Ok(RealFile { file, path })
    }
}

fn sync_names(folder: &Path) -> io::Result<()> {
    named("sync", folder, fs::File::open(folder).and_then(|it| it.sync_all()))
        .map_err(io::Error::other)
}

impl Disk for RealDisk {
    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.file(path, &mut OpenOptions::new())?))
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.file(path, OpenOptions::new().create(true).truncate(true))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        named("rename", &self.path(from), fs::rename(self.path(from), self.path(to)))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        named("remove", &self.path(path), fs::remove_file(self.path(path)))
    }

    fn make_folder(&self, path: &str) -> io::Result<()> {
        let path = named("find", &self.0, std::path::absolute(self.path(path)))?;
        let missing = path.ancestors().take_while(|folder| !folder.is_dir()).count();
        named("make", &path, DirBuilder::new().recursive(true).mode(0o700).create(&path))?;
        path.ancestors().skip(1).take(missing).try_for_each(sync_names)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let folder = self.path(folder);
        let name =
            |it: io::Result<fs::DirEntry>| Ok(it?.file_name().to_string_lossy().into_owned());
        named("list", &folder, fs::read_dir(&folder).and_then(|all| all.map(name).collect()))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        sync_names(&self.path(folder))
    }

    fn lock(&self) -> io::Result<Option<Lock>> {
        let RealFile { file, path } = self.file("lock", OpenOptions::new().create(true))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(FolderLock(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => named("lock", &path, Err(error)),
        }
    }

    fn space(&self) -> Option<(u64, u64)> {
        let it = rustix::fs::statvfs(&self.0).ok()?;
        Some((it.f_bavail * it.f_frsize, it.f_blocks * it.f_frsize))
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let RealFile { file, path } = self.file("lock", &mut OpenOptions::new())?;
        // The lock's blocks, so that it takes no name and shows no size.
        let done = if bytes == 0 {
            file.set_len(0)
        } else {
            rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes)
                .map_err(Into::into)
        };
        named("keep room in", &path, done)
    }

    fn describe(&self, path: &str) -> String {
        self.path(path).display().to_string()
    }
}

struct FolderLock(fs::File);

impl Drop for FolderLock {
    // Closing is not enough while a child that the host is just starting has the file open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl File for RealFile {
    fn len(&self) -> io::Result<u64> {
        Ok(named("measure", &self.path, self.file.metadata())?.len())
    }

    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        named("read", &self.path, self.file.read_exact_at(out, position))
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        named("write", &self.path, self.file.write_all_at(bytes, position))
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        named("resize", &self.path, self.file.set_len(len))
    }

    fn sync(&self) -> io::Result<()> {
        named("sync", &self.path, self.file.sync_data()).map_err(io::Error::other)
    }
}

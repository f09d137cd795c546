//! Detects changes to one file, for [`Scope::watch`](crate::Scope::watch).
//!
//! It watches the file's folder, because a watch on the file itself would end when a rename
//! replaces its inode. Kubernetes updates a mounted file by retargeting a symlink beside it, so no
//! event names the file. Any event in the folder therefore causes the file's metadata to be checked
//! again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// The wait after a file system event, so that a save in several steps counts as one change.
const DEBOUNCE: Duration = Duration::from_millis(50);

pub(crate) struct FileWatch {
    path: PathBuf,
    watcher: RecommendedWatcher,
    signals: Arc<Signals>,
    /// The file as of the last check. `None` if it was missing or its metadata was unreadable.
    last: Option<Fingerprint>,
}

/// What the watcher's callback, on its own thread, reports to [`FileWatch::changed`].
#[derive(Default)]
struct Signals {
    /// Notified of every event in a watched folder, except mere accesses.
    folder_changed: Notify,
    /// An event named the file, or the watcher reported an error. This counts as a change even if
    /// the metadata is the same, since timestamps may be too coarse to show a quick second write.
    file_named: AtomicBool,
}

/// The metadata that is compared to detect a change. `real_path` has all symlinks resolved.
#[derive(PartialEq)]
struct Fingerprint {
    real_path: PathBuf,
    len: u64,
    modified: SystemTime,
}

impl FileWatch {
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::Error::other(format!("{} is not a file", path.display())));
        };
        let signals = Arc::new(Signals::default());
        let callback_signals = signals.clone();
        let name = name.to_owned();
        let on_event = move |event: notify::Result<notify::Event>| {
            match event {
                Ok(event) if event.kind.is_access() => return,
                Ok(event) if !event.paths.iter().any(|it| it.file_name() == Some(&name)) => {}
                _ => callback_signals.file_named.store(true, SeqCst),
            }
            callback_signals.folder_changed.notify_one();
        };
        let mut watcher = notify::recommended_watcher(on_event).map_err(io::Error::other)?;
        watcher.watch(folder, RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        let mut watch = FileWatch { path, watcher, signals, last: None };
        watch.refresh_fingerprint();
        Ok(watch)
    }

    /// Waits for the next change to the file.
    pub(crate) async fn changed(&mut self) {
        loop {
            self.signals.folder_changed.notified().await;
            tokio::time::sleep(DEBOUNCE).await;
            let file_named = self.signals.file_named.swap(false, SeqCst);
            if self.refresh_fingerprint() || file_named {
                return;
            }
        }
    }

    /// Reads the file's metadata again, and returns whether it differs from the last check.
    fn refresh_fingerprint(&mut self) -> bool {
        let fingerprint = read_fingerprint(&self.path).ok();
        if fingerprint == self.last {
            return false;
        }
        if let Some(folder) =
            fingerprint.as_ref().and_then(|fingerprint| fingerprint.real_path.parent())
        {
            // If the path is a symlink into another folder, writes cause events only there, so
            // watch that folder too. If it is already gone, the link has been retargeted again,
            // which causes an event in the original folder.
            let _ = self.watcher.watch(folder, RecursiveMode::NonRecursive);
        }
        self.last = fingerprint;
        true
    }
}

fn read_fingerprint(path: &Path) -> io::Result<Fingerprint> {
    let metadata = path.metadata()?;
    Ok(Fingerprint {
        real_path: path.canonicalize()?,
        len: metadata.len(),
        modified: metadata.modified()?,
    })
}

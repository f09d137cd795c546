//! Noticing that a file has changed.
//!
//! A watch on the file itself would end with its inode, so its folder is watched. Kubernetes
//! touches neither the file's name nor the file: it turns a link beside it. So whatever happens in
//! the folder, the file is looked at again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// Lets a save in several steps finish, so that it is one change.
const SETTLE: Duration = Duration::from_millis(50);

pub(crate) struct FileWatch {
    path: PathBuf,
    watcher: RecommendedWatcher,
    signs: Arc<Signs>,
    last: Option<Look>,
}

#[derive(Default)]
struct Signs {
    stirred: Notify,
    /// An event named the file. Its times alone may be too coarse to show a quick second write.
    named: AtomicBool,
}

#[derive(PartialEq)]
struct Look {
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
        let signs = Arc::new(Signs::default());
        let (told, name) = (signs.clone(), name.to_owned());
        let on_event = move |event: notify::Result<notify::Event>| {
            match event {
                Ok(event) if event.kind.is_access() => return,
                Ok(event) if !event.paths.iter().any(|it| it.file_name() == Some(&name)) => {}
                _ => told.named.store(true, SeqCst),
            }
            told.stirred.notify_one();
        };
        let mut watcher = notify::recommended_watcher(on_event).map_err(io::Error::other)?;
        watcher.watch(folder, RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        let mut watch = FileWatch { path, watcher, signs, last: None };
        watch.look_again();
        Ok(watch)
    }

    pub(crate) async fn changed(&mut self) {
        loop {
            self.signs.stirred.notified().await;
            tokio::time::sleep(SETTLE).await;
            let named = self.signs.named.swap(false, SeqCst);
            if self.look_again() || named {
                return;
            }
        }
    }

    /// Whether the file looks different from the last time.
    fn look_again(&mut self) -> bool {
        let look = look_at(&self.path).ok();
        if look == self.last {
            return false;
        }
        if let Some(folder) = look.as_ref().and_then(|look| look.real_path.parent()) {
            // Where a link leads elsewhere, writes show only there. If that folder is gone already,
            // the link has been turned again, which shows in ours.
            let _ = self.watcher.watch(folder, RecursiveMode::NonRecursive);
        }
        self.last = look;
        true
    }
}

fn look_at(path: &Path) -> io::Result<Look> {
    let metadata = path.metadata()?;
    Ok(Look {
        real_path: path.canonicalize()?,
        len: metadata.len(),
        modified: metadata.modified()?,
    })
}

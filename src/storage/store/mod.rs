//! The shared handle to the log and to the catalog that applying it has made.

mod apply;
mod history;
mod log;
mod read;
mod rows;

use std::collections::HashMap;
use std::sync::Arc;

use nightdesk_actors::{Address, Workers};
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Semaphore, watch};

pub(crate) use self::read::Wanted;
use super::Storage;
use super::archive::Checkpoints;
use super::directory::Directory;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::keys::KeyTable;
use super::tail::Tail;
use crate::catalog::{Catalog, Notice};
use crate::model::{LogIndex, NodeId, Timestamp, TopicId, limits};

#[derive(Clone)]
pub(crate) struct Store(Arc<Shared>);

struct Shared {
    node: NodeId,
    actor: Address<Storage>,
    applied: RwLock<Applied>,
    tail: Mutex<Tail>,
    checkpoints: watch::Sender<Checkpoints>,
    tip: watch::Sender<LogIndex>,
    /// Applying waits for it, so that unindexed chunks cannot pile up in memory.
    room_to_seal: Arc<Semaphore>,
    readers: Workers<Folder>,
    keys: Workers<Arc<dyn KeyTable>>,
    /// For topics that a reader waits on.
    growth: Mutex<HashMap<TopicId, watch::Sender<()>>>,
    followers: Mutex<Vec<Box<dyn Follower>>>,
}

/// Under one lock, so that a reader finds every event that the catalog counts.
struct Applied {
    catalog: Catalog,
    directory: Directory,
}

/// Is told of each change once it can be read, in order. It must only enqueue.
pub(crate) trait Follower: Send + 'static {
    fn notice(&self, notice: Notice);
}

/// How full the log is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Fill {
    /// These four are of the open chunk.
    pub(crate) bytes: u64,
    pub(crate) entries: u64,
    pub(crate) events: u64,
    pub(crate) oldest: Option<Timestamp>,
    /// A seal would let the room of expired events be given back.
    pub(crate) spent: bool,
}

impl Store {
    pub(super) fn new(
        node: NodeId,
        actor: Address<Storage>,
        (catalog, directory, tail, checkpoints): (Catalog, Directory, Tail, Checkpoints),
        readers: Workers<Folder>,
        keys: Workers<Arc<dyn KeyTable>>,
    ) -> Self {
        Store(Arc::new(Shared {
            node,
            actor,
            tip: watch::Sender::new(catalog.tip()),
            applied: RwLock::new(Applied { catalog, directory }),
            tail: Mutex::new(tail),
            checkpoints: watch::Sender::new(checkpoints),
            room_to_seal: Arc::new(Semaphore::new(limits::UNINDEXED_CHUNKS)),
            readers,
            keys,
            growth: Mutex::default(),
            followers: Mutex::default(),
        }))
    }

    pub(crate) fn node(&self) -> NodeId {
        self.0.node
    }

    /// Applying waits while this is held.
    pub(crate) fn catalog(&self) -> MappedRwLockReadGuard<'_, Catalog> {
        RwLockReadGuard::map(self.0.applied.read(), |applied| &applied.catalog)
    }

    pub(crate) fn follow(&self, follower: impl Follower) {
        self.0.followers.lock().push(Box::new(follower));
    }

    /// The last entry that has been applied.
    pub(crate) fn tip(&self) -> watch::Receiver<LogIndex> {
        self.0.tip.subscribe()
    }

    pub(crate) fn checkpoints(&self) -> watch::Receiver<Checkpoints> {
        self.0.checkpoints.subscribe()
    }

    pub(crate) fn fill(&self) -> Fill {
        let Applied { catalog, directory } = &*self.0.applied.read();
        let open = catalog.open_chunk();
        let ends = open.topics.iter().map(|(topic, run)| (*topic, run.extent.next));
        let spent =
            open.events > 0 && catalog.has_dropped(ends) || directory.newest_is_spent(catalog);
        Fill {
            bytes: open.bytes,
            entries: open.entries,
            events: open.events,
            oldest: open.first_event,
            spent,
        }
    }

    /// The last applied entry, how many chunks there are, and the size of their frames.
    pub(crate) fn size(&self) -> (LogIndex, usize, u64) {
        let Applied { catalog, directory } = &*self.0.applied.read();
        let (sealed, bytes) = directory.size();
        (catalog.tip(), sealed + 1, bytes + catalog.open_chunk().bytes)
    }

    /// Says where it went.
    pub(crate) async fn save_admin_token(&self, token: String) -> Result<String> {
        self.on_disk(move |folder| {
            folder.replace(FileName::AdminToken, format!("{token}\n").as_bytes())?;
            Ok(folder.describe(FileName::AdminToken))
        })
        .await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.readers.call(|folder| job(folder)).await.unwrap_or(Err(StorageError::Stopped))
    }
}

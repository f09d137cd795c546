//! The shared handle to the log and to the catalog that applying it has made.

mod apply;
mod backup;
mod damage;
mod history;
mod log;
mod read;
mod rows;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use nightdesk_actors::{Address, Workers};
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Notify, Semaphore, watch};

use self::damage::Suspects;
pub(crate) use self::read::PageRequest;
use super::StorageSubsystem;
use super::archive::Checkpoints;
use super::directory::Directory;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::keys::KeyTable;
use super::recovery::RecoveredState;
use super::tail::Tail;
use crate::catalog::{Catalog, CatalogUpdate};
use crate::model::{LogIndex, NodeId, Timestamp, TopicId, limits};

#[derive(Clone)]
pub(crate) struct Store(Arc<StoreShared>);

struct StoreShared {
    node: NodeId,
    actor: Address<StorageSubsystem>,
    applied: RwLock<AppliedState>,
    tail: Mutex<Tail>,
    checkpoints: watch::Sender<Checkpoints>,
    tip: watch::Sender<LogIndex>,
    /// Applying waits for it, so that unindexed chunks cannot pile up in memory.
    room_to_seal: Arc<Semaphore>,
    readers: Workers<Folder>,
    porters: Workers<Folder>,
    damage: watch::Sender<Suspects>,
    /// Backups that are under way.
    pins: AtomicUsize,
    /// For events, in bytes: as of the last look, less those that have been let in since.
    room: AtomicU64,
    /// That look found none.
    is_full: AtomicBool,
    /// Rung when the disk is found full, and when it lacks the space for a batch of events.
    out_of_space: Notify,
    keys: Workers<Arc<dyn KeyTable>>,
    /// For topics that a reader waits on.
    growth: Mutex<BTreeMap<TopicId, watch::Sender<()>>>,
    followers: Mutex<Vec<Box<dyn CatalogObserver>>>,
}

/// Under one lock, so that a reader finds every event that the catalog counts.
#[derive(Default)]
struct AppliedState {
    catalog: Catalog,
    directory: Directory,
    /// As of the last sweep.
    spent: bool,
}

/// Is told of each change once it can be read, in order. It must only enqueue.
pub(crate) trait CatalogObserver: Send + 'static {
    fn notice(&self, notice: CatalogUpdate);
}

/// How full the log is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LogFill {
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
        actor: Address<StorageSubsystem>,
        memory: RecoveredState,
        [readers, porters]: [Workers<Folder>; 2],
        keys: Workers<Arc<dyn KeyTable>>,
    ) -> Self {
        let (node, room_to_seal) =
            (memory.tail.ballot.node, Arc::new(Semaphore::new(limits::UNINDEXED_CHUNKS)));
        let (applied, tail, checkpoints, tip, damage, pins, growth, followers) = Default::default();
        let store = Store(Arc::new(StoreShared {
            node,
            actor,
            applied,
            tail,
            checkpoints,
            tip,
            room_to_seal,
            readers,
            porters,
            damage,
            pins,
            room: u64::MAX.into(),
            is_full: false.into(),
            out_of_space: Notify::new(),
            keys,
            growth,
            followers,
        }));
        store.installed(memory);
        store
    }

    pub(crate) fn node(&self) -> NodeId {
        self.0.node
    }

    /// Applying waits while this is held.
    pub(crate) fn catalog(&self) -> MappedRwLockReadGuard<'_, Catalog> {
        RwLockReadGuard::map(self.0.applied.read(), |applied| &applied.catalog)
    }

    pub(crate) fn follow(&self, follower: impl CatalogObserver) {
        self.0.followers.lock().push(Box::new(follower));
    }

    /// The last entry that has been applied.
    pub(crate) fn tip(&self) -> watch::Receiver<LogIndex> {
        self.0.tip.subscribe()
    }

    pub(crate) fn checkpoints(&self) -> watch::Receiver<Checkpoints> {
        self.0.checkpoints.subscribe()
    }

    pub(crate) fn fill(&self) -> LogFill {
        let applied = self.0.applied.read();
        let (open, spent) = (applied.catalog.open_chunk(), applied.spent);
        LogFill {
            bytes: open.bytes,
            entries: open.entries,
            events: open.events,
            oldest: open.first_event,
            spent,
        }
    }

    /// The last applied entry, how many chunks there are, and the size of their frames.
    pub(crate) fn size(&self) -> (LogIndex, usize, u64) {
        let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
        let (sealed, bytes) = directory.size();
        (catalog.tip(), sealed + 1, bytes + catalog.open_chunk().bytes)
    }

    /// The bytes that are free on its disk, and all of them.
    pub(crate) async fn space(&self) -> Option<(u64, u64)> {
        self.on_disk(|folder| Ok(folder.space())).await.ok()?
    }

    /// Whether so many bytes of events may come, which then count as having come.
    pub(crate) fn take_room(&self, bytes: u64) -> bool {
        let taken = self.0.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes));
        taken.inspect_err(|_| self.0.out_of_space.notify_one()).is_ok()
    }

    /// Returns once the disk has been found full, or too full for a batch, since the last call.
    pub(crate) async fn out_of_space(&self) {
        self.0.out_of_space.notified().await;
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.is_full.load(Relaxed)
    }

    pub(super) fn set_room(&self, bytes: u64) {
        self.0.room.store(bytes, Relaxed);
        if bytes == 0 {
            self.0.out_of_space.notify_one();
        }
        match (self.0.is_full.swap(bytes == 0, Relaxed), bytes) {
            (false, 0) => tracing::error!(
                "the disk is full, so this node cannot lead; make room, or shorten a retention"
            ),
            (true, 1..) => tracing::warn!("the disk has room again"),
            _ => {}
        }
    }

    /// Says where it went.
    pub(crate) async fn save_admin_token(&self, token: String) -> Result<String> {
        self.on_disk(move |folder| {
            folder.replace(FileName::AdminToken, format!("{token}\n").as_bytes())?;
            Ok(folder.describe(FileName::AdminToken))
        })
        .await
    }

    /// The certificate of the authority that clients must trust. It says where it went.
    pub(crate) async fn save_authority(&self, pem: String) -> Result<String> {
        self.on_disk(move |folder| {
            folder.replace(FileName::Authority, pem.as_bytes())?;
            Ok(folder.describe(FileName::Authority))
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

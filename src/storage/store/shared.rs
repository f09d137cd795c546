//! The memory and the worker threads that all parts of the store share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use nightdesk_actors::{Address, Reply, Workers};
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Notify, Semaphore, watch};

use crate::catalog::{Catalog, CatalogUpdate};
use crate::model::{LogIndex, NodeId, TopicId};
use crate::storage::archive::Checkpoints;
use crate::storage::directory::Directory;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::Folder;
use crate::storage::keys::KeyTable;
use crate::storage::tail::Tail;
use crate::storage::{
    LogWrite, Maintenance, StorageMessage, StorageSubsystem, WriteCallback, WriteJob,
};

pub(super) struct StoreShared {
    pub(super) node: NodeId,
    pub(super) actor: Address<StorageSubsystem>,
    pub(super) applied: RwLock<AppliedState>,
    pub(super) tail: Mutex<Tail>,
    pub(super) checkpoints: watch::Sender<Checkpoints>,
    pub(super) tip: watch::Sender<LogIndex>,
    /// Applying waits for it, so that unindexed chunks cannot pile up in memory.
    pub(super) room_to_seal: Arc<Semaphore>,
    pub(super) readers: Workers<Folder>,
    pub(super) porters: Workers<Folder>,
    pub(super) damage: watch::Sender<Suspects>,
    /// Backups that are under way.
    pub(super) pins: AtomicUsize,
    /// For events, in bytes: as of the last look, less those that have been let in since.
    pub(super) room: AtomicU64,
    /// That look found none.
    pub(super) is_full: watch::Sender<bool>,
    /// Rung when the disk is found full, and when it lacks the space for a batch of events.
    pub(super) out_of_space: Notify,
    pub(super) keys: Workers<Arc<dyn KeyTable>>,
    /// For topics that a reader waits on.
    pub(super) growth: Mutex<BTreeMap<TopicId, watch::Sender<()>>>,
    pub(super) followers: Mutex<Vec<Box<dyn CatalogObserver>>>,
}

/// Under one lock, so that a reader finds every event that the catalog counts.
#[derive(Default)]
pub(super) struct AppliedState {
    pub(super) catalog: Catalog,
    pub(super) directory: Directory,
    /// As of the last sweep.
    pub(super) spent: bool,
}

/// Is told of each change once it can be read, in order. It must only enqueue.
pub(crate) trait CatalogObserver: Send + 'static {
    fn notice(&self, notice: CatalogUpdate);
}

/// By chunk. `None` stands for events that no chunk has.
pub(crate) type Suspects = BTreeMap<Option<LogIndex>, Suspect>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Suspect {
    pub(crate) problem: String,
    /// Mending has been tried, so no read waits for it.
    pub(crate) stubborn: bool,
}

impl StoreShared {
    pub(super) fn catalog(&self) -> MappedRwLockReadGuard<'_, Catalog> {
        RwLockReadGuard::map(self.applied.read(), |applied| &applied.catalog)
    }

    pub(super) async fn on_disk<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.call(|folder| job(folder)).await.unwrap_or(Err(StorageError::Stopped))
    }

    /// On threads of their own, so that reads of events do not wait behind whole chunks.
    pub(super) async fn in_bulk<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.porters.call(|folder| job(folder)).await.unwrap_or(Err(StorageError::Stopped))
    }

    pub(super) async fn request(
        &self,
        request: impl FnOnce(WriteCallback) -> StorageMessage,
    ) -> Result<()> {
        let (reply, done) = Reply::channel();
        self.actor.tell(request(WriteCallback::new(|done| reply.send(done))));
        done.await.filter(|done| *done).map(drop).ok_or(StorageError::Stopped)
    }

    pub(super) async fn write(&self, write: LogWrite) -> Result<()> {
        self.request(|done| StorageMessage::Write(WriteJob { write, done })).await
    }

    /// The last entry that neither consensus nor a replay can ask for.
    pub(super) fn unneeded(&self) -> Option<LogIndex> {
        let older = self.checkpoints.borrow().older.as_ref().map(|it| it.seal.index);
        older.min(self.tail.lock().purged().map(|it| it.index))
    }

    pub(super) fn sweep(&self) {
        let replay = self.checkpoints.borrow().older.as_ref().map(|it| it.time);
        let limits = self.unneeded().zip(replay);
        let AppliedState { catalog, directory, spent } = &mut *self.applied.write();
        *spent = directory.seal_would_free_space(catalog);
        if let Some((unneeded, replay)) = limits.filter(|_| self.pins.load(SeqCst) == 0) {
            for waste in directory.sweep(catalog, unneeded, replay) {
                self.actor.tell(StorageMessage::Chore(Maintenance::Free(waste)));
            }
        }
    }
}

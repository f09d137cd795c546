//! The in-memory state and the worker threads that all of the store's handles share. It also has
//! the helpers with which a handle runs disk I/O, sends a write to the storage actor, and frees the
//! disk space of expired events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use nightdesk_actors::{Address, Reply, Workers};
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Notify, Semaphore, watch};

use crate::catalog::{Catalog, CatalogUpdate};
use crate::model::{LogIndex, NodeId, TopicId};
use crate::storage::checkpoint::Checkpoints;
use crate::storage::directory::Directory;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::Folder;
use crate::storage::keys::KeyTable;
use crate::storage::tables::{BlockListCache, Manifest};
use crate::storage::tail::Tail;
use crate::storage::{
    LogWrite, Maintenance, StorageMessage, StorageSubsystem, WriteCallback, WriteJob,
};

pub(super) struct StoreShared {
    pub(super) node: NodeId,
    /// The storage actor, which performs all writes to the log.
    pub(super) actor: Address<StorageSubsystem>,
    pub(super) applied: RwLock<AppliedState>,
    /// The entries that Raft has not purged, and a copy of the stored vote.
    pub(super) tail: Mutex<Tail>,
    pub(super) checkpoints: watch::Sender<Checkpoints>,
    /// The index of the last applied entry.
    pub(super) applied_index: watch::Sender<LogIndex>,
    /// Applying a seal takes a permit, which is released when the chunk has been indexed. This
    /// limits the unindexed chunks in memory.
    pub(super) unindexed_chunk_permits: Arc<Semaphore>,
    /// Threads for small I/O, such as reading events and entries.
    pub(super) readers: Workers<Folder>,
    pub(super) block_lists: BlockListCache,
    /// Threads for I/O on whole chunks.
    pub(super) bulk_workers: Workers<Folder>,
    pub(super) damage: watch::Sender<Suspects>,
    /// The number of running backups. While it is above 0, no chunk is removed or compacted.
    pub(super) running_backups: AtomicUsize,
    /// Held during a purge, so that two do not rewrite the same chunks.
    pub(super) purging: tokio::sync::Mutex<()>,
    /// See `PurgeStatus::downloads`.
    pub(super) downloads: AtomicU64,
    /// The disk space left for events, in bytes: the last measurement, less the events that have
    /// been accepted since.
    pub(super) bytes_for_events: AtomicU64,
    /// Whether the last measurement found no space for events.
    pub(super) is_full: watch::Sender<bool>,
    /// Notified when the disk is found full, and when it lacks the space for a batch of events.
    pub(super) out_of_space: Notify,
    /// The thread that looks up the dedupe keys of indexed chunks.
    pub(super) keys: Workers<Arc<dyn KeyTable>>,
    /// A channel for each topic whose next event a reader is waiting for. Removing the sender wakes
    /// the readers.
    pub(super) topic_waiters: Mutex<BTreeMap<TopicId, watch::Sender<()>>>,
    pub(super) observers: Mutex<Vec<Box<dyn CatalogObserver>>>,
}

/// The catalog (the state that results from applying the log) and the list of sealed chunks. They
/// share one lock, so that a reader can locate every event that the catalog counts.
#[derive(Default)]
pub(super) struct AppliedState {
    pub(super) catalog: Catalog,
    pub(super) directory: Directory,
    /// The tables as of the last indexed chunk. Later changes are in the unindexed chunks and the open one.
    pub(super) tables: Arc<Manifest>,
    /// Whether a seal would let the disk space of expired events be freed. `reclaim_space` sets it.
    pub(super) seal_would_free_space: bool,
}

/// Receives each change to the catalog, in order, once readers can see it. The call is made while
/// an entry is being applied, so it must only queue work.
pub(crate) trait CatalogObserver: Send + 'static {
    fn catalog_updated(&self, update: CatalogUpdate);
}

/// Suspected damage, by the first log index of the chunk or the number of the table file.
/// The key `None` stands for events or
/// dedupe keys that the catalog counts but that are in no chunk.
pub(crate) type Suspects = BTreeMap<Option<LogIndex>, Suspect>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Suspect {
    /// A description for the operator.
    pub(crate) problem: String,
    /// A repair has been tried and has failed, so reads no longer wait for one.
    pub(crate) repair_failed: bool,
    /// The cluster had a leader during that repair, so waiting for peers will not help.
    pub(crate) has_no_source: bool,
}

impl StoreShared {
    pub(super) fn catalog(&self) -> MappedRwLockReadGuard<'_, Catalog> {
        RwLockReadGuard::map(self.applied.read(), |applied| &applied.catalog)
    }

    /// Runs `job` on a reader thread.
    pub(super) async fn run_on_reader<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.call(|folder| job(folder)).await.unwrap_or(Err(StorageError::Stopped))
    }

    /// Runs `job` on a bulk thread, so that reads of events do not wait behind I/O on whole chunks.
    pub(super) async fn run_on_bulk_worker<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.bulk_workers.call(|folder| job(folder)).await.unwrap_or(Err(StorageError::Stopped))
    }

    /// Sends the storage actor the message that `make_message` builds, and waits for its callback.
    /// Any failure is reported as `Stopped`.
    pub(super) async fn request(
        &self,
        make_message: impl FnOnce(WriteCallback) -> StorageMessage,
    ) -> Result<()> {
        let (reply, done) = Reply::channel();
        self.actor.tell(make_message(WriteCallback::new(|done| reply.send(done))));
        done.await.filter(|done| *done).map(drop).ok_or(StorageError::Stopped)
    }

    /// Returns once `write` is as durable as the sync policy requires.
    pub(super) async fn write(&self, write: LogWrite) -> Result<()> {
        self.request(|done| StorageMessage::Write(WriteJob { write, done })).await
    }

    /// The last entry that neither Raft nor a replay at startup can ask for: Raft has purged it,
    /// and the older checkpoint includes it. `None` if there is no such entry.
    pub(super) fn last_unneeded_entry(&self) -> Option<LogIndex> {
        let older = self.checkpoints.borrow().older.as_ref().map(|it| it.seal.index);
        older.min(self.tail.lock().purged().map(|it| it.index))
    }

    /// Queues the removal or compaction of chunks whose events have expired, unless a backup is
    /// running. It also updates `seal_would_free_space`.
    pub(super) fn reclaim_space(&self) {
        let replay_from = self.checkpoints.borrow().older.as_ref().map(|it| it.time);
        let bounds = self.last_unneeded_entry().zip(replay_from);
        let AppliedState { catalog, directory, seal_would_free_space: spent, .. } =
            &mut *self.applied.write();
        *spent = directory.seal_would_free_space(catalog);
        if let Some((last_unneeded, replay_from)) =
            bounds.filter(|_| self.running_backups.load(SeqCst) == 0)
        {
            for reclaim in directory.sweep(catalog, last_unneeded, replay_from) {
                self.actor.tell(StorageMessage::Maintain(Maintenance::Free(reclaim)));
            }
        }
    }
}

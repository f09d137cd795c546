//! The handles through which the rest of the node uses storage. Each has one job, and a caller
//! holds only those that it needs. All are cheap to clone, and share one `StoreShared`. Reads come
//! from memory or run on worker threads, while writes to the log go through the storage actor.

mod apply;
mod backup;
mod catalog_view;
mod damage;
mod history;
mod log;
mod metadata;
mod operator_files;
mod purge;
mod read;
mod rows;
mod shared;
mod space;
mod table_files;
mod tables;

use std::sync::Arc;

use nightdesk_actors::{Address, Workers};
use tokio::sync::Semaphore;

pub(crate) use self::apply::Applier;
pub(crate) use self::backup::Backups;
pub(crate) use self::catalog_view::{CatalogView, LogFill};
pub(crate) use self::damage::DamageTracker;
pub(crate) use self::history::ChunkStore;
pub(crate) use self::log::LogStore;
pub(crate) use self::metadata::NodeMetadata;
pub(crate) use self::operator_files::OperatorFiles;
pub(crate) use self::purge::{PurgeStatus, Purger};
pub(crate) use self::read::PageRequest;
pub(crate) use self::rows::EventStore;
pub(crate) use self::shared::CatalogObserver;
use self::shared::StoreShared;
pub(crate) use self::space::DiskSpace;
pub(crate) use self::tables::TableStore;
use super::StorageSubsystem;
use super::folder::Folder;
use super::keys::KeyTable;
use super::recovery::RecoveredState;
use crate::model::limits;

/// One of each handle. The code that starts a subsystem takes those that the subsystem needs.
#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) metadata: NodeMetadata,
    pub(crate) log: LogStore,
    pub(crate) applier: Applier,
    pub(crate) catalog: CatalogView,
    pub(crate) events: EventStore,
    pub(crate) tables: TableStore,
    pub(crate) chunks: ChunkStore,
    pub(crate) damage: DamageTracker,
    pub(crate) disk: DiskSpace,
    pub(crate) backups: Backups,
    pub(crate) purger: Purger,
    pub(crate) operator_files: OperatorFiles,
}

impl Store {
    /// `readers` serve small reads, `bulk_workers` do I/O on whole chunks, and `keys` looks up
    /// dedupe keys.
    pub(super) fn new(
        actor: Address<StorageSubsystem>,
        recovered: RecoveredState,
        [readers, bulk_workers]: [Workers<Folder>; 2],
        keys: Workers<Arc<dyn KeyTable>>,
    ) -> Self {
        let shared = Arc::new(StoreShared {
            node: recovered.tail.stored_vote.node,
            actor,
            applied: Default::default(),
            tail: Default::default(),
            checkpoints: Default::default(),
            applied_index: Default::default(),
            unindexed_chunk_permits: Arc::new(Semaphore::new(limits::UNINDEXED_CHUNKS)),
            readers,
            block_lists: Default::default(),
            bulk_workers,
            damage: Default::default(),
            running_backups: Default::default(),
            purging: Default::default(),
            downloads: Default::default(),
            bytes_for_events: u64::MAX.into(),
            is_full: Default::default(),
            out_of_space: Default::default(),
            keys,
            topic_waiters: Default::default(),
            observers: Default::default(),
        });
        let applier = Applier(shared.clone());
        applier.load_recovered_state(recovered);
        Store {
            metadata: NodeMetadata(shared.clone()),
            log: LogStore(shared.clone()),
            applier,
            catalog: CatalogView(shared.clone()),
            events: EventStore(shared.clone()),
            tables: TableStore(shared.clone()),
            chunks: ChunkStore(shared.clone()),
            damage: DamageTracker(shared.clone()),
            disk: DiskSpace(shared.clone()),
            backups: Backups(shared.clone()),
            purger: Purger(shared.clone()),
            operator_files: OperatorFiles(shared),
        }
    }
}

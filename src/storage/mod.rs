//! Storage: the Raft log and its files in one data folder. docs/storage.md describes the format.
//!
//! Start it first. The other subsystems take its [`Storage`] handle, and no other code touches the
//! data folder. [`topics`](crate::topics) has an example.
//!
//! In the source, `states` decides when to write and to sync, and `files` does that I/O on worker
//! threads. `writer` appends to the log, `archive` indexes sealed chunks, `tables` has the replicated tables, and `recovery` loads the
//! folder at a start. `store` has the handles through which the rest of the crate reads and writes.

mod api;
mod archive;
mod check;
mod checkpoint;
mod compaction;
mod config;
mod deferred;
mod directory;
mod disk;
mod error;
#[cfg(test)]
pub(crate) mod exploration;
mod files;
mod folder;
mod format;
mod history;
mod inspection;
mod keys;
#[cfg(any(test, feature = "testing"))]
pub(crate) mod parsers;
mod records;
mod recovery;
mod replay;
mod restoring;
mod segment;
mod start;
mod states;
mod store;
mod subsystem;
mod tables;
mod tail;
#[cfg(test)]
pub(crate) mod tests;
mod vote_files;
mod wide_chunk;
mod writer;

#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::api::{MockStorageConsumer, MockStorageHandle};
pub use self::api::{Storage, StorageConsumer, StorageHandle};
use self::archive::SealedChunk;
pub use self::check::Damage;
pub(crate) use self::check::check_folder;
pub(crate) use self::checkpoint::Checkpoint;
pub use self::config::StorageConfig;
use self::directory::Reclaim;
#[cfg(test)]
pub(crate) use self::disk::recorded::RecordedDisk;
#[cfg(test)]
pub(crate) use self::disk::simulated::SimulatedDisk;
pub(crate) use self::disk::{Disk, MemoryDisk, RealDisk};
pub(crate) use self::error::StorageError;
pub(crate) use self::format::table::FIRST_TABLE_FILE;
pub(crate) use self::history::{ChunkFile, ChunkRequirement, ChunkSummary};
#[cfg(test)]
pub(crate) use self::recovery::FORGETS_NEWEST_RUN;
pub(crate) use self::restoring::{finish_restore, restore, verify_backup};
pub use self::start::start;
pub(crate) use self::start::{exists, open};
pub(crate) use self::store::{
    Applier, Backups, CatalogObserver, CatalogView, ChunkStore, DamageTracker, DiskSpace,
    EventStore, LogFill, LogStore, NodeMetadata, OperatorFiles, PageRequest, PurgeStatus, Purger,
    Store, TableStore,
};
#[cfg(test)]
use self::subsystem::MockLogStorage;
pub use self::subsystem::SyncPolicy;
use self::subsystem::{
    Installation, LogStorage, LogWrite, Maintenance, Replacement, StorageMessage, StorageSubsystem,
    WriteCallback, WriteJob,
};

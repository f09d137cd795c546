//! Storage: the log and its files in one data folder. docs/storage.md describes the format.
//!
//! Start it first. The other subsystems take its [`Storage`] handle, and no other code touches the
//! data folder. [`topics`](crate::topics) has an example.

mod api;
mod archive;
mod check;
mod config;
mod deferred;
mod directory;
mod disk;
mod error;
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
mod tail;
#[cfg(test)]
pub(crate) mod tests;
mod vote_files;
mod writer;

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;

#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::api::{MockStorageConsumer, MockStorageHandle};
pub use self::api::{Storage, StorageConsumer, StorageHandle};
pub(crate) use self::archive::Checkpoint;
pub use self::check::Damage;
pub(crate) use self::check::audit;
pub use self::config::StorageConfig;
use self::directory::Reclaim;
#[cfg(test)]
pub(crate) use self::disk::recorded::RecordedDisk;
#[cfg(test)]
pub(crate) use self::disk::simulated::SimulatedDisk;
pub(crate) use self::disk::{Disk, MemoryDisk, RealDisk};
pub(crate) use self::error::StorageError;
use self::format::frame::FramePosition;
pub(crate) use self::history::{ChunkFile, ChunkRequirement, ChunkSummary};
pub(crate) use self::restoring::{restore, restored, verify_backup};
pub use self::start::start;
pub(crate) use self::start::{exists, open};
pub(crate) use self::store::{
    Applier, Backups, CatalogObserver, CatalogView, ChunkStore, DamageTracker, DiskSpace,
    EventStore, LogFill, LogStore, NodeMetadata, OperatorFiles, PageRequest, Store,
};
use crate::catalog::Chunk;
use crate::model::{Entry, LogId, LogIndex, NodeIdentity, Vote};

/// When what has been written is made durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "server", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SyncPolicy {
    /// Before an event is acknowledged.
    #[default]
    Always,
    /// Within 5 s. A power cut can lose that much.
    Periodic,
    /// When the operating system sees fit. A power cut can lose more.
    Os,
}

struct StorageSubsystem {
    log: Box<dyn LogStorage>,
    policy: SyncPolicy,
}

#[derive(Debug)]
enum StorageMessage {
    Write(WriteJob),
    /// A seal has been applied.
    Archive(SealedChunk),
    Chore(Maintenance),
    Install(Installation),
    Installed,
    Recovered,
    Unusable,
    Flushed,
    /// With the jobs, less what has been done of them.
    NoRoom(Vec<WriteJob>),
    Closed,
}

/// Where the log is kept. A call only enqueues; an I/O error but a lack of room ends the subsystem.
#[cfg_attr(test, mockall::automock)]
trait LogStorage: Send {
    /// Answers `Recovered` or `Unusable`.
    fn recover(&self);
    /// Does the jobs in order, syncs if asked, calls each job's `done`, and answers `Flushed` or `NoRoom`.
    fn flush(&self, jobs: Vec<WriteJob>, sync: bool);
    fn archive(&self, sealed: SealedChunk);
    fn chore(&self, chore: Maintenance);
    /// Finds out how much room there is for events.
    fn look(&self);
    /// Has events refused until the next look, and gives the reserve up.
    fn make_room(&self);
    /// Waits for what is being archived, and answers `Installed`.
    fn install(&self, installation: Installation);
    /// Finishes all that it has been given, syncs, and answers `Closed`.
    fn close(&self);
}

struct WriteJob {
    write: LogWrite,
    done: WriteCallback,
}

#[derive(Debug)]
enum LogWrite {
    Append(Vec<Entry>),
    Truncate(FramePosition),
    Vote(Vote),
    Identity(NodeIdentity),
    Committed(LogId),
    /// It has all that it may have lost.
    Whole,
}

/// Is told whether a write is as durable as the policy demands. Dropping it says no.
struct WriteCallback(Option<Box<dyn FnOnce(bool) + Send>>);

struct SealedChunk {
    chunk: Arc<Chunk>,
    checkpoint: Checkpoint,

    _room: Option<OwnedSemaphorePermit>,
}

/// Work on files that waits until what has been applied is on this disk.
#[derive(Debug)]
enum Maintenance {
    /// What has been applied leaves this unused.
    Free(Reclaim),
    /// The format level has risen to this.
    RaiseFormat(u32),
    Mend {
        first: LogIndex,
        parts: Vec<ChunkFile>,
        done: WriteCallback,
    },
}

struct Installation {
    with: Replacement,
    done: WriteCallback,
}

enum Replacement {
    History(Checkpoint, Vec<ChunkFile>),
    Nothing(NodeIdentity),
}

impl fmt::Debug for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.with {
            Replacement::History(checkpoint, _) => {
                write!(f, "checkpoint {}", checkpoint.seal.index)
            }
            Replacement::Nothing(_) => f.write_str("an empty log"),
        }
    }
}

impl fmt::Debug for WriteCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl WriteCallback {
    fn new(callback: impl FnOnce(bool) + Send + 'static) -> Self {
        WriteCallback(Some(Box::new(callback)))
    }

    fn tell(&mut self, written: bool) {
        if let Some(callback) = self.0.take() {
            callback(written);
        }
    }
}

impl Drop for WriteCallback {
    fn drop(&mut self) {
        self.tell(false);
    }
}

impl fmt::Debug for WriteJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write.fmt(f)
    }
}

impl fmt::Debug for SealedChunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "chunk {}", self.chunk.first)
    }
}

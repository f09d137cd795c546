//! The commit log, and the only code that touches data files. docs/storage.md has the format.
//!
//! Writes go through the actor, which decides when to sync. [`Store`] is the handle that consensus
//! writes and applies through, and that everyone reads through.

mod archive;
mod check;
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
mod states;
mod store;
mod tail;
#[cfg(test)]
pub(crate) mod tests;
mod vote_files;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Policy, Reply, System};
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::archive::Checkpoint;
pub use self::check::Damage;
pub(crate) use self::check::audit;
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
pub(crate) use self::store::{CatalogObserver, LogFill, PageRequest, Store};
use crate::catalog::Chunk;
use crate::model::{Entropy, Entry, LogId, LogIndex, NodeIdentity, Vote};

/// When what has been written is made durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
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

/// Opens the log on `disk`, which it has to itself until the System stops. If `forced`, a log that is
/// damaged is cut there, even though nobody can fill it again.
pub(crate) async fn start(
    system: &System,
    disk: Arc<dyn Disk>,
    policy: SyncPolicy,
    entropy: Entropy,
    forced: bool,
) -> Result<Store, StorageError> {
    let (reply, opened) = Reply::channel();
    let mut reply = Some(reply);
    // Making the table of keys again takes as long as it takes.
    let actor = system.actor().policy(Policy::Stop).start_deadline(Duration::MAX);
    let started = actor.stop_deadline(Duration::from_secs(30)).start(move |scope| {
        let log = files::Files::new(scope, disk.clone(), entropy.clone(), forced, reply.take());
        StorageSubsystem { log: Box::new(log), policy }
    });
    // The answer says more than a failed start does.
    let _ = started.await;
    opened.await.unwrap_or(Err(StorageError::Stopped))
}

/// Whether a node has ever been started on `disk`.
pub(crate) fn exists(disk: &dyn Disk) -> bool {
    folder::is_claimed(disk)
}

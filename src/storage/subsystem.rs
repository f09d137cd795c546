//! Defines the storage subsystem's data, its messages, and `LogStorage`, the trait through which
//! its states do I/O. The handles in `store` send the requests, `states` puts them in order, and
//! `files` implements the trait.
//!
//! A chunk is a run of log entries, and a seal is the entry that closes it. The catalog is the
//! state that results from applying the log, and a checkpoint is the catalog as it was at a seal.

use std::fmt;

use serde::Deserialize;

use super::archive::SealedChunk;
use super::checkpoint::Checkpoint;
use super::directory::Reclaim;
use super::format::frame::FramePosition;
use super::history::ChunkFile;
use crate::model::{Entry, LogId, LogIndex, NodeIdentity, Vote};

/// When written events are synced to disk. Votes, truncations, seals and changes of membership are
/// synced at once under every policy.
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
    /// When the operating system chooses. A power cut can lose more than under `Periodic`.
    Os,
}

pub(super) struct StorageSubsystem {
    pub(super) log: Box<dyn LogStorage>,
    pub(super) policy: SyncPolicy,
}

#[derive(Debug)]
pub(super) enum StorageMessage {
    /// Asks for a write to the log or to the vote files.
    Write(WriteJob),
    /// A seal has been applied, so its chunk needs an index and a checkpoint.
    Archive(SealedChunk),
    Maintain(Maintenance),
    Install(Installation),
    /// The last installation has finished.
    Installed,
    /// The log has been loaded from the data folder.
    Recovered,
    /// The data folder could not be opened or recovered.
    Unusable,
    /// Every write of the last flush has succeeded.
    Flushed,
    /// The last flush ran out of disk space. This returns its jobs for a retry. The writes that
    /// succeeded have been emptied, so a retry does not repeat them.
    DiskFull(Vec<WriteJob>),
    Closed,
}

/// The I/O on the data folder. Each method only queues work, and any result arrives later as a
/// `StorageMessage`. An I/O error on the log fails the subsystem, unless the cause is a full disk.
#[cfg_attr(test, mockall::automock)]
pub(super) trait LogStorage: Send {
    /// Loads the log from the data folder. Answers `Recovered` or `Unusable`. No other method may
    /// be called before `Recovered`.
    fn recover(&self);
    /// Performs the jobs in order, and then syncs if `sync` is true. On success it answers
    /// `Flushed` and calls each job's `done`. If the disk is full, it answers `DiskFull`.
    fn flush(&self, jobs: Vec<WriteJob>, sync: bool);
    /// Writes a sealed chunk's index, checkpoint and dedupe keys. The chunk must already be synced.
    fn archive(&self, sealed: SealedChunk);
    /// Runs `task`. A failure is logged, and does not fail the subsystem.
    fn run_maintenance(&self, task: Maintenance);
    /// Measures the disk space that is left for events, and stores it in `DiskSpace`. It first
    /// retries any indexing that a full disk has delayed.
    fn check_disk_space(&self);
    /// Makes the node refuse events until the next `check_disk_space`, and releases the node's
    /// reserve of disk space.
    fn handle_full_disk(&self);
    /// Waits for queued indexing and maintenance, replaces the log, and answers `Installed`.
    fn install(&self, installation: Installation);
    /// Finishes all queued work, syncs, and answers `Closed`.
    fn close(&self);
}

pub(super) struct WriteJob {
    pub(super) write: LogWrite,
    pub(super) done: WriteCallback,
}

#[derive(Debug)]
pub(super) enum LogWrite {
    Append(Vec<Entry>),
    /// Removes the entry at this position, and all later entries.
    Truncate(FramePosition),
    Vote(Vote),
    Identity(NodeIdentity),
    /// Records that this entry is committed, as a hint for the next start.
    Committed(LogId),
    /// Records that the leader has re-sent every entry that this node may have lost, so the node
    /// may vote normally again.
    StopAbstaining,
}

/// Called once, with `true` when a write is as durable as the sync policy requires. If it is
/// dropped first, it is called with `false`. It holds `None` once called, or if nobody waits.
pub(super) struct WriteCallback(pub(super) Option<Box<dyn FnOnce(bool) + Send>>);

/// Work on files that must wait until every applied entry has been synced to this node's disk.
#[derive(Debug)]
pub(super) enum Maintenance {
    /// Removes or compacts a chunk whose events have expired.
    Free(Reclaim),
    /// Compacts a chunk down to what `retained` lists.
    Purge {
        first: LogIndex,
        retained: std::sync::Arc<crate::catalog::RetainedData>,
        done: WriteCallback,
    },
    /// Ends a purge by removing the files that nothing refers to any more.
    RemoveUnusedFiles(WriteCallback),
    /// Writes the cluster's new format level to the `format` file.
    RaiseFormat(u32),
    /// Replaces the chunk that starts at `first` by its verified copy in the staging folder.
    Repair { first: LogIndex, parts: Vec<ChunkFile>, done: WriteCallback },
}

/// A request to replace the log.
pub(super) struct Installation {
    pub(super) replacement: Replacement,
    pub(super) done: WriteCallback,
}

pub(super) enum Replacement {
    /// A peer's checkpoint, and the files of the sealed chunks that it needs. The files are already
    /// in the staging folder.
    History(Checkpoint, Vec<ChunkFile>),
    /// An empty log, for a node that joins another cluster with this identity.
    EmptyLog(NodeIdentity),
}

impl fmt::Debug for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.replacement {
            Replacement::History(checkpoint, _) => {
                write!(f, "checkpoint {}", checkpoint.seal.index)
            }
            Replacement::EmptyLog(_) => f.write_str("an empty log"),
        }
    }
}

impl fmt::Debug for WriteCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl WriteCallback {
    pub(super) fn new(callback: impl FnOnce(bool) + Send + 'static) -> Self {
        WriteCallback(Some(Box::new(callback)))
    }

    /// Runs the callback, unless it has already run.
    pub(super) fn complete(&mut self, written: bool) {
        if let Some(callback) = self.0.take() {
            callback(written);
        }
    }
}

impl Drop for WriteCallback {
    fn drop(&mut self) {
        // Consensus fails when a write does. The node must still name the panic in storage.
        nightdesk_actors::note_unwinding();
        self.complete(false);
    }
}

impl fmt::Debug for WriteJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write.fmt(f)
    }
}

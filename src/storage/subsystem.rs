//! The storage subsystem's data, its messages, and the trait through which its states do I/O.

use std::fmt;

use serde::Deserialize;

use super::archive::{Checkpoint, SealedChunk};
use super::directory::Reclaim;
use super::format::frame::FramePosition;
use super::history::ChunkFile;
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

pub(super) struct StorageSubsystem {
    pub(super) log: Box<dyn LogStorage>,
    pub(super) policy: SyncPolicy,
}

#[derive(Debug)]
pub(super) enum StorageMessage {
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
pub(super) trait LogStorage: Send {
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

pub(super) struct WriteJob {
    pub(super) write: LogWrite,
    pub(super) done: WriteCallback,
}

#[derive(Debug)]
pub(super) enum LogWrite {
    Append(Vec<Entry>),
    Truncate(FramePosition),
    Vote(Vote),
    Identity(NodeIdentity),
    Committed(LogId),
    /// It has all that it may have lost.
    Whole,
}

/// Is told whether a write is as durable as the policy demands. Dropping it says no.
pub(super) struct WriteCallback(pub(super) Option<Box<dyn FnOnce(bool) + Send>>);

/// Work on files that waits until what has been applied is on this disk.
#[derive(Debug)]
pub(super) enum Maintenance {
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

pub(super) struct Installation {
    pub(super) with: Replacement,
    pub(super) done: WriteCallback,
}

pub(super) enum Replacement {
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
    pub(super) fn new(callback: impl FnOnce(bool) + Send + 'static) -> Self {
        WriteCallback(Some(Box::new(callback)))
    }

    pub(super) fn tell(&mut self, written: bool) {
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

//! The data, the messages and the I/O trait of the compaction subsystem.

use crate::storage::PurgeStatus;

pub(super) struct Compaction {
    pub(super) io: Box<dyn CompactionIo>,
}

#[derive(Debug)]
pub(super) enum CompactionMessage {
    /// The seal is committed and indexed, or has failed.
    SealEnded,
    Purged,
    PurgeFailed,
}

/// No method blocks.
#[cfg_attr(test, mockall::automock)]
pub(super) trait CompactionIo: Send {
    fn is_leader(&self) -> bool;
    fn status(&self) -> PurgeStatus;
    /// Seals the open chunk, and with `is_request` asks every node to compact. Answers `SealEnded`.
    fn seal(&self, is_request: bool);
    /// Compacts this node's chunks. Answers `Purged` or `PurgeFailed`.
    fn purge(&self);
}

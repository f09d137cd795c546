//! The log's fleet tip subsystem's data, its messages, and the trait through which its states do I/O.

use std::time::Duration;

use super::register::{BoardSnapshot, PositionRange, RegisterOp, TipError};
use crate::consensus::Role;
use crate::model::{LogIndex, NodeId};

pub(super) struct LogFleet {
    pub(super) post: Box<dyn LogFleetIo>,
    pub(super) node: NodeId,
    pub(super) lease: Duration,
}

#[derive(Debug)]
pub(super) enum LogFleetMessage {
    /// Entries have been applied.
    Applied,
    Role(Role),
    Answered(Result<BoardSnapshot, TipError>),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeHealth {
    /// It abstains, or is mending damage.
    pub(super) impaired: bool,
    /// The last that a leader has called committed.
    pub(super) committed: LogIndex,
}

/// The register, and this node's log. A call only enqueues, or touches memory.
#[cfg_attr(test, mockall::automock)]
pub(super) trait LogFleetIo: Send {
    /// Answers `Answered`.
    fn ask(&self, step: RegisterOp);
    /// The positions that this node can answer from, and will until it is told to forget them.
    fn views(&self) -> PositionRange;
    fn forget_before(&self, position: LogIndex);
    fn health(&self) -> NodeHealth;
    /// From now on, `Applied` comes no more often than this.
    fn pace(&self, gap: Duration);
}

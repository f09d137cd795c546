//! The data, the messages and the I/O trait of the subsystem that maintains the Raft log's *fleet
//! tip*, the position that all nodes answer reads from. The *register* is where the tip and the
//! nodes' reports are stored.

use std::time::Duration;

use super::register::{BoardSnapshot, PositionRange, RegisterOp, TipError};
use crate::consensus::Role;
use crate::model::{LogIndex, NodeId};

pub(super) struct LogFleet {
    pub(super) io: Box<dyn LogFleetIo>,
    pub(super) node: NodeId,
    /// How long each of this node's reports is valid.
    pub(super) lease: Duration,
}

#[derive(Debug)]
pub(super) enum LogFleetMessage {
    /// Entries have been applied.
    Applied,
    /// This node's Raft role, or the leader, has changed.
    Role(Role),
    /// The register's response to [`LogFleetIo::send_to_register`].
    Answered(Result<BoardSnapshot, TipError>),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeHealth {
    /// The node is repairing damaged data, or abstains from voting because it may have lost
    /// entries.
    pub(super) impaired: bool,
    /// The latest commit index that this node has heard from a leader.
    pub(super) committed: LogIndex,
}

/// The register, and this node's catalog. No method waits for I/O.
#[cfg_attr(test, mockall::automock)]
pub(super) trait LogFleetIo: Send {
    /// Starts an operation at the register. Exactly one `Answered` follows.
    fn send_to_register(&self, op: RegisterOp);
    /// The positions that this node can answer from. The last is its applied index. They stay
    /// readable until they are released.
    fn retain_positions(&self) -> PositionRange;
    /// Releases the positions before `position`, so that events which only they show can be freed.
    fn release_before(&self, position: LogIndex);
    fn health(&self) -> NodeHealth;
    /// Sets the least time between two `Applied` messages.
    fn set_report_interval(&self, interval: Duration);
}

//! The interface to the *register*, which holds a cluster's [`Board`]: the fleet tip (the log
//! position that all nodes read at) and each node's report of the positions that it can answer
//! from. `leader.rs` and `redis.rs` implement it.
//!
//! The general rules in `rules.rs` would let a stale node move the tip back if no other node is
//! live. A log's tip must never go back, so these registers refuse a lower tip, and initialize an
//! empty board from the log.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::Board;
use crate::consensus::{ClusterStatus, NoLeader, ReadBarrier, Role};
use crate::model::{ClusterId, LogIndex, NodeId};
use crate::storage::{CatalogView, NodeMetadata};

/// The log positions that a node can answer reads from.
pub(super) type PositionRange = RangeInclusive<LogIndex>;

/// One atomic operation at the register. Followers send it to the leader as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RegisterOp {
    /// Reads the board. Only this operation guarantees a tip no lower than any that was read
    /// before.
    Read,
    /// Stores a node's positions, valid for the given lease.
    Report(NodeId, PositionRange, Duration),
    /// Moves the tip from the first position to the second, if the tip is still at the first and
    /// every live node has the second.
    Move(LogIndex, LogIndex),
    /// Ends a node's lease.
    Withdraw(NodeId),
}

/// The board after an operation, and whether anyone may have read the tip recently. Each lease is
/// given as the time that is left, so pass `Duration::ZERO` as `now` to the board's methods.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BoardSnapshot(pub(super) Board<NodeId, PositionRange>, pub(super) bool);

/// Why a read at the tip, or a wait for the tip, failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum TipError {
    #[error(
        "there is no leader that a majority of the nodes follows, so the fleet tip is not known"
    )]
    NoLeader,
    /// Holds a clause that completes the message, such as "that has failed: …".
    #[error("the fleet tip is kept in Redis, and {0}")]
    Redis(String),
    #[error("this node is behind the fleet tip")]
    Behind,
    /// The tip did not advance in time.
    #[error("a node that holds a lease has not caught up")]
    HeldBack,
}

pub(super) trait LogRegister: Send + Sync {
    /// Runs one operation atomically, and returns the resulting board. It does not retry, and ends
    /// within about a second. A report or a move that is refused is not an error.
    fn execute(&self, op: RegisterOp) -> BoxFuture<'_, Result<BoardSnapshot, TipError>>;
}

/// What a register needs to know from the Raft log, so that the tip never goes back.
pub(super) trait LogAuthority: Send + Sync {
    /// `None` until this node belongs to a cluster.
    fn cluster(&self) -> Option<ClusterId>;
    /// If this node leads, returns its term and a position no lower than any tip of an earlier
    /// term.
    fn leading(&self) -> Option<(u64, LogIndex)>;
    /// Asks a quorum, and returns a position no lower than any that was applied before the call.
    fn confirm(&self) -> BoxFuture<'_, Result<LogIndex, TipError>>;
}

/// The [`LogAuthority`] of a running node.
pub(super) struct ClusterLog {
    pub(super) metadata: NodeMetadata,
    pub(super) catalog: CatalogView,
    pub(super) cluster: ClusterStatus,
    pub(super) barrier: ReadBarrier,
}

impl LogAuthority for ClusterLog {
    fn cluster(&self) -> Option<ClusterId> {
        self.metadata.identity().map(|it| it.cluster)
    }

    fn leading(&self) -> Option<(u64, LogIndex)> {
        let Role::Leading { term } = self.cluster.role() else { return None };
        // The role is published slightly after the vote changes, so check it against the stored
        // vote.
        self.metadata
            .vote()
            .filter(|vote| vote.term == term && vote.leader == self.metadata.node())?;
        Some((term, self.catalog.read().applied_index()))
    }

    fn confirm(&self) -> BoxFuture<'_, Result<LogIndex, TipError>> {
        Box::pin(async {
            let confirmed =
                tokio::time::timeout(self.cluster.lease() * 2, self.barrier.read_index()).await;
            confirmed.unwrap_or(Err(NoLeader)).map_err(|_| TipError::NoLeader)
        })
    }
}

impl BoardSnapshot {
    pub(crate) fn tip(&self) -> LogIndex {
        self.0.tip.unwrap_or_default()
    }

    /// The time left on the node's lease, or `None` if it has none.
    pub(crate) fn lease_of(&self, node: NodeId) -> Option<Duration> {
        self.0.reports.get(&node).map(|(_, left)| *left)
    }
}

impl std::fmt::Debug for BoardSnapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "tip {}", self.tip())?;
        self.0.reports.iter().try_for_each(|(node, (views, left))| {
            write!(f, ", {:x} has {views:?} for {left:?}", node.0)
        })
    }
}

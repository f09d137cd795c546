//! Where the board of a cluster is kept. For a log, the rules alone would let a lone stale node
//! pull the tip back. So a register refuses a lower tip, and seeds an empty board from the log.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::Board;
use crate::consensus::{ClusterStatus, NoLeader, ReadBarrier, Role};
use crate::model::{ClusterId, LogIndex, NodeId};
use crate::storage::{CatalogView, NodeMetadata};

pub(super) type PositionRange = RangeInclusive<LogIndex>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RegisterOp {
    /// The one step whose tip is sure to be no lower than any that was read before.
    Read,
    Report(NodeId, PositionRange, Duration),
    Move(LogIndex, LogIndex),
    Withdraw(NodeId),
}

/// The board after a step. Its leases count from that moment. With it, whether anyone may be reading the tip.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BoardSnapshot(pub(super) Board<NodeId, PositionRange>, pub(super) bool);

/// Why there is no answer at the tip.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum TipError {
    #[error(
        "there is no leader that a majority of the nodes follows, so the fleet tip is not known"
    )]
    NoLeader,
    #[error("the fleet tip is kept in Redis, and {0}")]
    Redis(String),
    #[error("this node is behind the fleet tip")]
    Behind,
    #[error("a node that holds a lease has not caught up")]
    Held,
}

pub(super) trait LogRegister: Send + Sync {
    /// One try, which ends within a second or so.
    fn step(&self, step: RegisterOp) -> BoxFuture<'_, Result<BoardSnapshot, TipError>>;
}

/// What a register needs of the log.
pub(super) trait LogAuthority: Send + Sync {
    fn cluster(&self) -> Option<ClusterId>;
    /// If this node leads: its term, and a position no lower than any tip of an earlier term.
    fn leading(&self) -> Option<(u64, LogIndex)>;
    /// Asks a quorum, and gives a position no lower than any that was applied before the call.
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
        // The role is told a moment after the vote has changed.
        self.metadata
            .vote()
            .filter(|vote| vote.term == term && vote.leader == self.metadata.node())?;
        Some((term, self.catalog.read().applied_index()))
    }

    fn confirm(&self) -> BoxFuture<'_, Result<LogIndex, TipError>> {
        Box::pin(async {
            let confirmed =
                tokio::time::timeout(self.cluster.lease() * 2, self.barrier.committed()).await;
            confirmed.unwrap_or(Err(NoLeader)).map_err(|_| TipError::NoLeader)
        })
    }
}

impl BoardSnapshot {
    pub(crate) fn tip(&self) -> LogIndex {
        self.0.tip.unwrap_or_default()
    }

    /// What is left of it.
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

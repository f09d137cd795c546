//! The default *register*, which holds the fleet tip (the log position that all nodes read at) and
//! the nodes' reports in the Raft leader's memory. Followers reach it over the peer network.
//! Nothing is persisted: each term starts with no reports, and with the leader's applied index as
//! the tip.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use nightdesk_states::Clock;
use parking_lot::Mutex;

use super::register::{
    BoardSnapshot, LogAuthority, LogRegister, PositionRange, RegisterOp, TipError,
};
use super::{Board, Views};
use crate::catalog::{from_json, to_json};
use crate::consensus::{ClusterStatus, Role};
use crate::model::{NodeId, limits};
use crate::network::{CallKind, Channel, PeerCaller, PeerNetwork, PeerService};

/// The register's contents. Every node has one, but it answers only while that node leads.
pub(super) struct LeaderMemory {
    log: Arc<dyn LogAuthority>,
    clock: Arc<dyn Clock>,
    /// The term that the board belongs to, and the board.
    board: Mutex<(Option<u64>, Board<NodeId, PositionRange>)>,
    /// When the tip was last read, on the monotonic clock. Nodes report less often if nobody reads.
    last_read: Mutex<Option<Duration>>,
}

/// Sends each operation to the leader's [`LeaderMemory`], on this node or on another.
pub(super) struct LeaderRegister {
    pub(super) memory: Arc<LeaderMemory>,
    pub(super) cluster: ClusterStatus,
    pub(super) network: PeerNetwork,
}

impl LeaderMemory {
    pub(super) fn new(log: Arc<dyn LogAuthority>, clock: Arc<dyn Clock>) -> Self {
        LeaderMemory { log, clock, board: Mutex::default(), last_read: Mutex::default() }
    }

    /// Applies an operation to the board. Returns the current term and the resulting board.
    fn apply(&self, op: &RegisterOp) -> Result<(u64, BoardSnapshot), TipError> {
        let (board_term, board) = &mut *self.board.lock();
        let (term, seed) = self.log.leading().ok_or(TipError::NoLeader)?;
        let now = self.clock.now();
        if board_term.replace(term) != Some(term) {
            *board = Board { tip: Some(seed), ..Board::default() };
        }
        // The guards ignore a report or a move that could take the tip backwards.
        match op {
            RegisterOp::Report(node, views, lease) if Some(views.end()) >= board.tip() => {
                board.report(*node, views.clone(), |tip| views.has(tip), now, *lease);
            }
            RegisterOp::Move(from, to) if to > from => _ = board.move_tip(Some(from), *to, now),
            RegisterOp::Withdraw(node) => board.withdraw(node),
            RegisterOp::Read => *self.last_read.lock() = Some(now),
            _ => {}
        }
        let reports =
            board.live(now).map(|(node, views, lease_left)| (*node, (views.clone(), lease_left)));
        let is_read = self.last_read.lock().is_some_and(|it| now - it < limits::TIP_UNREAD_AFTER);
        Ok((term, BoardSnapshot(Board { tip: board.tip, reports: reports.collect() }, is_read)))
    }
}

impl LogRegister for LeaderMemory {
    fn execute(&self, op: RegisterOp) -> BoxFuture<'_, Result<BoardSnapshot, TipError>> {
        Box::pin(async move {
            let (term, snapshot) = self.apply(&op)?;
            // Confirm leadership after reading the board. If this node still leads in the same
            // term, no later leader can have had a newer tip at the time of the read.
            if op == RegisterOp::Read {
                self.log.confirm().await?;
                self.log
                    .leading()
                    .filter(|(current, _)| *current == term)
                    .ok_or(TipError::NoLeader)?;
            }
            Ok(snapshot)
        })
    }
}

impl PeerService for LeaderMemory {
    fn call(
        self: Arc<Self>,
        _: PeerCaller,
        _: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(async move {
            let op = from_json(&payload)?;
            self.execute(op)
                .await
                .map(|snapshot| to_json(&snapshot))
                .map_err(|error| error.to_string())
        })
    }
}

impl LogRegister for LeaderRegister {
    fn execute(&self, op: RegisterOp) -> BoxFuture<'_, Result<BoardSnapshot, TipError>> {
        let Role::Following { leader, .. } = self.cluster.role() else {
            return self.memory.execute(op);
        };
        let answer =
            self.network.call(leader, Channel::Control, CallKind::Fleet, vec![to_json(&op)]);
        Box::pin(async {
            let answer = tokio::time::timeout(self.cluster.lease(), answer).await;
            answer
                .ok()
                .and_then(|it| serde_json::from_slice(&it.ok()?).ok())
                .ok_or(TipError::NoLeader)
        })
    }
}

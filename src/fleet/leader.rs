//! The register in the leader's memory. Each term starts with a new board.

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
use crate::catalog::to_json;
use crate::consensus::{ClusterStatus, Role};
use crate::model::{NodeId, limits};
use crate::network::{CallKind, Channel, PeerCaller, PeerNetwork, PeerService};

pub(super) struct LeaderMemory {
    mandate: Arc<dyn LogAuthority>,
    clock: Arc<dyn Clock>,
    /// With its term.
    board: Mutex<(Option<u64>, Board<NodeId, PositionRange>)>,
    last_read: Mutex<Option<Duration>>,
}

/// Wherever the leader is.
pub(super) struct LeaderRegister {
    pub(super) memory: Arc<LeaderMemory>,
    pub(super) cluster: ClusterStatus,
    pub(super) network: PeerNetwork,
}

impl LeaderMemory {
    pub(super) fn new(mandate: Arc<dyn LogAuthority>, clock: Arc<dyn Clock>) -> Self {
        LeaderMemory { mandate, clock, board: Mutex::default(), last_read: Mutex::default() }
    }

    fn take(&self, step: &RegisterOp) -> Result<(u64, BoardSnapshot), TipError> {
        let (of_term, board) = &mut *self.board.lock();
        let ((term, seed), now) =
            (self.mandate.leading().ok_or(TipError::NoLeader)?, self.clock.now());
        if of_term.replace(term) != Some(term) {
            *board = Board { tip: Some(seed), ..Board::default() };
        }
        match step {
            RegisterOp::Report(node, views, lease) if Some(views.end()) >= board.tip() => {
                board.report(*node, views.clone(), |tip| views.has(tip), now, *lease);
            }
            RegisterOp::Move(from, to) if to > from => _ = board.move_tip(Some(from), *to, now),
            RegisterOp::Withdraw(node) => board.withdraw(node),
            RegisterOp::Read => *self.last_read.lock() = Some(now),
            _ => {}
        }
        let reports = board.live(now).map(|(node, views, left)| (*node, (views.clone(), left)));
        let is_read = self.last_read.lock().is_some_and(|it| now - it < limits::TIP_UNREAD_AFTER);
        Ok((term, BoardSnapshot(Board { tip: board.tip, reports: reports.collect() }, is_read)))
    }
}

impl LogRegister for LeaderMemory {
    fn step(&self, step: RegisterOp) -> BoxFuture<'_, Result<BoardSnapshot, TipError>> {
        Box::pin(async move {
            let (term, sheet) = self.take(&step)?;
            // After the look: if it still leads then, no later term had a board when it looked.
            if step == RegisterOp::Read {
                self.mandate.confirm().await?;
                self.mandate.leading().filter(|(now, _)| *now == term).ok_or(TipError::NoLeader)?;
            }
            Ok(sheet)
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
            let step = serde_json::from_slice(&payload).map_err(|error| error.to_string())?;
            self.step(step).await.map(|sheet| to_json(&sheet)).map_err(|why| why.to_string())
        })
    }
}

impl LogRegister for LeaderRegister {
    fn step(&self, step: RegisterOp) -> BoxFuture<'_, Result<BoardSnapshot, TipError>> {
        let Role::Following { leader, .. } = self.cluster.role() else {
            return self.memory.step(step);
        };
        let answer =
            self.network.call(leader, Channel::Control, CallKind::Fleet, vec![to_json(&step)]);
        Box::pin(async {
            let answer = tokio::time::timeout(self.cluster.lease(), answer).await;
            answer
                .ok()
                .and_then(|it| serde_json::from_slice(&it.ok()?).ok())
                .ok_or(TipError::NoLeader)
        })
    }
}

//! The register in the leader's memory. Each term starts with a new board.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use nightdesk_states::Clock;
use parking_lot::Mutex;

use super::register::{Mandate, Register, Sheet, Span, Step, Trouble};
use super::{Board, Views};
use crate::catalog::to_json;
use crate::consensus::{Group, Role};
use crate::model::{NodeId, limits};
use crate::network::{Caller, Lane, Network, Route, Service};

pub(super) struct Memory {
    mandate: Arc<dyn Mandate>,
    clock: Arc<dyn Clock>,
    /// With its term.
    board: Mutex<(Option<u64>, Board<NodeId, Span>)>,
    last_read: Mutex<Option<Duration>>,
}

/// Wherever the leader is.
pub(super) struct AtLeader {
    pub(super) memory: Arc<Memory>,
    pub(super) group: Group,
    pub(super) network: Network,
}

impl Memory {
    pub(super) fn new(mandate: Arc<dyn Mandate>, clock: Arc<dyn Clock>) -> Self {
        Memory { mandate, clock, board: Mutex::default(), last_read: Mutex::default() }
    }

    fn take(&self, step: &Step) -> Result<(u64, Sheet), Trouble> {
        let (of_term, board) = &mut *self.board.lock();
        let ((term, seed), now) =
            (self.mandate.leading().ok_or(Trouble::NoLeader)?, self.clock.now());
        if of_term.replace(term) != Some(term) {
            *board = Board { tip: Some(seed), ..Board::default() };
        }
        match step {
            Step::Report(node, views, lease) if Some(views.end()) >= board.tip() => {
                board.report(*node, views.clone(), |tip| views.has(tip), now, *lease);
            }
            Step::Move(from, to) if to > from => _ = board.move_tip(Some(from), *to, now),
            Step::Withdraw(node) => board.withdraw(node),
            Step::Read => *self.last_read.lock() = Some(now),
            _ => {}
        }
        let reports = board.live(now).map(|(node, views, left)| (*node, (views.clone(), left)));
        let is_read = self.last_read.lock().is_some_and(|it| now - it < limits::READER_MEMORY);
        Ok((term, Sheet(Board { tip: board.tip, reports: reports.collect() }, is_read)))
    }
}

impl Register for Memory {
    fn step(&self, step: Step) -> BoxFuture<'_, Result<Sheet, Trouble>> {
        Box::pin(async move {
            let (term, sheet) = self.take(&step)?;
            // After the look: if it still leads then, no later term had a board when it looked.
            if step == Step::Read {
                self.mandate.confirm().await?;
                self.mandate.leading().filter(|(now, _)| *now == term).ok_or(Trouble::NoLeader)?;
            }
            Ok(sheet)
        })
    }
}

impl Service for Memory {
    fn call(
        self: Arc<Self>,
        _: Caller,
        _: Route,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(async move {
            let step = serde_json::from_slice(&payload).map_err(|error| error.to_string())?;
            self.step(step).await.map(|sheet| to_json(&sheet)).map_err(|why| why.to_string())
        })
    }
}

impl Register for AtLeader {
    fn step(&self, step: Step) -> BoxFuture<'_, Result<Sheet, Trouble>> {
        let Role::Following { leader, .. } = self.group.role() else {
            return self.memory.step(step);
        };
        let answer = self.network.call(leader, Lane::Control, Route::Fleet, vec![to_json(&step)]);
        Box::pin(async {
            let answer = tokio::time::timeout(self.group.lease(), answer).await;
            answer
                .ok()
                .and_then(|it| serde_json::from_slice(&it.ok()?).ok())
                .ok_or(Trouble::NoLeader)
        })
    }
}

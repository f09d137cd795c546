//! The place where a fleet's [`Board`] is stored, and the register in this process's memory.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::Error;
use crate::fleet::{Board, Views};

/// Holds the tip and the nodes' reports. All nodes of one fleet must use the same register.
pub struct Register<V: Views>(pub(super) Arc<dyn BoardStore<V>>);

/// One atomic step at the register.
#[derive(Clone, Debug)]
pub(super) enum BoardStep<V: Views> {
    /// Changes nothing.
    Read,
    /// Renews a node's lease. `held_tip` is the last tip that it saw, if it can answer from there.
    Report { node: String, views: V, held_tip: Option<V::Position>, lease: Duration },
    /// Ends a node's lease.
    Withdraw { node: String },
}

/// What the register says after a step.
#[derive(Debug)]
pub(super) struct StepResult<P> {
    pub(super) tip: Option<P>,
    /// The step was a report, and the node now has a lease.
    pub(super) has_lease: bool,
}

pub(super) trait BoardStore<V: Views>: Send + Sync {
    fn step(&self, step: BoardStep<V>) -> BoxFuture<'_, Result<StepResult<V::Position>, Error>>;
}

impl<V: Views> BoardStep<V> {
    /// Changes the board. Every step but a read then moves the tip to the agreed position.
    pub(super) fn apply(
        &self,
        board: &mut Board<String, V>,
        now: Duration,
    ) -> StepResult<V::Position> {
        let has_lease = match self {
            BoardStep::Read => return StepResult { tip: board.tip().cloned(), has_lease: false },
            BoardStep::Report { node, views, held_tip, lease } => {
                let holds = |tip: &V::Position| views.has(tip) || held_tip.as_ref() == Some(tip);
                board.report(node.clone(), views.clone(), holds, now, *lease)
            }
            BoardStep::Withdraw { node } => {
                board.withdraw(node);
                false
            }
        };
        if let Some(agreed) = board.agreed(now) {
            board.move_tip(board.tip().cloned().as_ref(), agreed, now);
        }
        StepResult { tip: board.tip().cloned(), has_lease }
    }
}

impl<V> Register<V>
where
    V: Views<Position: Send + Sync> + Send + Sync + 'static,
{
    /// A register in this process's memory, which its clones share. It suits copies of a store that
    /// live in one process, and tests.
    pub fn in_memory() -> Self {
        Register(Arc::new(MemoryBoard { board: Mutex::default(), began: Instant::now() }))
    }
}

impl<V: Views> Clone for Register<V> {
    fn clone(&self) -> Self {
        Register(self.0.clone())
    }
}

impl<V: Views> fmt::Debug for Register<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Register").finish_non_exhaustive()
    }
}

struct MemoryBoard<V: Views> {
    board: Mutex<Board<String, V>>,
    began: Instant,
}

impl<V> BoardStore<V> for MemoryBoard<V>
where
    V: Views<Position: Send + Sync> + Send + Sync + 'static,
{
    fn step(&self, step: BoardStep<V>) -> BoxFuture<'_, Result<StepResult<V::Position>, Error>> {
        Box::pin(async move { Ok(step.apply(&mut self.board.lock(), self.began.elapsed())) })
    }
}

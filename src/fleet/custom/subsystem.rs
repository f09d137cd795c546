//! The subsystem that reports one node's positions: its data, its messages and its I/O trait.

use std::fmt::Debug;
use std::time::Duration;

use super::consumer::FleetConsumer;
use super::register::{BoardStep, StepResult};
use crate::error::Error;
use crate::fleet::Views;

/// [`Views`] that can be sent between threads and shown in a trace.
pub(super) trait SharedViews:
    Views<Position: Debug + Send + Sync> + Debug + Send + Sync + 'static
{
}

impl<V: Views<Position: Debug + Send + Sync> + Debug + Send + Sync + 'static> SharedViews for V {}

pub(super) struct CustomFleet<V: SharedViews> {
    pub(super) io: Box<dyn CustomFleetIo<V>>,
    pub(super) store: Box<dyn FleetConsumer<V>>,
    pub(super) node: String,
    pub(super) lease: Duration,
    /// The last tip that the register has shown.
    pub(super) tip: Option<V::Position>,
}

#[derive(Debug)]
pub(super) enum CustomFleetMessage<P> {
    /// The host's store has new positions, or its health has changed.
    StoreChanged,
    Answered(Result<StepResult<P>, Error>),
}

/// No call blocks.
#[cfg_attr(test, mockall::automock)]
pub(super) trait CustomFleetIo<V: SharedViews>: Send {
    /// Sends a step to the register. Exactly one `Answered` follows.
    fn ask(&self, step: BoardStep<V>);
    /// Makes `tip` the value of `FleetHandle::last_tip`.
    fn publish(&self, tip: Option<V::Position>);
}

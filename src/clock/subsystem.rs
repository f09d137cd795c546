//! The clock subsystem's data, its messages, and the trait through which its states do I/O.

use crate::model::Timestamp;

pub(super) struct ClockCheck {
    pub(super) clocks: Box<dyn ClockIo>,
}

/// The members' clocks at one moment.
#[derive(Debug)]
pub(super) struct Readings {
    /// The time that this node goes by.
    pub(super) steady: Timestamp,
    /// The clock of this node's machine.
    pub(super) own: Timestamp,
    /// Those of the other members' machines, as far as they have answered.
    pub(super) others: Vec<Timestamp>,
    pub(super) members: usize,
}

/// A call only enqueues, or changes memory.
#[cfg_attr(test, mockall::automock)]
pub(super) trait ClockIo: Send {
    /// Answers `Readings`.
    fn read(&self);
    /// Makes the node go by its machine's clock, whatever jump that has made.
    fn adopt(&self);
    /// Makes the node go by this time, in place of its machine's.
    fn follow(&self, time: Timestamp);
}

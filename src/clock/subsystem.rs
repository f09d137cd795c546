//! The clock subsystem's data, its message, and the trait through which its states do I/O. The
//! subsystem compares the members' clocks, and decides which time this node uses.

use crate::model::Timestamp;

pub(super) struct ClockCheck {
    pub(super) io: Box<dyn ClockIo>,
}

/// The members' clocks at one moment.
#[derive(Debug)]
pub(super) struct Readings {
    /// The time that this node uses, which ignores unconfirmed clock jumps.
    pub(super) steady: Timestamp,
    /// The time on this machine's clock.
    pub(super) machine: Timestamp,
    /// The times on the machines of the other members that have answered.
    pub(super) others: Vec<Timestamp>,
    /// The number of members, including this node and those that have not answered.
    pub(super) members: usize,
}

/// Reads the clocks and sets the node's time. No method blocks.
#[cfg_attr(test, mockall::automock)]
pub(super) trait ClockIo: Send {
    /// Reads the members' clocks, and sends `Readings`.
    fn read_clocks(&self);
    /// Makes the node use its machine's clock, however far that has jumped.
    fn adopt_machine_time(&self);
    /// Makes the node continue from `time`, instead of its machine's time.
    fn adopt_majority_time(&self, time: Timestamp);
}

//! The data, the messages and the I/O trait of the timers subsystem.

use nightdesk_actors::Address;

use crate::catalog::CatalogUpdate;
use crate::consensus::Role;
use crate::model::Timestamp;
use crate::storage::CatalogObserver;

pub(super) struct Timers {
    pub(super) io: Box<dyn TimersIo>,
}

#[derive(Debug)]
pub(super) enum TimersMessage {
    Role(Role),
    /// Something may now be due earlier than before.
    TimerSet,
    Released(ReleaseOutcome),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReleaseOutcome {
    /// The entry was full, or it had only to advance the log's time. More may be due.
    Unfinished,
    Finished,
    /// Nothing could be read, or the entry was refused or out of date.
    Failed,
}

/// No method blocks.
#[cfg_attr(test, mockall::automock)]
pub(super) trait TimersIo: Send {
    /// Nothing is due before this time. `None` if there is no delayed event and no schedule.
    fn next_due(&self) -> Option<Timestamp>;
    /// Commits one entry with what is due at `now`, and answers `Released`. `started` is when this process started.
    fn release(&self, started: Timestamp, now: Timestamp);
}

impl CatalogObserver for Address<Timers> {
    fn catalog_updated(&self, update: CatalogUpdate) {
        if update == CatalogUpdate::TimerSet {
            self.tell(TimersMessage::TimerSet);
        }
    }
}

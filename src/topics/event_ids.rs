//! Generates ids for the events that this node accepts. An id consists of a time in microseconds
//! and a random number.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use nightdesk_states::Clock;

use crate::model::{Entropy, EventId, limits};

pub(super) struct EventIds {
    clock: Arc<dyn Clock>,
    entropy: Entropy,
    /// The time in the last id, in microseconds since the Unix epoch.
    last_micros: AtomicU64,
}

impl EventIds {
    pub(super) fn new(clock: Arc<dyn Clock>, entropy: Entropy) -> Self {
        EventIds { clock, entropy, last_micros: 0.into() }
    }

    /// Returns an id that is greater than the previous one, unless the node's clock has been set
    /// back by more than a minute.
    pub(super) fn next(&self) -> EventId {
        let now =
            self.clock.wall().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let slack = limits::LOG_TIME_AHEAD.as_micros() as u64;
        let after = |last: u64| if last > now + slack { now } else { now.max(last + 1) };
        EventId::new(after(self.last_micros.update(Relaxed, Relaxed, after)), (self.entropy)())
    }
}

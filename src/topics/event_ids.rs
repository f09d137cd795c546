//! Makes the ids of this node's events.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use nightdesk_states::Clock;

use crate::model::{Entropy, EventId, limits};

pub(super) struct EventIds {
    clock: Arc<dyn Clock>,
    entropy: Entropy,
    /// The time in the last id.
    last_micros: AtomicU64,
}

impl EventIds {
    pub(super) fn new(clock: Arc<dyn Clock>, entropy: Entropy) -> Self {
        EventIds { clock, entropy, last_micros: 0.into() }
    }

    /// Each id is greater than the last, unless the node's clock has been set back by over a minute.
    pub(super) fn next(&self) -> EventId {
        let now =
            self.clock.wall().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let slack = limits::LOG_TIME_AHEAD.as_micros() as u64;
        let after = |last: u64| if last > now + slack { now } else { now.max(last + 1) };
        EventId::new(after(self.last_micros.update(Relaxed, Relaxed, after)), (self.entropy)())
    }
}

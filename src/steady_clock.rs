//! The node's time of day, which ignores a jump of the machine's clock until the jump is confirmed.
//! Every subsystem reads the time from it, so a clock that is briefly wrong does not expire events
//! or credentials. The clock subsystem confirms or overrules a jump by comparing the members'
//! clocks.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nightdesk_states::Clock;
use parking_lot::Mutex;

use crate::model::{Timestamp, limits};

/// A time of day minus the monotonic time, in nanoseconds. This offset stays the same until someone
/// sets the clock.
type WallMinusMonotonic = i128;

/// Follows the machine's clock through steps of up to `CLOCK_JUMP_THRESHOLD`. After a larger jump
/// it continues by the monotonic clock, until the jump has lasted `CLOCK_JUMP_ACCEPT_AFTER` or
/// [`adopt_machine_time`](Self::adopt_machine_time) is called.
pub(crate) struct SteadyClock {
    machine: Arc<dyn Clock>,
    filter: Mutex<JumpFilter>,
}

#[derive(Debug, Default)]
struct JumpFilter {
    /// The offset from which the node's time is computed.
    accepted: WallMinusMonotonic,
    /// The offset before the last adopted jump. A jump back to it is a correction, and is accepted
    /// at once.
    previous: Option<WallMinusMonotonic>,
    /// The offset of the jump that is being ignored, and the monotonic time when it was first seen.
    pending: Option<(WallMinusMonotonic, Duration)>,
}

fn offset_of(wall: SystemTime, now: Duration) -> WallMinusMonotonic {
    wall.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128 - now.as_nanos() as i128
}

fn is_near(one: WallMinusMonotonic, other: WallMinusMonotonic) -> bool {
    one.abs_diff(other) <= limits::CLOCK_JUMP_THRESHOLD.as_nanos()
}

impl JumpFilter {
    /// Updates the filter with the machine's present `offset`. `now` is the monotonic time.
    fn observe(&mut self, offset: WallMinusMonotonic, now: Duration) {
        if is_near(offset, self.accepted) {
            (self.accepted, self.pending) = (offset, None);
            return;
        }
        let since =
            self.pending.filter(|(it, _)| is_near(*it, offset)).map_or(now, |(_, since)| since);
        self.pending = Some((offset, since));
        let is_correction = self.previous.is_some_and(|it| is_near(it, offset));
        if is_correction || now.saturating_sub(since) >= limits::CLOCK_JUMP_ACCEPT_AFTER {
            self.accept_pending();
            // The offset that was just corrected was wrong, so a jump back to it must wait.
            self.previous.take_if(|_| is_correction);
        }
    }

    fn accept_pending(&mut self) {
        if let Some((offset, _)) = self.pending.take() {
            self.previous = Some(std::mem::replace(&mut self.accepted, offset));
        }
    }
}

impl SteadyClock {
    /// Starts at the machine's time, because a jump before the start cannot be told from downtime.
    pub(crate) fn new(machine: Arc<dyn Clock>) -> Self {
        let accepted = offset_of(machine.wall(), machine.now());
        SteadyClock { machine, filter: JumpFilter { accepted, ..JumpFilter::default() }.into() }
    }

    /// The time on the machine's clock, unfiltered.
    pub(crate) fn machine_time(&self) -> Timestamp {
        self.machine.wall().into()
    }

    /// Accepts the machine's time at once, however far it has jumped.
    pub(crate) fn adopt_machine_time(&self) {
        // Reading the time makes the filter notice a jump that has only just happened.
        self.wall();
        self.filter.lock().accept_pending();
    }

    /// Sets the node's time to `time`, which the other nodes agree on, unless it is already within
    /// `CLOCK_JUMP_THRESHOLD` of it. A jump of the machine's clock must then last the whole
    /// `CLOCK_JUMP_ACCEPT_AFTER` again.
    pub(crate) fn adopt_majority_time(&self, time: Timestamp) {
        let offset = offset_of(time.into(), self.now());
        let mut filter = self.filter.lock();
        let agrees = is_near(offset, filter.accepted);
        let accepted = if agrees { filter.accepted } else { offset };
        *filter = JumpFilter { accepted, ..JumpFilter::default() };
    }
}

impl Clock for SteadyClock {
    fn now(&self) -> Duration {
        self.machine.now()
    }

    fn wall(&self) -> SystemTime {
        let wall = self.machine.wall();
        let now = self.machine.now();
        let mut filter = self.filter.lock();
        filter.observe(offset_of(wall, now), now);
        UNIX_EPOCH
            + Duration::from_nanos_u128((filter.accepted + now.as_nanos() as i128).max(0) as u128)
    }
}

//! The node's time of day, which ignores a jump of the machine's clock until that is confirmed.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nightdesk_states::Clock;
use parking_lot::Mutex;

use crate::model::{Timestamp, limits};

/// A time of day less the monotonic time, in nanoseconds. It stays the same until a clock is set.
type WallMinusMonotonic = i128;

/// Follows the machine's clock through small steps. After a jump it goes on by the monotonic clock,
/// until the jump has lasted 15 minutes or is adopted.
pub(crate) struct SteadyClock {
    machine: Arc<dyn Clock>,
    filter: Mutex<JumpFilter>,
}

#[derive(Debug, Default)]
struct JumpFilter {
    accepted: WallMinusMonotonic,
    /// What was accepted before the last jump. A return to it is a correction, and is taken at once.
    previous: Option<WallMinusMonotonic>,
    /// The jump that is being ignored, and since when.
    pending: Option<(WallMinusMonotonic, Duration)>,
}

fn offset_of(wall: SystemTime, now: Duration) -> WallMinusMonotonic {
    wall.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128 - now.as_nanos() as i128
}

fn is_near(one: WallMinusMonotonic, other: WallMinusMonotonic) -> bool {
    one.abs_diff(other) <= limits::CLOCK_JUMP_THRESHOLD.as_nanos()
}

impl JumpFilter {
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
            self.adopt();
            // The time that has just been corrected earns no such trust.
            self.previous.take_if(|_| is_correction);
        }
    }

    fn adopt(&mut self) {
        if let Some((offset, _)) = self.pending.take() {
            self.previous = Some(std::mem::replace(&mut self.accepted, offset));
        }
    }
}

impl SteadyClock {
    /// It starts at the machine's time, since a gap before a start cannot be told from an outage.
    pub(crate) fn new(machine: Arc<dyn Clock>) -> Self {
        let accepted = offset_of(machine.wall(), machine.now());
        SteadyClock { machine, filter: JumpFilter { accepted, ..JumpFilter::default() }.into() }
    }

    /// What the machine's clock says, right or wrong.
    pub(crate) fn machine_time(&self) -> Timestamp {
        self.machine.wall().into()
    }

    /// Takes the machine's time, whatever jump it has made.
    pub(crate) fn adopt(&self) {
        self.wall();
        self.filter.lock().adopt();
    }

    /// Takes the time of the other nodes. The 15 minutes of the machine's own jump begin again.
    pub(crate) fn follow(&self, time: Timestamp) {
        let (offset, mut filter) = (offset_of(time.into(), self.now()), self.filter.lock());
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
        let (wall, now) = (self.machine.wall(), self.machine.now());
        let mut filter = self.filter.lock();
        filter.observe(offset_of(wall, now), now);
        UNIX_EPOCH
            + Duration::from_nanos_u128((filter.accepted + now.as_nanos() as i128).max(0) as u128)
    }
}

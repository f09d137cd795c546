//! Detects forward jumps of the wall clock, by comparing it with the monotonic clock. The leader
//! adds recent jumps to each topic's retention, so that a jump does not make events expire early.

use std::time::Duration;

use crate::model::{Timestamp, limits};

#[derive(Debug, Default)]
pub(super) struct ClockJumps {
    /// The monotonic time and the wall time at the last observation.
    last_reading: Option<(Duration, Timestamp)>,
    /// The forward jumps, oldest first: the monotonic time at which each was seen, and its size.
    jumps: Vec<(Duration, Duration)>,
}

impl ClockJumps {
    /// Records a jump if the wall clock has advanced more than the monotonic clock (`now`) since
    /// the last call.
    pub(super) fn observe(&mut self, now: Duration, wall: Timestamp) {
        let jump = self
            .last_reading
            .replace((now, wall))
            .map(|(last_now, last_wall)| wall.since(last_wall).saturating_sub(now - last_now));
        self.jumps.extend(
            jump.filter(|it| *it >= limits::MIN_TRACKED_CLOCK_JUMP).map(|jump| (now, jump)),
        );
        // Merge the two oldest jumps. That can only make events last longer.
        if self.jumps.len() > crate::model::limits::TRACKED_CLOCK_JUMPS {
            let (_, oldest) = self.jumps.remove(0);
            self.jumps[0].1 += oldest;
        }
    }

    /// Returns `retention` plus the recent jumps. A jump counts for one retention period, after
    /// which every event from before it has been retained for long enough.
    pub(super) fn extended_retention(&self, retention: Duration, now: Duration) -> Duration {
        retention
            + self
                .jumps
                .iter()
                .filter(|(at, _)| now - *at < retention)
                .map(|(_, jump)| jump)
                .sum::<Duration>()
    }
}

#[cfg(test)]
#[test]
fn a_forward_jump_counts_for_one_retention_and_a_backward_jump_is_ignored() {
    let mut jumps = ClockJumps::default();
    let seconds = Duration::from_secs;
    for (now, wall) in [(0, 100), (1, 1101), (2, 102), (3, 103)] {
        jumps.observe(seconds(now), Timestamp(wall * 1000));
    }
    assert_eq!(
        [60, 61].map(|now| jumps.extended_retention(seconds(60), seconds(now))),
        [seconds(1060), seconds(60)]
    );
}

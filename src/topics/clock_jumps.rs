//! A clock that leaps ahead must not make events old before their time.

use std::time::Duration;

use crate::model::{Timestamp, limits};

#[derive(Debug, Default)]
pub(super) struct ClockJumps {
    /// The two clocks at the last look.
    last: Option<(Duration, Timestamp)>,
    /// When each was seen, and how long it was.
    seen: Vec<(Duration, Duration)>,
}

impl ClockJumps {
    pub(super) fn look(&mut self, now: Duration, wall: Timestamp) {
        let leap = self
            .last
            .replace((now, wall))
            .map(|(then, before)| wall.since(before).saturating_sub(now - then));
        self.seen.extend(
            leap.filter(|it| *it >= limits::MIN_TRACKED_CLOCK_JUMP).map(|leap| (now, leap)),
        );
        if self.seen.len() > crate::model::limits::TRACKED_CLOCK_JUMPS {
            let (_, oldest) = self.seen.remove(0);
            self.seen[0].1 += oldest;
        }
    }

    /// How long after its time an event is to be kept. A leap counts until all from before it have had their due.
    pub(super) fn stretch(&self, retention: Duration, now: Duration) -> Duration {
        retention
            + self
                .seen
                .iter()
                .filter(|(at, _)| now - *at < retention)
                .map(|(_, leap)| leap)
                .sum::<Duration>()
    }
}

#[cfg(test)]
#[test]
fn a_leap_ahead_counts_for_one_retention_and_one_back_not_at_all() {
    let (mut leaps, seconds) = (ClockJumps::default(), Duration::from_secs);
    for (now, wall) in [(0, 100), (1, 1101), (2, 102), (3, 103)] {
        leaps.look(seconds(now), Timestamp(wall * 1000));
    }
    assert_eq!(
        [60, 61].map(|now| leaps.stretch(seconds(60), seconds(now))),
        [seconds(1060), seconds(60)]
    );
}

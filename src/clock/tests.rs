//! Tests how a node treats a jump of its machine's clock: the states' majority rule, against a
//! mock, and the filter in `SteadyClock`, against a fake clock.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_states::{Clock, Rig, Trace};
use parking_lot::Mutex;

use super::{ClockCheck, MockClockIo, Readings, SteadyClock};
use crate::model::Timestamp;

crate::scenarios::scenarios!(a_jump_is_believed_only_when_a_majority_of_three_has_it);

const DAY: i64 = 86_400;

fn a_jump_is_believed_only_when_a_majority_of_three_has_it() -> Trace {
    let mut clocks = MockClockIo::new();
    let trace = Trace::new();
    let [a, b] = [trace.clone(), trace.clone()];
    clocks.expect_read_clocks().return_const(());
    clocks.expect_adopt_machine_time().returning(move || a.note("adopt"));
    clocks.expect_adopt_majority_time().returning(move |time| b.note(format!("follow {}", time.0)));
    let mut rig = Rig::with_trace(ClockCheck { io: Box::new(clocks) }, trace);
    // Each case: its name, this machine's time and the other machines' times in milliseconds, and
    // the number of members. The node's own time is always 1000.
    let cases: [(&str, u64, &[u64], usize); _] = [
        ("alone", 90_000, &[], 1),
        ("both of two", 90_000, &[90_000], 2),
        ("one of three", 90_000, &[1000, 1100], 3),
        ("one each", 90_000, &[1000], 3),
        ("two of three", 90_000, &[1000, 91_000], 3),
        ("no jump", 1000, &[1000, 91_000], 3),
    ];
    for (case, own, others, members) in cases {
        rig.trace().note(case);
        let others = others.iter().copied().map(Timestamp).collect();
        rig.send(Readings { steady: Timestamp(1000), machine: Timestamp(own), others, members });
    }
    rig.trace()
}

/// Holds the monotonic time, and how far the time of day is from the true time, both in seconds.
#[derive(Default)]
struct FakeMachineClock(Mutex<(i64, i64)>);

/// The true Unix time, in seconds, at monotonic time 0.
const START: i64 = 1_800_000_000;

impl Clock for FakeMachineClock {
    fn now(&self) -> Duration {
        Duration::from_secs(self.0.lock().0 as u64)
    }

    fn wall(&self) -> SystemTime {
        let (now, error) = *self.0.lock();
        SystemTime::UNIX_EPOCH + Duration::from_secs((START + now + error) as u64)
    }
}

/// Steps a machine's clock through `moments`, each a monotonic time and the clock's error then.
/// Returns the error of the node's time at each. All values are in seconds.
fn node_clock_errors<const N: usize>(moments: [(i64, i64); N]) -> [i64; N] {
    let machine = Arc::new(FakeMachineClock::default());
    let clock = SteadyClock::new(machine.clone());
    moments.map(|moment| {
        *machine.0.lock() = moment;
        Timestamp::from(clock.wall()).0 as i64 / 1000 - START - moment.0
    })
}

#[test]
fn a_jump_that_is_corrected_within_15_minutes_is_never_seen() {
    for jump in [DAY, -DAY, 365 * DAY, -365 * DAY] {
        assert_eq!(
            node_clock_errors([(1, jump), (900, jump), (901, 0), (902, jump), (1801, jump)]),
            [0; 5]
        );
    }
}

#[test]
fn a_longer_jump_is_adopted_and_its_correction_is_taken_at_once() {
    assert_eq!(node_clock_errors([(1, DAY), (901, DAY), (902, 0), (903, DAY)]), [0, DAY, 0, 0]);
}

#[test]
fn small_steps_are_followed_and_a_second_jump_starts_the_wait_again() {
    assert_eq!(
        node_clock_errors([(1, 2), (2, 4), (3, DAY), (600, 2 * DAY), (903, 2 * DAY)]),
        [2, 4, 4, 4, 4]
    );
}

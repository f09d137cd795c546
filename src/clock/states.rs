//! The states of the clock subsystem, which decide whether the node uses its machine's clock.
//!
//! In a cluster of three or more, a time on which a majority agrees wins. Without such a majority,
//! the node's `SteadyClock` ignores a jump of the machine's clock until the jump has lasted 15
//! minutes, and the states only log that.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{ClockCheck, Readings};
use crate::model::{Timestamp, limits};

/// The timer for the next reading of the clocks.
const READ: &str = "read";
/// This many readings after a start are taken at the shorter `FIRST_CLOCK_CHECK_INTERVAL`.
const FIRST_READINGS: u32 = 20;

type Cx<'a, 'b> = &'a mut Context<'b, ClockCheck>;

impl Subsystem for ClockCheck {
    const NAME: &'static str = "clock";
    type Message = Readings;
    fn initial(&mut self) -> Target<Self> {
        Believed.into()
    }
}

fn distance(one: Timestamp, other: Timestamp) -> Duration {
    one.since(other).max(other.since(one))
}

impl Readings {
    /// A time on which a majority of the members agrees, preferring this machine's own. `None` if
    /// there is none, or if the cluster has fewer than three members.
    fn majority_time(&self) -> Option<Timestamp> {
        let all = || [self.machine].into_iter().chain(self.others.iter().copied());
        let has_majority = |time: &Timestamp| {
            2 * all().filter(|it| distance(*it, *time) <= limits::CLOCK_AGREEMENT).count()
                > self.members
        };
        all().find(has_majority).filter(|_| self.members >= 3)
    }
}

/// The parent state, which reads the clocks periodically.
#[derive(Debug, Default)]
pub(super) struct Comparing {
    /// How many readings have arrived since the start.
    readings: u32,
}

impl Comparing {
    /// Corrects the node's time if the readings call for it, and schedules the next reading.
    /// Returns whether the node now uses its machine's clock.
    fn apply_readings(&mut self, readings: &Readings, cx: Cx) -> bool {
        self.readings = self.readings.saturating_add(1);
        let period = if self.readings < FIRST_READINGS {
            limits::FIRST_CLOCK_CHECK_INTERVAL
        } else {
            limits::CLOCK_CHECK_INTERVAL
        };
        cx.start_timer(READ, period);
        let has_jumped = distance(readings.steady, readings.machine) > limits::CLOCK_JUMP_THRESHOLD;
        match readings.majority_time() {
            Some(time) if time != readings.machine => cx.subsystem.io.adopt_majority_time(time),
            _ if !has_jumped => return true,
            Some(_) => {
                cx.subsystem.io.adopt_machine_time();
                return true;
            }
            None => {}
        }
        false
    }
}

impl State<ClockCheck> for Comparing {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.read_clocks();
    }

    fn handle(&mut self, event: Event<Readings>, cx: Cx) -> Outcome<ClockCheck> {
        match event {
            Timer(READ) => cx.subsystem.io.read_clocks(),
            Message(readings) => match self.apply_readings(&readings, cx) {
                true if cx.is_active::<Ignored>() => {
                    tracing::info!(clock = %readings.machine, "the node uses this machine's clock again");
                    return goto(Believed);
                }
                false if cx.is_active::<Believed>() => {
                    tracing::warn!(
                        clock = %readings.machine,
                        "this machine's clock has jumped, or differs from the other nodes', so it is ignored for now"
                    );
                    return goto(Ignored);
                }
                _ => {}
            },
            other => return Parent(other),
        }
        Handled
    }
}

/// The node uses its machine's clock.
#[derive(Debug)]
pub(super) struct Believed;

impl State<ClockCheck> for Believed {
    type Parent = Comparing;
}

/// The node ignores its machine's clock. It uses the majority's time, or else continues by the
/// monotonic clock.
#[derive(Debug)]
pub(super) struct Ignored;

impl State<ClockCheck> for Ignored {
    type Parent = Comparing;
}

//! Whether the node believes its machine's clock.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{ClockCheck, Readings};
use crate::model::{Timestamp, limits};

const READ: &str = "read";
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
    /// A time that a majority of three or more members has: this machine's, if that is one.
    fn agreed(&self) -> Option<Timestamp> {
        let all = || [self.own].into_iter().chain(self.others.iter().copied());
        let has_majority = |time: &Timestamp| {
            2 * all().filter(|it| distance(*it, *time) <= limits::CLOCK_AGREEMENT).count()
                > self.members
        };
        all().find(has_majority).filter(|_| self.members >= 3)
    }
}

#[derive(Debug, Default)]
pub(super) struct Comparing {
    readings: u32,
}

impl Comparing {
    /// Acts on the readings, and says whether the node now goes by its machine's clock.
    fn judge(readings: &Readings, cx: Cx) -> bool {
        let count = &mut cx.ancestors.get::<Comparing>().readings;
        *count = count.saturating_add(1);
        let period = if *count < FIRST_READINGS {
            limits::FIRST_CLOCK_CHECK_INTERVAL
        } else {
            limits::CLOCK_CHECK_INTERVAL
        };
        cx.start_timer(READ, period);
        let has_jumped = distance(readings.steady, readings.own) > limits::CLOCK_JUMP_THRESHOLD;
        match readings.agreed() {
            Some(time) if time != readings.own => cx.subsystem.clocks.follow(time),
            _ if !has_jumped => return true,
            Some(_) => {
                cx.subsystem.clocks.adopt();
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
        cx.subsystem.clocks.read();
    }

    fn handle(&mut self, event: Event<Readings>, cx: Cx) -> Outcome<ClockCheck> {
        let Timer(READ) = event else { return Parent(event) };
        cx.subsystem.clocks.read();
        Handled
    }
}

/// The node goes by its machine's clock.
#[derive(Debug)]
pub(super) struct Believed;

impl State<ClockCheck> for Believed {
    type Parent = Comparing;

    fn handle(&mut self, event: Event<Readings>, cx: Cx) -> Outcome<ClockCheck> {
        let Message(readings) = event else { return Parent(event) };
        if Comparing::judge(&readings, cx) {
            return Handled;
        }
        tracing::warn!(
            clock = %readings.own,
            "this machine's clock has jumped, or differs from the other nodes', so it is ignored for now"
        );
        goto(Ignored)
    }
}

/// The node goes by its monotonic clock, or by the majority's time.
#[derive(Debug)]
pub(super) struct Ignored;

impl State<ClockCheck> for Ignored {
    type Parent = Comparing;

    fn handle(&mut self, event: Event<Readings>, cx: Cx) -> Outcome<ClockCheck> {
        let Message(readings) = event else { return Parent(event) };
        if !Comparing::judge(&readings, cx) {
            return Handled;
        }
        tracing::info!(clock = %readings.own, "the node goes by this machine's clock again");
        goto(Believed)
    }
}

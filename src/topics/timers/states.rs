//! The states of the timers subsystem. `Running` is the parent of `Standby` and `Leading`, which is the parent of
//! `Waiting`, `Releasing` and `Pausing`. One release is in flight at a time, which leaves room for senders.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{ReleaseOutcome, Timers, TimersMessage};
use crate::consensus::Role;
use crate::model::{Timestamp, limits};

type Cx<'a, 'b> = &'a mut Context<'b, Timers>;

impl Subsystem for Timers {
    const NAME: &'static str = "timers";
    type Message = TimersMessage;

    fn initial(&mut self) -> Target<Self> {
        Standby.into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Running {
    /// When the subsystem started, on the monotonic clock.
    started: Duration,
}

impl State<Timers> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        self.started = cx.now();
    }

    fn handle(&mut self, event: Event<TimersMessage>, _: Cx) -> Outcome<Timers> {
        match event {
            Message(TimersMessage::Role(Role::Leading { .. })) => goto(Waiting),
            Message(TimersMessage::Role(_)) => goto(Standby),
            Message(_) => Handled,
            other => Parent(other),
        }
    }
}

/// This node is not the leader.
#[derive(Debug)]
pub(super) struct Standby;

impl State<Timers> for Standby {
    type Parent = Running;
}

#[derive(Debug, Default)]
pub(super) struct Leading {
    /// The pause after the last release, if that failed.
    backoff: Duration,
}

impl State<Timers> for Leading {
    type Parent = Running;
}

/// Waits until something is due.
#[derive(Debug)]
pub(super) struct Waiting;

fn time_until_due(cx: Cx) -> Option<Duration> {
    Some(cx.subsystem.io.next_due()?.since(cx.wall().into()))
}

impl State<Timers> for Waiting {
    type Parent = Leading;

    fn enter(&mut self, cx: Cx) {
        // The time of day may be corrected, and a snapshot may be installed, so no wait is long.
        let wait = time_until_due(cx).unwrap_or(Duration::MAX).min(limits::SECOND);
        cx.timeout(wait);
    }

    fn handle(&mut self, event: Event<TimersMessage>, cx: Cx) -> Outcome<Timers> {
        match event {
            Timeout | Message(TimersMessage::TimerSet)
                if time_until_due(cx) == Some(Duration::ZERO) =>
            {
                goto(Releasing)
            }
            Timeout | Message(TimersMessage::TimerSet) => {
                self.enter(cx);
                Handled
            }
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
pub(super) struct Releasing;

impl State<Timers> for Releasing {
    type Parent = Leading;

    fn enter(&mut self, cx: Cx) {
        let (now, started) = (Timestamp::from(cx.wall()), cx.ancestors.get::<Running>().started);
        cx.subsystem.io.release(now.minus(cx.now() - started), now);
    }

    fn handle(&mut self, event: Event<TimersMessage>, cx: Cx) -> Outcome<Timers> {
        let Message(TimersMessage::Released(outcome)) = event else { return Parent(event) };
        let (backoff, (shortest, longest)) =
            (&mut cx.ancestors.get::<Leading>().backoff, limits::RELEASE_RETRY_DELAY);
        *backoff = if outcome == ReleaseOutcome::Failed {
            (*backoff * 2).clamp(shortest, longest)
        } else {
            Duration::ZERO
        };
        match outcome {
            ReleaseOutcome::Unfinished => goto(Waiting),
            ReleaseOutcome::Finished => goto(Pausing(limits::RELEASE_INTERVAL)),
            ReleaseOutcome::Failed => goto(Pausing(*backoff)),
        }
    }
}

/// Releases nothing for this long.
#[derive(Debug)]
pub(super) struct Pausing(Duration);

impl State<Timers> for Pausing {
    type Parent = Leading;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(self.0);
    }

    fn handle(&mut self, event: Event<TimersMessage>, _: Cx) -> Outcome<Timers> {
        if let Timeout = event { goto(Waiting) } else { Parent(event) }
    }
}

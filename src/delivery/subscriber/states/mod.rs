//! When to read, send and save, and how fast to send. [`failures`] judges what comes back.

mod down;
mod failures;

use std::time::Duration;

use nightdesk_states::prelude::*;

use self::down::Down;
use self::failures::{FailureCause, RecentFailures};
use super::tracker::Scan;
use super::{Subscriber, SubscriberMessage};
use crate::model::{Timestamp, limits};
use crate::planted;

const SAVE: &str = "save";
const DUE: &str = "due";
const PACE: &str = "pace";
const RESCAN: &str = "rescan";
const FIRST_WINDOW: usize = 2;

type Cx<'a, 'b> = &'a mut Context<'b, Subscriber>;

impl Subsystem for Subscriber {
    const NAME: &'static str = "subscriber";
    type Message = SubscriberMessage;

    fn initial(&mut self) -> Target<Self> {
        if self.ledger.halt().is_some() {
            Halted.into()
        } else if self.ledger.is_down() {
            Down::new(Duration::ZERO).into()
        } else {
            Delivering.into()
        }
    }
}

/// Keeps the ledger in step with the topic and the log. Its children decide what is sent.
#[derive(Debug, Default)]
pub(super) struct Running {
    scanning: bool,
    saving: bool,
    failures: RecentFailures,
    /// When the subscription's rate allows the next request.
    next_slot: Duration,
    /// Until when the subscriber has last asked to be left alone.
    quiet_until: Duration,
}

/// Whether the subscription goes on, and what an attempt has shown.
enum RecordedAttempt {
    Fine(Option<FailureCause>),
    Other(Outcome<Subscriber>),
}

impl State<Subscriber> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        let now = cx.wall().into();
        cx.subsystem.ledger.read_clock(now);
        self.failures = RecentFailures::resumed(&cx.subsystem.ledger);
    }
}

/// For the states that send.
fn book(event: Event<SubscriberMessage>, cx: Cx, excused: bool) -> RecordedAttempt {
    match enter_in_books(event, cx, excused) {
        RecordedAttempt::Fine(_) if cx.subsystem.ledger.halt().is_some() => {
            RecordedAttempt::Other(goto(Halted))
        }
        booked => booked,
    }
}

fn enter_in_books(event: Event<SubscriberMessage>, cx: Cx, excused: bool) -> RecordedAttempt {
    let (now, moment) = (Timestamp::from(cx.wall()), cx.now());
    let (running, it) = (cx.ancestors.get::<Running>(), &mut *cx.subsystem);
    it.ledger.read_clock(now);
    match event {
        Message(SubscriberMessage::Sent(offset, attempt, remarks)) => {
            planted::trigger(planted::Place::Subscription, it.spec.name.as_str().as_bytes());
            running.quiet_until =
                remarks.retry_after.map_or(running.quiet_until, |wait| moment + wait);
            let finding = running.failures.judge(it, offset, attempt, remarks, excused, now);
            if finding == Some(FailureCause::Up) {
                running.quiet_until = Duration::ZERO;
            }
            return RecordedAttempt::Fine(finding);
        }
        Message(SubscriberMessage::Errands(errands)) => {
            return RecordedAttempt::Fine(
                it.ledger.take_up(errands).then_some(FailureCause::Urged),
            );
        }
        Timer(PACE) | Message(SubscriberMessage::Release(_)) => {}
        Message(SubscriberMessage::Range { first, next }) => it.ledger.keep(first, next),
        Message(SubscriberMessage::Scanned(scan, events)) => {
            running.scanning = false;
            it.ledger.scanned(scan, events);
        }
        Message(SubscriberMessage::ScanFailed) => cx.start_timer(RESCAN, limits::REREAD),
        Timer(RESCAN) => running.scanning = false,
        Message(SubscriberMessage::Saved) => {
            running.saving = false;
            it.ledger.saved();
        }
        // Its successor starts from what the log has.
        Message(SubscriberMessage::NotSaved) => return RecordedAttempt::Other(Stopped),
        Timer(SAVE) => save(cx),
        Timer(DUE) => it.ledger.wake(now),
        Stop => return RecordedAttempt::Other(goto(Finishing::default())),
        other => return RecordedAttempt::Other(Parent(other)),
    }
    RecordedAttempt::Fine(None)
}

fn save(cx: Cx) {
    let (running, it) = (cx.ancestors.get::<Running>(), &mut *cx.subsystem);
    if it.ledger.has_unsaved() && !std::mem::replace(&mut running.saving, true) {
        let (advance, notes) = it.ledger.advance();
        it.courier.save(advance, notes);
        cx.cancel_timer(SAVE);
    }
}

/// False if there is none, or another is under way.
fn scan(scan: Option<Scan>, cx: Cx) -> bool {
    let scan =
        scan.filter(|_| !std::mem::replace(&mut cx.ancestors.get::<Running>().scanning, true));
    scan.inspect(|scan| cx.subsystem.courier.scan(*scan)).is_some()
}

/// Sends until `window` events are on their way, and sets going whatever else is called for.
fn work(window: usize, cx: Cx) {
    let now = cx.now();
    let (next_slot, Subscriber { ledger, courier, spec, .. }) =
        (&mut cx.ancestors.get::<Running>().next_slot, &mut *cx.subsystem);
    let mut pause = None;
    while ledger.flying() < window {
        let Some(oldest) = ledger.ready().next() else { break };
        if *next_slot > now {
            pause = Some(*next_slot - now);
            break;
        }
        let Some(parcel) = ledger.take(oldest) else { break };
        courier.send(parcel);
        if let Some(interval) = spec.interval() {
            *next_slot = now.saturating_sub(limits::RATE_SLACK).max(*next_slot) + interval;
        }
    }
    let (wanted, due) = (spec.concurrency as usize, ledger.next_due());
    scan(ledger.scan(wanted), cx);
    settle(cx);
    if let Some(due) = due {
        cx.start_timer(DUE, due.since(cx.wall().into()));
    }
    if let Some(pause) = pause {
        cx.start_timer(PACE, pause);
    }
}

/// Saves now if something waits for that, and else soon.
fn settle(cx: Cx) {
    if cx.subsystem.ledger.is_held_up_by_unsaved() {
        save(cx);
    }
    if cx.subsystem.ledger.has_unsaved() && !cx.timer_is_running(SAVE) {
        cx.start_timer(SAVE, limits::SAVE_DELAY);
    }
}

fn concurrency(cx: Cx) -> usize {
    cx.subsystem.spec.concurrency as usize
}

#[derive(Debug)]
pub(super) struct Delivering;

impl State<Subscriber> for Delivering {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        work(concurrency(cx), cx);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        match book(event, cx, false) {
            RecordedAttempt::Fine(Some(FailureCause::Down)) => {
                return goto(Down::new(limits::FIRST_PROBE));
            }
            RecordedAttempt::Fine(_) => work(concurrency(cx), cx),
            RecordedAttempt::Other(outcome) => return outcome,
        }
        Handled
    }
}

/// The subscriber is just back. Each success widens the window by one, which doubles it each round.
#[derive(Debug)]
pub(super) struct Ramping {
    window: usize,
}

impl State<Subscriber> for Ramping {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.ledger.set_down(false);
        work(self.window.min(concurrency(cx)), cx);
        cx.timeout(limits::RAMP_PATIENCE);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        if let Timeout = event {
            // Or else a few events that hang would fill the window.
            self.window += 1;
            cx.timeout(limits::RAMP_PATIENCE);
        } else {
            match book(event, cx, false) {
                RecordedAttempt::Fine(Some(FailureCause::Down)) => {
                    return goto(Down::new(limits::FIRST_PROBE));
                }
                RecordedAttempt::Fine(Some(FailureCause::Up)) => self.window += 1,
                RecordedAttempt::Fine(_) => {}
                RecordedAttempt::Other(outcome) => return outcome,
            }
        }
        if self.window >= concurrency(cx) {
            return goto(Delivering);
        }
        work(self.window, cx);
        Handled
    }
}

/// By an operator, or by a `disable_on` status. It sends nothing, and still keeps the books.
#[derive(Debug)]
pub(super) struct Halted;

impl State<Subscriber> for Halted {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        settle(cx);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        let excused = cx.subsystem.ledger.is_down();
        match enter_in_books(event, cx, excused) {
            RecordedAttempt::Fine(Some(finding @ (FailureCause::Up | FailureCause::Down))) => {
                cx.subsystem.ledger.set_down(finding == FailureCause::Down)
            }
            RecordedAttempt::Fine(_) => {}
            RecordedAttempt::Other(outcome) => return outcome,
        }
        if cx.subsystem.ledger.halt().is_none() {
            return Outcome::Goto(cx.subsystem.initial());
        }
        settle(cx);
        Handled
    }
}

/// Sends nothing more. It waits a little for what is on its way, so that little is sent twice.
#[derive(Debug, Default)]
pub(super) struct Finishing {
    out_of_time: bool,
}

impl Finishing {
    fn go_on(&self, cx: Cx) -> Outcome<Subscriber> {
        if cx.subsystem.ledger.flying() > 0 && !self.out_of_time {
            return Handled;
        }
        save(cx);
        if cx.ancestors.get::<Running>().saving { Handled } else { Stopped }
    }
}

impl State<Subscriber> for Finishing {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        let idle = cx.subsystem.ledger.flying() == 0;
        cx.timeout(if idle { Duration::ZERO } else { limits::FINISH_DELIVERIES });
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        let excused = cx.subsystem.ledger.is_down();
        match event {
            Timeout if self.out_of_time => return Stopped,
            Timeout => {
                self.out_of_time = true;
                cx.timeout(limits::FINISH_DELIVERIES);
            }
            Stop => {}
            other => match enter_in_books(other, cx, excused) {
                RecordedAttempt::Fine(Some(finding @ (FailureCause::Up | FailureCause::Down))) => {
                    cx.subsystem.ledger.set_down(finding == FailureCause::Down)
                }
                RecordedAttempt::Fine(_) => {}
                RecordedAttempt::Other(outcome) => return outcome,
            },
        }
        self.go_on(cx)
    }
}

//! When to read, send and save, and how fast to send. [`failures`] judges what comes back.

mod failures;

use std::time::Duration;

use nightdesk_states::prelude::*;

use self::failures::{Failures, Finding};
use super::ledger::Scan;
use super::{Attempt, Report, Subscriber};
use crate::model::{Offset, Timestamp, limits};

const SAVE: &str = "save";
const DUE: &str = "due";
const RESCAN: &str = "rescan";
const FIRST_WINDOW: usize = 2;

type Cx<'a, 'b> = &'a mut Context<'b, Subscriber>;

impl Subsystem for Subscriber {
    const NAME: &'static str = "subscriber";
    type Message = Report;

    fn initial(&mut self) -> Target<Self> {
        if self.ledger.is_down() { Down::new(Duration::ZERO).into() } else { Delivering.into() }
    }
}

/// Keeps the ledger in step with the topic and the log. Its children decide what is sent.
#[derive(Debug, Default)]
pub(super) struct Running {
    scanning: bool,
    saving: bool,
    failures: Failures,
}

/// Whether the subscription goes on, and what an attempt has shown.
enum Booked {
    Fine(Option<Finding>),
    Other(Outcome<Subscriber>),
}

impl State<Subscriber> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        self.failures = Failures::resumed(&cx.subsystem.ledger);
    }
}

/// Enters an event in the books.
fn book(event: Event<Report>, cx: Cx, excused: bool) -> Booked {
    let now = Timestamp::from(cx.wall());
    let (running, it) = (cx.ancestors.get::<Running>(), &mut *cx.subsystem);
    match event {
        Message(Report::Sent(offset, attempt)) => {
            return Booked::Fine(running.failures.judge(it, offset, attempt, excused, now));
        }
        Message(Report::Range { first, next }) => it.ledger.keep(first, next),
        Message(Report::Scanned(scan, events)) => {
            running.scanning = false;
            it.ledger.scanned(scan, events);
        }
        Message(Report::ScanFailed) => cx.start_timer(RESCAN, limits::REREAD),
        Timer(RESCAN) => running.scanning = false,
        Message(Report::Saved) => {
            running.saving = false;
            it.ledger.saved();
        }
        // Its successor starts from what the log has.
        Message(Report::NotSaved) => return Booked::Other(Stopped),
        Timer(SAVE) => save(cx),
        Timer(DUE) => it.ledger.wake(now),
        Stop => return Booked::Other(goto(Finishing::default())),
        other => return Booked::Other(Parent(other)),
    }
    Booked::Fine(None)
}

fn save(cx: Cx) {
    let (running, it) = (cx.ancestors.get::<Running>(), &mut *cx.subsystem);
    if it.ledger.has_unsaved() && !std::mem::replace(&mut running.saving, true) {
        it.courier.save(it.ledger.advance());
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
    let Subscriber { ledger, courier, spec, .. } = &mut *cx.subsystem;
    while ledger.flying() < window {
        let oldest = ledger.ready().next();
        let Some(parcel) = oldest.and_then(|offset| ledger.take(offset)) else { break };
        courier.send(parcel);
    }
    let (wanted, due) = (spec.concurrency as usize, ledger.next_due());
    scan(ledger.scan(wanted), cx);
    if cx.subsystem.ledger.is_held_up_by_unsaved() {
        save(cx);
    }
    if cx.subsystem.ledger.has_unsaved() && !cx.timer_is_running(SAVE) {
        cx.start_timer(SAVE, limits::SAVE_DELAY);
    }
    if let Some(due) = due {
        cx.start_timer(DUE, due.since(cx.wall().into()));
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

    fn handle(&mut self, event: Event<Report>, cx: Cx) -> Outcome<Subscriber> {
        match book(event, cx, false) {
            Booked::Fine(Some(Finding::Down)) => return goto(Down::new(limits::FIRST_PROBE)),
            Booked::Fine(_) => work(concurrency(cx), cx),
            Booked::Other(outcome) => return outcome,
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

    fn handle(&mut self, event: Event<Report>, cx: Cx) -> Outcome<Subscriber> {
        if let Timeout = event {
            // Or else a few events that hang would fill the window.
            self.window += 1;
            cx.timeout(limits::RAMP_PATIENCE);
        } else {
            match book(event, cx, false) {
                Booked::Fine(Some(Finding::Down)) => return goto(Down::new(limits::FIRST_PROBE)),
                Booked::Fine(Some(Finding::Up)) => self.window += 1,
                Booked::Fine(None) => {}
                Booked::Other(outcome) => return outcome,
            }
        }
        if self.window >= concurrency(cx) {
            return goto(Delivering);
        }
        work(self.window, cx);
        Handled
    }
}

/// One probe at a time, with an old event and a new one by turns. No failure costs a retry.
#[derive(Debug)]
pub(super) struct Down {
    pause: Duration,
    probe: Probe,
    last: Option<Offset>,
    last_old: Option<Offset>,
    new_is_next: bool,
    eager_until: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Probe {
    Pausing,
    /// For the event to probe with.
    Reading,
    Flying(Offset),
}

impl Down {
    fn new(pause: Duration) -> Self {
        Down {
            pause,
            probe: Probe::Pausing,
            last: None,
            last_old: None,
            new_is_next: false,
            eager_until: Duration::ZERO,
        }
    }

    fn pause(&mut self, cx: Cx) {
        self.probe = Probe::Pausing;
        cx.timeout(self.pause);
        self.pause = (self.pause * 2).clamp(limits::FIRST_PROBE, limits::SLOWEST_PROBE);
    }

    /// Reads first, for the newest event, or because the ready ones have all had their turn.
    fn prepare(&mut self, cx: Cx) {
        let ledger = &cx.subsystem.ledger;
        let onward = || ledger.scan(usize::MAX).filter(|_| ledger.newest_untried().is_none());
        let wanted = if self.new_is_next { ledger.scan_ahead() } else { onward() };
        if scan(wanted, cx) { self.probe = Probe::Reading } else { self.send(cx) }
    }

    fn send(&mut self, cx: Cx) {
        let Subscriber { ledger, courier, spec, .. } = &mut *cx.subsystem;
        let new = ledger.newest_untried().filter(|_| self.new_is_next);
        let after = |last: Option<Offset>| {
            last.and_then(|it| ledger.ready_after(it)).or_else(|| ledger.ready().next())
        };
        let old = after(self.last_old);
        let old = if old == self.last { after(old) } else { old };
        let has_room = ledger.flying() < spec.concurrency as usize;
        let Some(parcel) = new.or(old).filter(|_| has_room).and_then(|offset| ledger.take(offset))
        else {
            return self.pause(cx);
        };
        self.last_old = if new.is_some() { self.last_old } else { old };
        (self.probe, self.new_is_next) = (Probe::Flying(parcel.offset), !self.new_is_next);
        self.last = Some(parcel.offset);
        courier.send(parcel);
    }
}

impl State<Subscriber> for Down {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.ledger.set_down(true);
        self.eager_until = cx.now() + limits::EAGER_PROBES;
        self.pause(cx);
        work(0, cx);
    }

    fn handle(&mut self, event: Event<Report>, cx: Cx) -> Outcome<Subscriber> {
        let awaited = match (&event, self.probe) {
            (Timeout, _) => {
                self.prepare(cx);
                return Handled;
            }
            (Message(Report::Scanned(..) | Report::ScanFailed), Probe::Reading) => true,
            (Message(Report::Sent(offset, _)), Probe::Flying(probe)) => *offset == probe,
            _ => false,
        };
        // It answers, so the events may be to blame, and a good one may be among the untried.
        let refuses =
            matches!(event, Message(Report::Sent(_, Attempt::Answered(..=428 | 430..=501))));
        if refuses && cx.now() < self.eager_until && cx.subsystem.ledger.newest_untried().is_some()
        {
            self.pause = limits::FIRST_PROBE;
        }
        match book(event, cx, true) {
            Booked::Fine(Some(Finding::Up)) => {
                let Subscriber { topic, spec, .. } = &*cx.subsystem;
                tracing::info!(%topic, subscription = %spec.name, "the subscriber is back");
                return goto(Ramping { window: FIRST_WINDOW });
            }
            Booked::Fine(_) if awaited && self.probe == Probe::Reading => self.send(cx),
            Booked::Fine(_) if awaited => self.pause(cx),
            Booked::Fine(_) => {}
            Booked::Other(outcome) => return outcome,
        }
        work(0, cx);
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

    fn handle(&mut self, event: Event<Report>, cx: Cx) -> Outcome<Subscriber> {
        let excused = cx.subsystem.ledger.is_down();
        match event {
            Timeout if self.out_of_time => return Stopped,
            Timeout => {
                self.out_of_time = true;
                cx.timeout(limits::FINISH_DELIVERIES);
            }
            Stop => {}
            other => match book(other, cx, excused) {
                Booked::Fine(Some(finding)) => {
                    cx.subsystem.ledger.set_down(finding == Finding::Down)
                }
                Booked::Fine(None) => {}
                Booked::Other(outcome) => return outcome,
            },
        }
        self.go_on(cx)
    }
}

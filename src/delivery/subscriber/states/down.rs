//! Probing a subscriber that is down.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::failures::FailureCause;
use super::{Cx, FIRST_WINDOW, Ramping, RecordedAttempt, Running, book, scan, work};
use crate::delivery::subscriber::{AttemptResult, Subscriber, SubscriberMessage};
use crate::model::{Offset, limits};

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
    pub(super) fn new(pause: Duration) -> Self {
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
        let asked = cx.ancestors.get::<Running>().quiet_until.saturating_sub(cx.now());
        // The first is at once after a start.
        let paced =
            cx.subsystem.spec.interval().filter(|_| !self.pause.is_zero()).unwrap_or_default();
        cx.timeout(self.pause.max(asked).max(paced));
        self.pause = (self.pause * 2).clamp(limits::FIRST_PROBE, limits::SLOWEST_PROBE);
    }

    /// Reads first, for the newest event, or because the ready ones have all had their turn.
    fn prepare(&mut self, cx: Cx) {
        let now = cx.wall().into();
        cx.subsystem.ledger.wake(now);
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

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        let awaited = match (&event, self.probe) {
            (Timeout, _) => {
                self.prepare(cx);
                return Handled;
            }
            (
                Message(SubscriberMessage::Scanned(..) | SubscriberMessage::ScanFailed),
                Probe::Reading,
            ) => true,
            (Message(SubscriberMessage::Sent(offset, ..)), Probe::Flying(probe)) => {
                *offset == probe
            }
            _ => false,
        };
        // It answers, so the events may be to blame, and a good one may be among the untried.
        let refuses = matches!(
            event,
            Message(SubscriberMessage::Sent(_, AttemptResult::Answered(..=428 | 430..=501), _))
        );
        if refuses && cx.now() < self.eager_until && cx.subsystem.ledger.newest_untried().is_some()
        {
            self.pause = limits::FIRST_PROBE;
        }
        match book(event, cx, true) {
            RecordedAttempt::Fine(Some(FailureCause::Up)) => {
                let Subscriber { topic, spec, .. } = &*cx.subsystem;
                tracing::info!(%topic, subscription = %spec.name, "the subscriber is back");
                return goto(Ramping { window: FIRST_WINDOW });
            }
            RecordedAttempt::Fine(Some(FailureCause::Urged)) if self.probe == Probe::Pausing => {
                cx.ancestors.get::<Running>().quiet_until = Duration::ZERO;
                self.pause = limits::FIRST_PROBE;
                cx.timeout(Duration::ZERO);
            }
            RecordedAttempt::Fine(_) if awaited && self.probe == Probe::Reading => self.send(cx),
            RecordedAttempt::Fine(_) if awaited => self.pause(cx),
            RecordedAttempt::Fine(_) => {}
            RecordedAttempt::Other(outcome) => return outcome,
        }
        work(0, cx);
        Handled
    }
}

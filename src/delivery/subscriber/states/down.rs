//! The `Down` state of a subscription's actor: the subscriber (the service that receives
//! deliveries) is in an outage. The state sends one event at a time as a probe, and moves to
//! `Ramping` when a delivery succeeds.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Cx, FIRST_WINDOW, Ramping, Running, send_and_schedule, start_read};
use crate::delivery::subscriber::subsystem::SubscriberSignal;
use crate::delivery::subscriber::tracker::{DeliveryTracker, Read};
use crate::delivery::subscriber::{Subscriber, SubscriberMessage};
use crate::model::{Offset, limits};

/// Probes alternate between an old event and the newest untried one, so that a few bad events
/// cannot hide a recovery. A failure in this state uses up none of the event's retries.
#[derive(Debug)]
pub(super) struct Down {
    /// The next wait between probes. It doubles each time, up to `limits::MAX_PROBE_INTERVAL`.
    delay: Duration,
    probe: Probe,
    /// The event of the previous probe, which the next probe avoids if it can.
    last_probe: Option<Offset>,
    /// The previous old event that was probed. Old events are tried in rotation, starting after it.
    last_old: Option<Offset>,
    /// Whether the next probe should use the newest untried event.
    new_is_next: bool,
    /// Until this time on the actor's clock, a refused probe resets `delay` to its minimum while
    /// untried events remain.
    eager_until: Duration,
}

/// The stage that the current probe has reached.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Probe {
    /// Waiting for the state's timeout, which starts the probe.
    Waiting,
    /// Waiting for a scan of the topic to supply an event to probe with.
    Reading,
    /// Waiting for the result of sending this event.
    InFlight(Offset),
}

impl Down {
    /// `delay` is the wait before the first probe.
    pub(super) fn new(delay: Duration) -> Self {
        Down {
            delay,
            probe: Probe::Waiting,
            last_probe: None,
            last_old: None,
            new_is_next: false,
            eager_until: Duration::ZERO,
        }
    }

    /// Waits for the longest of the backoff, the subscriber's `Retry-After` and the interval of the
    /// subscription's rate limit.
    fn schedule_probe(&mut self, cx: Cx) {
        self.probe = Probe::Waiting;
        let retry_after_wait =
            cx.ancestors.get::<Running>().retry_after_until.saturating_sub(cx.now());
        // A zero delay means that the actor has just started or resumed. The rate limit does not
        // hold up that first probe.
        let rate_interval =
            cx.subsystem.spec.interval().filter(|_| !self.delay.is_zero()).unwrap_or_default();
        cx.timeout(self.delay.max(retry_after_wait).max(rate_interval));
        self.delay = (self.delay * 2).clamp(limits::MIN_PROBE_INTERVAL, limits::MAX_PROBE_INTERVAL);
    }

    /// Sends a probe, after a scan of the topic if one is needed. A scan is needed to fetch the
    /// newest event, or to fetch more events once every ready one has been tried.
    fn start_probe(&mut self, cx: Cx) {
        let now = cx.wall().into();
        cx.subsystem.tracker.observe_clock(now);
        cx.subsystem.tracker.make_due_events_ready(now);
        let choose = |tracker: &DeliveryTracker| match self.new_is_next {
            true => tracker.scan_ahead().map(Read::Events),
            false => tracker.next_read(usize::MAX).filter(|_| tracker.newest_untried().is_none()),
        };
        // The read that is already in progress may be loading the only event that can be sent.
        let is_loading =
            cx.ancestors.get::<Running>().scanning && cx.subsystem.tracker.ready().next().is_none();
        if is_loading || start_read(choose, cx) {
            self.probe = Probe::Reading
        } else {
            self.send(cx)
        }
        // Choosing may have parked events, which needs a save.
        super::schedule_save(cx);
    }

    /// Picks an event and sends it. If none can be sent, waits for the next probe.
    fn send(&mut self, cx: Cx) {
        let Subscriber { tracker, client, spec, .. } = &mut *cx.subsystem;
        let new = tracker.newest_untried().filter(|_| self.new_is_next);
        let after = |last_probe: Option<Offset>| {
            last_probe.and_then(|it| tracker.ready_after(it)).or_else(|| tracker.ready().next())
        };
        let old = after(self.last_old);
        let old = if old == self.last_probe { after(old) } else { old };
        let below_concurrency = tracker.in_flight() < spec.concurrency as usize;
        let Some(outgoing) = new
            .or(old)
            .filter(|_| below_concurrency)
            .and_then(|offset| tracker.start_attempt(offset))
        else {
            return self.schedule_probe(cx);
        };
        self.last_old = if new.is_some() { self.last_old } else { old };
        (self.probe, self.new_is_next) = (Probe::InFlight(outgoing.offset), !self.new_is_next);
        self.last_probe = Some(outgoing.offset);
        client.send(outgoing);
    }
}

impl State<Subscriber> for Down {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.tracker.set_down(true);
        self.eager_until = cx.now() + limits::FAST_PROBING_PERIOD;
        self.schedule_probe(cx);
        send_and_schedule(0, cx);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        let applied = match event {
            Timeout => {
                self.start_probe(cx);
                return Handled;
            }
            Message(SubscriberMessage::Applied(applied)) => applied,
            other => return Parent(other),
        };
        // A subscriber that rejects particular events may accept an untried one, so keep probing quickly.
        if applied.was_refused
            && cx.now() < self.eager_until
            && cx.subsystem.tracker.newest_untried().is_some()
        {
            self.delay = limits::MIN_PROBE_INTERVAL;
        }
        match applied.signal {
            Some(SubscriberSignal::Up) => {
                let Subscriber { topic_name: topic, spec, .. } = &*cx.subsystem;
                tracing::info!(%topic, subscription = %spec.name, "the subscriber is back");
                return goto(Ramping { window: FIRST_WINDOW });
            }
            Some(SubscriberSignal::AttemptRequested) if self.probe == Probe::Waiting => {
                cx.ancestors.get::<Running>().retry_after_until = Duration::ZERO;
                self.delay = limits::MIN_PROBE_INTERVAL;
                cx.timeout(Duration::ZERO);
            }
            _ if applied.scan_has_ended && self.probe == Probe::Reading => self.send(cx),
            _ if applied.attempted.map(Probe::InFlight) == Some(self.probe) => {
                self.schedule_probe(cx)
            }
            _ => {}
        }
        send_and_schedule(0, cx);
        Handled
    }
}

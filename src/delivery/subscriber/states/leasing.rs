//! The `Leasing` state, in which a pull subscription's actor gives events to the workers that ask for them.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Cx, Running, WORKERS, schedule_rest, start_read};
use crate::delivery::subscriber::{Subscriber, SubscriberMessage};
use crate::model::{Rate, Timestamp, limits};

#[derive(Debug)]
pub(super) struct Leasing;

impl Leasing {
    fn serve(scan_has_ended: bool, cx: Cx) {
        let wall = Timestamp::from(cx.wall());
        cx.subsystem.tracker.make_due_events_ready(wall);
        let wanted = cx.subsystem.workers.wanted();
        start_read(|tracker| tracker.next_read(wanted), cx);
        let rate_wait = Leasing::grant(scan_has_ended, cx);
        start_read(|tracker| tracker.next_read(wanted), cx);

        let Subscriber { tracker, workers, .. } = &mut *cx.subsystem;
        if workers.has_waiters() {
            tracker.note_worker();
        }
        let unattended_in = tracker.unattended_at().map(|it| it.since(wall));
        // Just after a start, the events that make the subscription down may not have been read yet.
        if unattended_in.is_some() || !cx.ancestors.get::<Running>().scanning {
            tracker.set_unattended(unattended_in == Some(Duration::ZERO));
        }
        answer_workers(unattended_in.filter(|it| !it.is_zero()), cx);
        schedule_rest(rate_wait, cx);
    }

    /// Returns how long the subscription's `rate` holds up the next event, if it does.
    fn grant(scan_has_ended: bool, cx: Cx) -> Option<Duration> {
        let now = cx.now();
        let Running { scanning, saving, requests, .. } = cx.ancestors.get::<Running>();
        let Subscriber { tracker, workers, spec, .. } = &mut *cx.subsystem;
        let rate = spec.interval().map(|interval| Rate { interval, tolerance: limits::RATE_SLACK });
        let mut rate_wait = None;
        // A small batch could not be committed before the current save ends, and a read may fill it.
        let allows_fewer = !*saving && (!*scanning || scan_has_ended);
        workers.grant(tracker, allows_fewer, || {
            rate_wait = rate.and_then(|rate| requests.try_charge(rate, now).err());
            rate_wait.is_none()
        });
        rate_wait
    }
}

/// Sends the workers' answers that are due. It starts the timer for the next one, or for `other_wait` if that is shorter.
pub(super) fn answer_workers(other_wait: Option<Duration>, cx: Cx) {
    let now = cx.now();
    let running = cx.ancestors.get::<Running>();
    let Subscriber { tracker, workers, .. } = &mut *cx.subsystem;
    let committed = tracker.version() - u64::from(running.saving);
    let next = workers.answer(committed, running.scanning || !tracker.may_read(), now);
    if let Some(wait) = next.map(|it| it - now).into_iter().chain(other_wait).min() {
        cx.start_timer(WORKERS, wait);
    }
}

impl State<Subscriber> for Leasing {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        Leasing::serve(false, cx);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        let Message(SubscriberMessage::Applied(applied)) = event else { return Parent(event) };
        Leasing::serve(applied.scan_has_ended, cx);
        Handled
    }
}

//! The states of the actor that delivers one subscription's events. They decide when to scan (read
//! events from the topic), when and how fast to send, and when to save (commit progress to the Raft
//! log). `Running` is the parent of `Delivering`, `Down`, `Ramping`, `Leasing`, `Halted` and `Finishing`. The
//! `DeliveryTracker` decides which event may go next, and [`failures`] interprets each attempt.

mod down;
mod failures;
mod leasing;

use std::time::Duration;

use nightdesk_states::statechart::*;

use self::down::Down;
use self::failures::{RecentFailures, UNREADABLE};
use self::leasing::Leasing;
use super::subsystem::{Applied, SubscriberSignal};
use super::tracker::{DeliveryTracker, Read};
use super::{AttemptResult, Subscriber, SubscriberMessage};
use crate::model::{Rate, RateLimiter, Timestamp, limits};
use crate::planted;

/// The timer for saving progress that no event is waiting on.
const SAVE: &str = "save";
/// The timer for the earliest retry.
const DUE: &str = "due";
/// The timer for the next request that the rate limit allows.
const PACE: &str = "pace";
/// The timer for the wait after a failed scan.
const RESCAN: &str = "rescan";
/// The timer for the wait after a failed read of the tables.
const RELOAD: &str = "reload";
/// The timer for the next worker whose wait ends, or for when no worker has called for too long.
const WORKERS: &str = "workers";
/// The timer that ends an actor which has nothing to do.
const IDLE: &str = "idle";
/// How many deliveries may be in flight just after an outage.
const FIRST_WINDOW: usize = 2;

type Cx<'a, 'b> = &'a mut Context<'b, Subscriber>;

impl Subsystem for Subscriber {
    const NAME: &'static str = "subscriber";
    type Message = SubscriberMessage;

    fn initial(&mut self) -> Target<Self> {
        if self.tracker.halt_reason().is_some() {
            Halted.into()
        } else if self.spec.is_pull() {
            Leasing.into()
        } else if self.tracker.is_down() {
            Down::new(Duration::ZERO).into()
        } else {
            Delivering.into()
        }
    }
}

/// The parent state, which holds the data that outlives a change of child state. Its children
/// decide what is sent.
#[derive(Debug, Default)]
pub(super) struct Running {
    /// A read is in progress, or a scan has failed and the `RESCAN` timer has not fired yet.
    scanning: bool,
    /// A save is in progress. Only one may be at a time.
    saving: bool,
    failures: RecentFailures,
    /// Counts requests against the subscription's `rate`.
    requests: RateLimiter,
    /// When the subscriber's latest `Retry-After` ends, on the actor's clock. It delays probes.
    retry_after_until: Duration,
}

impl State<Subscriber> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        self.requests = RateLimiter::without_burst(limits::RATE_SLACK, cx.now());
        self.failures = RecentFailures::resumed(&cx.subsystem.tracker);
    }

    /// Applies an input to the tracker, and passes `Applied` to the active child, which decides what to
    /// send. If the subscription is now paused or disabled, it moves to `Halted` instead.
    fn intercept(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        let now = Timestamp::from(cx.wall());
        let actor_now = cx.now();
        let subscriber = &mut *cx.subsystem;
        subscriber.tracker.observe_clock(now);
        let mut applied = Applied::default();
        match event {
            Message(SubscriberMessage::Sent(offset, attempt, details)) => {
                planted::trigger(
                    planted::Place::Subscription,
                    subscriber.spec.name.as_str().as_bytes(),
                );
                self.retry_after_until =
                    details.retry_after.map_or(self.retry_after_until, |wait| actor_now + wait);
                applied.attempted = Some(offset);
                applied.was_refused =
                    matches!(attempt, AttemptResult::Answered(..=428 | 430..=501));
                applied.signal =
                    self.failures.apply_attempt(subscriber, offset, attempt, details, now);
                if applied.signal == Some(SubscriberSignal::Up) {
                    self.retry_after_until = Duration::ZERO;
                }
            }
            Message(SubscriberMessage::Actions(actions)) => {
                applied.signal = subscriber
                    .tracker
                    .apply_actions(actions)
                    .then_some(SubscriberSignal::AttemptRequested);
            }
            Message(SubscriberMessage::Worker(message)) => {
                subscriber.workers.accept(message, &mut subscriber.tracker, actor_now)
            }
            Timer(PACE | WORKERS) | Message(SubscriberMessage::ReleasePermit(_)) => {}
            Message(SubscriberMessage::TopicChanged(view)) => subscriber.tracker.set_topic(view),
            // Another actor has changed the rows, so this one's next save would be refused anyway.
            Message(
                SubscriberMessage::Scanned(_, _, rows) | SubscriberMessage::Loaded(_, rows),
            ) if !subscriber.tracker.knows(&rows) => return Stopped,
            Message(SubscriberMessage::Scanned(scan, events, rows)) => {
                (self.scanning, applied.scan_has_ended) = (false, true);
                subscriber.tracker.scanned(scan, events, &rows);
            }
            Message(SubscriberMessage::Loaded(scan, rows)) => {
                (self.scanning, applied.scan_has_ended) = (false, true);
                subscriber.tracker.loaded(scan, rows);
                subscriber.workers.end_read(&mut subscriber.tracker, actor_now);
            }
            Message(SubscriberMessage::LoadFailed(why)) => {
                (self.scanning, applied.scan_has_ended) = (false, true);
                subscriber.tracker.set_error(why);
                subscriber.tracker.set_rows_unreadable(true);
                subscriber.workers.fail_read();
                cx.start_timer(RELOAD, limits::READ_RETRY_DELAY);
            }
            Timer(RELOAD) => subscriber.tracker.set_rows_unreadable(false),
            Timer(IDLE) if self.may_end(subscriber) => return Stopped,
            Timer(IDLE) => {}
            Message(SubscriberMessage::ScanFailed(why)) => {
                subscriber.tracker.set_error(why.unwrap_or(UNREADABLE.into()));
                applied.scan_has_ended = true;
                cx.start_timer(RESCAN, limits::READ_RETRY_DELAY);
            }
            Timer(RESCAN) => (self.scanning, applied.scan_has_ended) = (false, true),
            Message(SubscriberMessage::Saved) => {
                self.saving = false;
                subscriber.tracker.saved();
                subscriber.workers.answer_committed(subscriber.tracker.version());
            }
            // Another actor or leader may have changed the progress, so stop. The actor that replaces
            // this one starts from the committed progress.
            Message(SubscriberMessage::NotSaved) => {
                return if cx.is_active::<Finishing>() { Stopped } else { goto(SaveRefused) };
            }
            Timer(SAVE) => _ = self.start_save(subscriber),
            Timer(DUE) => subscriber.tracker.make_due_events_ready(now),
            other => return Pass(other),
        }
        let is_sending = !cx.is_active::<Halted>() && !cx.is_active::<Finishing>();
        if is_sending && cx.subsystem.tracker.halt_reason().is_some() {
            return goto(Halted);
        }
        Pass(Message(SubscriberMessage::Applied(applied)))
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, _: Cx) -> Outcome<Subscriber> {
        if let Stop = event { goto(Finishing::default()) } else { Parent(event) }
    }
}

impl Running {
    /// Whether the actor can end, because a new one that starts when there is work would do the same. That
    /// is not so while the actor counts failures towards an outage.
    fn may_end(&self, Subscriber { tracker, workers, .. }: &Subscriber) -> bool {
        let is_troubled = || tracker.is_down() || !self.failures.is_empty();
        !self.scanning
            && !self.saving
            && workers.is_empty()
            && tracker.is_idle()
            && (tracker.halt_reason().is_some() || !is_troubled())
    }

    /// Starts a save. Returns false if nothing is unsaved or a save is in progress.
    fn start_save(&mut self, subscriber: &mut Subscriber) -> bool {
        let starts = subscriber.tracker.has_unsaved() && !std::mem::replace(&mut self.saving, true);
        if starts {
            let (delta, records) = subscriber.tracker.take_unsaved();
            subscriber.client.save(delta, records);
        }
        starts
    }
}

/// Starts a save, unless nothing is unsaved or a save is in progress.
fn save(cx: Cx) {
    if cx.ancestors.get::<Running>().start_save(cx.subsystem) {
        cx.cancel_timer(SAVE);
    }
}

/// Parks what should be parked, and then starts the read that `choose` returns. Returns false if there is
/// none, another read is in progress, or moves of rows must be committed first.
fn start_read(choose: impl FnOnce(&DeliveryTracker) -> Option<Read>, cx: Cx) -> bool {
    let running = cx.ancestors.get::<Running>();
    let Subscriber { tracker, client, workers, .. } = &mut *cx.subsystem;
    if running.scanning {
        return false;
    }
    let keeps_refused = tracker.is_refusing() && !tracker.has_refused_many();
    tracker.park(|offset| {
        running.failures.is_evidence(offset) || keeps_refused && running.failures.has_failed(offset)
    });
    match tracker
        .may_read()
        .then(|| workers.begin_read().map(Read::Rows).or_else(|| choose(tracker)))
        .flatten()
    {
        Some(Read::Events(scan)) => client.scan(scan),
        Some(Read::Rows(scan)) => client.load(scan),
        None => return false,
    }
    running.scanning = true;
    true
}

/// Starts the timer that ends an idle actor. Work that comes meanwhile restarts the wait.
fn schedule_end(cx: Cx) {
    let may_end = cx.ancestors.get::<Running>().may_end(cx.subsystem);
    match (may_end, cx.timer_is_running(IDLE)) {
        (true, false) => {
            // A new actor would not know when the rate limit allows the next request.
            let interval = cx.subsystem.spec.interval().unwrap_or_default();
            cx.start_timer(IDLE, cx.subsystem.client.idle_timeout().max(interval));
        }
        (false, true) => cx.cancel_timer(IDLE),
        _ => {}
    }
}

/// Sends ready events until `window` are in flight or the rate limit is reached. Then starts any
/// scan, save and timers that are needed. With a `window` of 0, it does only the latter.
fn send_and_schedule(window: usize, cx: Cx) {
    let now = cx.now();
    let requests = &mut cx.ancestors.get::<Running>().requests;
    let Subscriber { tracker, client, spec, .. } = &mut *cx.subsystem;
    let rate = spec.interval().map(|interval| Rate { interval, tolerance: limits::RATE_SLACK });
    let mut rate_wait = None;
    while tracker.in_flight() < window {
        let Some(next) = tracker.next_to_send(window) else { break };
        rate_wait = rate.map(|rate| requests.wait(rate, now)).filter(|wait| !wait.is_zero());
        if rate_wait.is_some() {
            break;
        }
        let Some(outgoing) = tracker.start_attempt(next) else { break };
        client.send(outgoing);
        if let Some(rate) = rate {
            requests.charge(rate, now);
        }
    }
    let wanted = spec.concurrency as usize;
    start_read(|tracker| tracker.next_read(wanted), cx);
    schedule_rest(rate_wait, cx);
}

/// Starts any save and timers that are needed. `rate_wait` is how long the rate limit holds up the next event.
fn schedule_rest(rate_wait: Option<Duration>, cx: Cx) {
    schedule_save(cx);
    schedule_end(cx);
    if let Some(due) = cx.subsystem.tracker.next_due() {
        cx.start_timer(DUE, due.since(cx.wall().into()));
    }
    if let Some(rate_wait) = rate_wait {
        cx.start_timer(PACE, rate_wait);
    }
}

/// Saves now if the save is urgent, and otherwise after `limits::SAVE_DELAY`.
fn schedule_save(cx: Cx) {
    if cx.subsystem.tracker.needs_urgent_save() {
        save(cx);
    }
    if cx.subsystem.tracker.has_unsaved() && !cx.timer_is_running(SAVE) {
        cx.start_timer(SAVE, limits::SAVE_DELAY);
    }
}

/// Records the start or the end of an outage, in a state that stays active either way.
fn note_outage(applied: Applied, cx: Cx) {
    if let Some(signal @ (SubscriberSignal::Up | SubscriberSignal::Down)) = applied.signal {
        cx.subsystem.tracker.set_down(signal == SubscriberSignal::Down);
    }
}

fn concurrency(cx: Cx) -> usize {
    cx.subsystem.spec.concurrency as usize
}

/// The normal state: up to the subscription's `concurrency` deliveries are in flight.
#[derive(Debug)]
pub(super) struct Delivering;

impl State<Subscriber> for Delivering {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        send_and_schedule(concurrency(cx), cx);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        let Message(SubscriberMessage::Applied(applied)) = event else { return Parent(event) };
        if applied.signal == Some(SubscriberSignal::Down) {
            return goto(Down::new(limits::MIN_PROBE_INTERVAL));
        }
        send_and_schedule(concurrency(cx), cx);
        Handled
    }
}

/// The subscriber has just recovered from an outage, so the load on it rises gradually.
#[derive(Debug)]
pub(super) struct Ramping {
    /// How many deliveries may be in flight. Each success adds one, which doubles it each round.
    window: usize,
}

impl State<Subscriber> for Ramping {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.tracker.set_down(false);
        send_and_schedule(self.window.min(concurrency(cx)), cx);
        cx.timeout(limits::RAMP_STEP_TIMEOUT);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        match event {
            Timeout => {
                // Grow with time too, or a few deliveries that hang would fill the window.
                self.window += 1;
                cx.timeout(limits::RAMP_STEP_TIMEOUT);
            }
            Message(SubscriberMessage::Applied(applied)) => match applied.signal {
                Some(SubscriberSignal::Down) => return goto(Down::new(limits::MIN_PROBE_INTERVAL)),
                Some(SubscriberSignal::Up) => self.window += 1,
                _ => {}
            },
            other => return Parent(other),
        }
        if self.window >= concurrency(cx) {
            return goto(Delivering);
        }
        send_and_schedule(self.window, cx);
        Handled
    }
}

/// An operator has paused the subscription, or a `disable_on` status has disabled it. This state
/// sends and leases nothing, but still records results and expiries and saves them.
#[derive(Debug)]
pub(super) struct Halted;

impl Halted {
    fn tidy_up(cx: Cx) {
        start_read(|tracker| tracker.read_for_removal(true), cx);
        leasing::answer_workers(None, cx);
        schedule_save(cx);
        schedule_end(cx);
    }
}

impl State<Subscriber> for Halted {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        Halted::tidy_up(cx);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        let Message(SubscriberMessage::Applied(applied)) = event else { return Parent(event) };
        note_outage(applied, cx);
        if cx.subsystem.tracker.halt_reason().is_none() {
            return Outcome::Goto(cx.subsystem.initial());
        }
        Halted::tidy_up(cx);
        Handled
    }
}

/// A save was not committed, so what the actor knows is out of date. It ends after a pause. Without the pause, a
/// leader that is handing over would start one actor after another, each to be refused at once.
#[derive(Debug)]
pub(super) struct SaveRefused;

impl State<Subscriber> for SaveRefused {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(limits::SAVE_DELAY);
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, _: Cx) -> Outcome<Subscriber> {
        if matches!(event, Timeout | Stop) { Stopped } else { Handled }
    }
}

/// The actor is stopping. This state sends nothing more. It waits briefly for the deliveries in
/// flight and saves their results, so that the next actor repeats few of them.
#[derive(Debug, Default)]
pub(super) struct Finishing {
    /// The wait for deliveries has ended. A second timeout limits the wait for the final save.
    timed_out: bool,
}

impl Finishing {
    /// Saves once the wait for deliveries is over, and stops once that save is committed.
    fn save_and_stop_if_done(&self, cx: Cx) -> Outcome<Subscriber> {
        if cx.subsystem.tracker.in_flight() > 0 && !self.timed_out {
            return Handled;
        }
        save(cx);
        if cx.ancestors.get::<Running>().saving { Handled } else { Stopped }
    }
}

impl State<Subscriber> for Finishing {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        let idle = cx.subsystem.tracker.in_flight() == 0;
        cx.timeout(if idle { Duration::ZERO } else { limits::FINISH_DELIVERIES_TIMEOUT });
    }

    fn handle(&mut self, event: Event<SubscriberMessage>, cx: Cx) -> Outcome<Subscriber> {
        match event {
            Timeout if self.timed_out => return Stopped,
            Timeout => {
                self.timed_out = true;
                cx.timeout(limits::FINISH_DELIVERIES_TIMEOUT);
            }
            Stop => {}
            Message(SubscriberMessage::Applied(applied)) => note_outage(applied, cx),
            other => return Parent(other),
        }
        self.save_and_stop_if_done(cx)
    }
}

//! Tracks one subscription's progress in memory, and tells the states of its actor which events may
//! be sent. It does no I/O.
//!
//! An event is *unfinished* from when it is read from the topic until it is delivered, becomes a
//! dead letter or expires. Each unfinished event is in exactly one place: `ready`, `waiting`,
//! `in_flight`, or held in the queue of its order key (events that share a key are sent one at a
//! time, in order). Or it is not in memory at all, but parked in the tables: see `parking`. An event that a
//! worker holds is in `waiting`: see `leasing`.

mod actions;
mod answers;
mod cancelling;
mod leasing;
mod parking;
mod pending_answer;
mod refusing;
mod replaying;
mod saving;
mod scan;
mod scanning;
mod stepping;
mod topic_view;
mod unsaved;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::pending_answer::PendingAnswer;
use self::scan::Turn;
pub(crate) use self::scan::{FoundRows, Read, RowScan, Scan};
pub(crate) use self::topic_view::TopicView;
pub(crate) use self::unsaved::PendingRecords;
use self::unsaved::Unsaved;
use crate::budget::ReadAhead;
use crate::catalog::{ParkedSummary, Progress, UnfinishedEvent};
use crate::model::{
    Event, Offset, OrderKey, SubscriptionAlert, SubscriptionSpec, Timestamp, digest, limits,
};

pub(super) struct DeliveryTracker {
    /// The current progress, including changes that are not committed to the log yet.
    progress: Progress,
    spec: Arc<SubscriptionSpec>,
    /// The topic retains the offsets `first..next`.
    first: Offset,
    next: Offset,
    /// The latest view of the topic. A scan may have shown a later `first` or `next`.
    topic: TopicView,
    /// Whether the cluster's format level lets events be parked.
    has_tables: bool,
    /// The events that may be sent now. The value caches an event that has just been read.
    ready: BTreeMap<Offset, Option<Event>>,
    /// Those of `ready` that have been tried before, or are no newer than `newest_unparked`.
    ready_retries: BTreeSet<Offset>,
    /// The events that wait for a retry, by due time.
    waiting: BTreeSet<(Timestamp, Offset)>,
    /// The events that are being sent.
    in_flight: BTreeSet<Offset>,
    in_flight_bytes: usize,
    /// Those of `in_flight` that were in `ready_retries`.
    retries_in_flight: BTreeSet<Offset>,
    /// The newest event that has been loaded from the tables. The events behind a failing key have had no attempt,
    /// but are as able to hold up new events as retries are.
    newest_unparked: Option<Offset>,

    /// Whether the last attempt that started was a retry.
    last_was_retry: bool,
    /// Counts the events cached in `ready` against the node's memory budget.
    read_ahead: ReadAhead,
    key_queues: BTreeMap<OrderKey, KeyQueue>,
    /// What has changed in `progress` since the last save began.
    unsaved: Unsaved,
    /// `progress.parked` as it was then.
    saved_summary: ParkedSummary,
    /// Which kind of work the next read should prefer.
    turn: Turn,
    /// The part of the topic that the replay of dead letters reads next, if that has been found.
    dead_letters_to_read: Option<Range<Offset>>,
    /// The oldest parked event may be newer than the progress says.
    is_oldest_stale: bool,
    are_rows_unreadable: bool,
    /// The last time at which the subscription is known to have been down, paused or disabled.
    last_stalled: Timestamp,
    /// When this node became the leader.
    leading_since: Timestamp,
}

/// The unfinished events of one order key. Only the first may be sent.
#[derive(Default)]
struct KeyQueue {
    queue: VecDeque<Offset>,
    /// Even the first event must wait, because the result of the one before it is not committed.
    /// Otherwise a new leader could send that earlier event again, out of order.
    awaits_commit: bool,
}

/// An event that is handed to the `DeliveryClient` for one attempt.
pub(super) struct OutgoingEvent {
    pub(super) offset: Offset,
    /// The number of this attempt, from 1.
    pub(super) attempt: u32,
    /// The size of the event's record, in bytes.
    pub(super) size: usize,
    /// `None` if the client must first read the event from storage.
    pub(super) event: Option<Event>,
}

/// How an event finishes: delivered, rejected, made a dead letter, cancelled, or removed by retention.
#[derive(Clone, Copy)]
pub(super) enum EventEnd {
    Delivered,
    Rejected,
    Dead,
    Cancelled,
    Expired,
}

impl fmt::Debug for OutgoingEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, attempt {}", self.offset, self.attempt)
    }
}

impl DeliveryTracker {
    pub(super) fn new(
        progress: Progress,
        spec: Arc<SubscriptionSpec>,
        topic: TopicView,
        has_tables: bool,
        read_ahead: ReadAhead,
        leading_since: Timestamp,
    ) -> Self {
        let mut tracker = DeliveryTracker {
            is_oldest_stale: false,
            unsaved: Unsaved::default(),
            saved_summary: progress.parked.clone(),
            progress,
            spec,
            first: Offset(0),
            next: Offset(0),
            topic: TopicView::default(),
            has_tables,
            ready: BTreeMap::new(),
            ready_retries: BTreeSet::new(),
            waiting: BTreeSet::new(),
            in_flight: BTreeSet::new(),
            in_flight_bytes: 0,
            retries_in_flight: BTreeSet::new(),
            newest_unparked: None,
            last_was_retry: false,
            read_ahead,
            key_queues: BTreeMap::new(),
            turn: Turn::NewEvents,
            dead_letters_to_read: None,
            are_rows_unreadable: false,
            last_stalled: Timestamp::default(),
            leading_since,
        };
        tracker.change_order();
        let mut known =
            Vec::from_iter(tracker.progress.unfinished.iter().map(|(offset, it)| (*offset, *it)));
        // A leased event stays first in its key's queue, even if a replay has added an older one.
        known.sort_by_key(|(_, it)| it.lease.is_none());
        known.into_iter().for_each(|(offset, it)| tracker.enqueue(offset, it.key, None));
        tracker.set_topic(topic);
        let cancelled = tracker.progress.unfinished.iter().filter(|(_, it)| it.is_cancelled);
        for offset in Vec::from_iter(cancelled.map(|(offset, _)| *offset)) {
            tracker.finish(offset, EventEnd::Cancelled);
        }
        tracker
    }

    pub(super) fn is_down(&self) -> bool {
        self.progress.standing.down
    }

    /// Records whether the subscriber is in an outage, and raises an alert if that has changed.
    pub(super) fn set_down(&mut self, down: bool) {
        if std::mem::replace(&mut self.progress.standing.down, down) != down {
            // Waiting callers are told of an outage as soon as it is saved.
            self.unsaved.urgent = true;
            self.raise_alert(if down {
                SubscriptionAlert::Down(self.progress.standing.error.clone())
            } else {
                SubscriptionAlert::Back
            });
        }
        if down {
            // Free the cached events, since an outage may last for days.
            self.ready.values_mut().for_each(|event| *event = None);
            self.read_ahead.clear();
        }
    }

    /// Records that a sender's credential was left out of a delivery. Only the first call for a
    /// subscription raises an alert.
    pub(super) fn note_credentials_withheld(&mut self) {
        if !std::mem::replace(&mut self.progress.standing.credentials_withheld, true) {
            self.raise_alert(SubscriptionAlert::CredentialsWithheld);
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub(super) fn ready(&self) -> impl DoubleEndedIterator<Item = Offset> {
        self.ready.keys().copied()
    }

    /// The ready event to send next, which is usually the oldest. While events are parked, retries take turns
    /// with first attempts and leave them a quarter of `window`, so that they cannot hold up healthy events.
    pub(super) fn next_to_send(&self, window: usize) -> Option<Offset> {
        if self.progress.parked.deliveries == 0 || self.ready_retries.is_empty() {
            return self.ready().next();
        }
        let retry = self.ready_retries.first().copied();
        let retry = retry.filter(|_| self.retries_in_flight.len() < (window * 3 / 4).max(1));
        let untried = || {
            let any = self.ready.len() > self.ready_retries.len();
            any.then(|| self.ready().find(|it| !self.ready_retries.contains(it)))?
        };
        if self.last_was_retry { untried().or(retry) } else { retry.or_else(untried) }
    }

    /// How many deliveries have succeeded. `None` at format level 1, which cannot store it with an event.
    pub(super) fn delivered_so_far(&self) -> Option<u64> {
        self.has_tables.then_some(self.progress.counts.delivered)
    }

    /// Whether the actor could end without delaying anything: all is saved, and no work is due.
    pub(super) fn is_idle(&self) -> bool {
        let first_unread =
            || self.topic.unread(self.progress.cursor, self.next).first().map(|it| it.start);
        self.has_tables
            && self.in_flight.is_empty()
            && !self.has_unsaved()
            && !(self.is_oldest_stale && self.progress.parked.oldest.is_some())
            && self
                .progress
                .next_work(self.first, first_unread())
                .is_none_or(|it| it > self.progress.standing.clock)
    }

    pub(super) fn ready_after(&self, offset: Offset) -> Option<Offset> {
        self.ready.range(offset.plus(1)..).next().map(|(offset, _)| *offset)
    }

    /// The newest ready event that has had no attempt.
    pub(super) fn newest_untried(&self) -> Option<Offset> {
        self.ready()
            .rev()
            .find(|offset| self.unfinished(*offset).is_some_and(|it| it.attempts == 0))
    }

    /// The events that have been tried and are not finished.
    pub(super) fn tried(&self) -> impl Iterator<Item = Offset> {
        self.progress.unfinished.iter().filter(|(_, it)| it.attempts > 0).map(|(offset, _)| *offset)
    }

    pub(super) fn unfinished(&self, offset: Offset) -> Option<UnfinishedEvent> {
        self.progress.unfinished.get(&offset).copied()
    }

    /// Whether any event is ready, in flight, or available to a scan.
    pub(super) fn has_others_to_try(&self) -> bool {
        !self.ready.is_empty() || !self.in_flight.is_empty() || self.next_read(1).is_some()
    }

    /// Marks a ready event as in flight. Returns `None` if the event is not ready, or would take
    /// the bytes in flight over `limits::SENDING_BYTES`. A lone event may exceed that limit.
    pub(super) fn start_attempt(&mut self, offset: Offset) -> Option<OutgoingEvent> {
        let UnfinishedEvent { size, attempts, .. } = self.unfinished(offset)?;
        if !self.in_flight.is_empty() && self.in_flight_bytes + size > limits::SENDING_BYTES {
            return None;
        }
        let is_retry = self.ready_retries.contains(&offset);
        let event = self.remove_ready(offset)?;
        self.in_flight.insert(offset);
        self.in_flight_bytes += size;
        self.last_was_retry = is_retry;
        self.retries_in_flight.extend(is_retry.then_some(offset));
        Some(OutgoingEvent { offset, attempt: attempts.saturating_add(1), size, event })
    }

    /// Clears an event's due time, applies `change`, and schedules the event again. The event
    /// becomes ready at the `due` that `change` sets, or now if it sets none. It is no longer in
    /// flight.
    pub(super) fn reschedule(&mut self, offset: Offset, change: impl FnOnce(&mut UnfinishedEvent)) {
        self.remove_in_flight(offset);
        let Some(mut unfinished) = self.unfinished(offset) else { return };
        self.unschedule(offset, &unfinished);
        unfinished.due = None;
        change(&mut unfinished);
        self.set_unfinished(offset, Some(unfinished));
        self.schedule(offset, None);
    }

    /// How long an event that has just failed should wait. `None` if it has no retry left. The subscription's wait is
    /// lengthened by up to a tenth, so that events which failed together are not retried together.
    pub(super) fn wait_before_retry(
        &self,
        offset: Offset,
        event: &UnfinishedEvent,
    ) -> Option<Duration> {
        let wait = self.spec.retry.waits.get(event.refusals)?.length();
        let [hash_byte] = digest(&[&offset.0.to_le_bytes(), &event.attempts.to_le_bytes()]);
        Some(wait + wait / 2560 * u32::from(hash_byte))
    }

    /// Like [`reschedule`](Self::reschedule), except that an event in flight stays in flight.
    pub(super) fn update(&mut self, offset: Offset, change: impl FnOnce(&mut UnfinishedEvent)) {
        match self.unfinished(offset).filter(|_| self.in_flight.contains(&offset)) {
            Some(mut unfinished) => {
                change(&mut unfinished);
                self.set_unfinished(offset, Some(unfinished));
            }
            None => self.reschedule(offset, change),
        }
    }

    /// Counts an event's result and stops tracking the event. If replays have asked for more
    /// deliveries of it and it has not expired, it is instead scheduled again from attempt 1.
    pub(super) fn finish(&mut self, offset: Offset, end: EventEnd) {
        self.remove_in_flight(offset);
        let Some(unfinished) = self.unfinished(offset) else { return };
        self.unschedule(offset, &unfinished);
        let counts = &mut self.progress.counts;
        match end {
            EventEnd::Delivered => counts.delivered += 1,
            EventEnd::Rejected => counts.rejected += 1,
            EventEnd::Cancelled => counts.cancelled += 1,
            EventEnd::Dead if unfinished.replays > 1 => {}
            EventEnd::Dead => self.set_dead(offset, true),
            EventEnd::Expired => {
                counts.expired += 1;
                self.note_expired(offset..offset.plus(1));
            }
        }
        if unfinished.replays > 1 && !matches!(end, EventEnd::Expired | EventEnd::Cancelled) {
            let UnfinishedEvent { key, size, replays, stored_at, .. } = unfinished;
            self.set_unfinished(
                offset,
                Some(UnfinishedEvent {
                    key,
                    size,
                    stored_at,
                    replays: replays - 1,
                    ..UnfinishedEvent::default()
                }),
            );
            // A machine's next step reads what this one has written.
            return match key.filter(|_| self.spec.is_machine()) {
                Some(key) => self.await_commit(key),
                None => self.schedule(offset, None),
            };
        }
        self.set_unfinished(offset, None);
        if offset >= self.progress.cursor {
            self.progress.finished_ahead.insert(offset);
            self.unsaved.finished_ahead.push(offset);
        }
        if let Some(key) = unfinished.key
            && let Some(key_queue) = self.key_queues.get_mut(&key)
        {
            let was_first = key_queue.queue.front() == Some(&offset);
            key_queue.queue.retain(|queued| *queued != offset);
            if was_first {
                key_queue.awaits_commit = true;
                self.unsaved.keys_awaiting_commit.insert(key);
                self.unsaved.urgent |= !key_queue.queue.is_empty()
                    || self.progress.stuck.contains_key(&key)
                    || self.progress.continued.contains(&key);
            }
        }
    }

    /// Records the wall-clock time. If the clock went back, or this leader's clock is behind the
    /// previous leader's, due times and leases move back by the same amount, so that no wait gets longer.
    pub(super) fn observe_clock(&mut self, now: Timestamp) {
        if self.is_down() || self.halt_reason().is_some() {
            self.last_stalled = now;
        }
        let set_back_by = std::mem::replace(&mut self.progress.standing.clock, now).since(now);
        if set_back_by.is_zero() {
            return;
        }
        self.leading_since = self.leading_since.min(now);
        self.last_stalled = self.last_stalled.min(now);
        let last_worker_at = &mut self.progress.standing.last_worker_at;
        *last_worker_at = last_worker_at.map(|it| it.minus(set_back_by));
        self.progress
            .standing
            .refusing
            .iter_mut()
            .for_each(|it| it.last_due = it.last_due.minus(set_back_by));
        if self.progress.parked.next_wake.is_some() {
            self.progress.parked.bring_forward(set_back_by);
            self.unsaved.has_changes = true;
        }
        let due_times = self
            .progress
            .unfinished
            .iter()
            .filter_map(|(offset, it)| Some((*offset, *it, it.due?)));
        for (offset, it, due) in Vec::from_iter(due_times) {
            let lease = it.lease.map(|it| it.moved_back(set_back_by));
            self.set_unfinished(
                offset,
                Some(UnfinishedEvent { due: Some(due.minus(set_back_by)), lease, ..it }),
            );
        }
        self.waiting =
            self.waiting.iter().map(|(due, offset)| (due.minus(set_back_by), *offset)).collect();
    }

    /// When the next retry falls due. Parked ones that are already due wait for a read, not for a time.
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        let Progress { parked, standing, .. } = &self.progress;
        let next_wake =
            parked.next_wake.map(|it| parked.wall_time(it)).filter(|it| *it > standing.clock);
        self.waiting.first().map(|(due, _)| *due).into_iter().chain(next_wake).min()
    }

    /// Makes ready every event whose retry is due, and ends the leases that have run out.
    pub(super) fn make_due_events_ready(&mut self, now: Timestamp) {
        while let Some(&(due, offset)) = self.waiting.first().filter(|(due, _)| *due <= now) {
            self.waiting.remove(&(due, offset));
            match self.unfinished(offset).and_then(|it| it.lease) {
                Some(lease) => self.expire_lease_if_over(offset, lease),
                None => self.make_ready(offset, None),
            }
        }
    }

    /// Adds an event to its key's queue, if it has a key, and schedules it unless it must wait
    /// there.
    fn enqueue(&mut self, offset: Offset, key: Option<OrderKey>, event: Option<Event>) {
        if let Some(key_queue) = key.map(|key| self.key_queues.entry(key).or_default()) {
            key_queue.queue.push_back(offset);
            self.unsaved.urgent |= key_queue.awaits_commit;
            if key_queue.awaits_commit || key_queue.queue.len() > 1 {
                return;
            }
        }
        self.schedule(offset, event);
    }

    /// Puts an event in `waiting` if it has a due time, and otherwise in `ready`.
    fn schedule(&mut self, offset: Offset, event: Option<Event>) {
        let mut state = self.unfinished(offset).unwrap_or_default();
        // Whatever has ended the wait, such as an operator's retry, a lease lasts to its end.
        if let Some(lease) = state.lease.filter(|_| state.due.is_none()) {
            state.due = Some(self.end_of(lease));
            self.set_unfinished(offset, Some(state));
        }
        match state.due {
            Some(due) => _ = self.waiting.insert((due, offset)),
            None => {
                let is_needed_soon = !self.is_down() && !self.spec.is_pull();
                let event = event.filter(|it| is_needed_soon && self.read_ahead.try_add(it.size()));
                self.make_ready(offset, event);
            }
        }
    }

    fn make_ready(&mut self, offset: Offset, event: Option<Event>) {
        // An event that has just been read has had no attempt.
        let was_tried =
            event.is_none() && self.unfinished(offset).is_some_and(|it| it.attempts > 0);
        if was_tried || Some(offset) <= self.newest_unparked {
            self.ready_retries.insert(offset);
        }
        self.ready.insert(offset, event);
    }

    fn unschedule(&mut self, offset: Offset, unfinished: &UnfinishedEvent) {
        self.remove_ready(offset);
        if let Some(due) = unfinished.due {
            self.waiting.remove(&(due, offset));
        }
    }

    /// Returns `None` if the event was not ready, and otherwise its cached copy, if any.
    fn remove_ready(&mut self, offset: Offset) -> Option<Option<Event>> {
        self.ready_retries.remove(&offset);
        self.ready
            .remove(&offset)
            .inspect(|event| self.read_ahead.remove(event.as_ref().map_or(0, Event::size)))
    }

    fn remove_in_flight(&mut self, offset: Offset) {
        if self.in_flight.remove(&offset) {
            let event = self.unfinished(offset).unwrap_or_default();
            self.in_flight_bytes -= event.size;
            self.retries_in_flight.remove(&offset);
        }
    }
}

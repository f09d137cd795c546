//! One subscription's books: its progress as it is now, and what follows from that.
//!
//! Each unfinished event is in one place: `ready`, `waiting`, `flying`, or behind another in a lane.

mod actions;
mod saving;
mod scanning;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

pub(crate) use self::saving::PendingRecords;
use self::saving::Unsaved;
pub(crate) use self::scanning::Scan;
use crate::budget::ReadAhead;
use crate::catalog::{Progress, UnfinishedEvent};
use crate::model::{
    Event, Offset, OrderKey, SubscriptionAlert, SubscriptionSpec, Timestamp, limits,
};

pub(super) struct DeliveryTracker {
    progress: Progress,
    spec: Arc<SubscriptionSpec>,
    /// The offsets that the topic keeps.
    first: Offset,
    next: Offset,
    /// With the event, if it has just been read.
    ready: BTreeMap<Offset, Option<Event>>,
    waiting: BTreeSet<(Timestamp, Offset)>,
    flying: BTreeSet<Offset>,
    flying_bytes: usize,
    /// Of the events in `ready` that have been read.
    read_ahead: ReadAhead,
    lanes: BTreeMap<OrderKey, KeyQueue>,
    unsaved: Unsaved,
    replay_is_next: bool,
}

/// The unfinished events of one key. Only the first may leave.
#[derive(Default)]
struct KeyQueue {
    queue: VecDeque<Offset>,
    /// Not even that, since the outcome of the one before is not yet committed.
    closed: bool,
}

/// An event on its way out.
pub(super) struct OutgoingEvent {
    pub(super) offset: Offset,
    /// From 1.
    pub(super) attempt: u32,
    /// Of its record.
    pub(super) size: usize,
    /// `None` if it is still to be read.
    pub(super) event: Option<Event>,
}

#[derive(Clone, Copy)]
pub(super) enum EventEnd {
    Delivered,
    Dead,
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
        first: Offset,
        next: Offset,
        read_ahead: ReadAhead,
    ) -> Self {
        let mut ledger = DeliveryTracker {
            progress,
            spec,
            first: Offset(0),
            next,
            ready: BTreeMap::new(),
            waiting: BTreeSet::new(),
            flying: BTreeSet::new(),
            flying_bytes: 0,
            read_ahead,
            lanes: BTreeMap::new(),
            unsaved: Unsaved::default(),
            replay_is_next: false,
        };
        ledger.change_order();
        let known =
            Vec::from_iter(ledger.progress.unfinished.iter().map(|(offset, it)| (*offset, it.key)));
        known.into_iter().for_each(|(offset, key)| ledger.line_up(offset, key, None));
        ledger.keep(first, next);
        ledger
    }

    pub(super) fn is_down(&self) -> bool {
        self.progress.standing.down
    }

    pub(super) fn set_down(&mut self, down: bool) {
        if std::mem::replace(&mut self.progress.standing.down, down) != down {
            self.tell(if down {
                SubscriptionAlert::Down(self.progress.standing.error.clone())
            } else {
                SubscriptionAlert::Back
            });
        }
        if down {
            // It may be days until they are wanted.
            self.ready.values_mut().for_each(|event| *event = None);
            self.read_ahead.clear();
        }
    }

    /// Raises an alert, the first time only.
    pub(super) fn note_credentials_withheld(&mut self) {
        if !std::mem::replace(&mut self.progress.standing.credentials_withheld, true) {
            self.tell(SubscriptionAlert::CredentialsWithheld);
        }
    }

    pub(super) fn flying(&self) -> usize {
        self.flying.len()
    }

    pub(super) fn ready(&self) -> impl DoubleEndedIterator<Item = Offset> {
        self.ready.keys().copied()
    }

    pub(super) fn ready_after(&self, offset: Offset) -> Option<Offset> {
        self.ready.range(offset.plus(1)..).next().map(|(offset, _)| *offset)
    }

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

    pub(super) fn has_others_to_try(&self) -> bool {
        !self.ready.is_empty() || !self.flying.is_empty() || self.scan(1).is_some()
    }

    /// Takes a ready event, unless there is no room for its bytes.
    pub(super) fn take(&mut self, offset: Offset) -> Option<OutgoingEvent> {
        let UnfinishedEvent { size, attempts, .. } = self.unfinished(offset)?;
        if !self.flying.is_empty() && self.flying_bytes + size > limits::SENDING_BYTES {
            return None;
        }
        let event = self.unready(offset)?;
        self.flying.insert(offset);
        self.flying_bytes += size;
        Some(OutgoingEvent { offset, attempt: attempts.saturating_add(1), size, event })
    }

    /// Changes an event that has come back or is waiting. It is ready again at its `due`, or now.
    pub(super) fn put_back(&mut self, offset: Offset, change: impl FnOnce(&mut UnfinishedEvent)) {
        self.land(offset);
        let Some(mut unfinished) = self.unfinished(offset) else { return };
        self.unschedule(offset, &unfinished);
        unfinished.due = None;
        change(&mut unfinished);
        self.set(offset, Some(unfinished));
        self.schedule(offset, None);
    }

    /// As [`put_back`](Self::put_back), but an event that is on its way stays so.
    pub(super) fn amend(&mut self, offset: Offset, change: impl FnOnce(&mut UnfinishedEvent)) {
        match self.unfinished(offset).filter(|_| self.flying.contains(&offset)) {
            Some(mut unfinished) => {
                change(&mut unfinished);
                self.set(offset, Some(unfinished));
            }
            None => self.put_back(offset, change),
        }
    }

    pub(super) fn finish(&mut self, offset: Offset, end: EventEnd) {
        self.land(offset);
        let Some(unfinished) = self.unfinished(offset) else { return };
        self.unschedule(offset, &unfinished);
        let counts = &mut self.progress.counts;
        match end {
            EventEnd::Delivered => counts.delivered += 1,
            EventEnd::Dead if unfinished.replays > 1 => {}
            EventEnd::Dead => self.set_dead(offset, true),
            EventEnd::Expired => counts.expired += 1,
        }
        if unfinished.replays > 1 && !matches!(end, EventEnd::Expired) {
            let UnfinishedEvent { key, size, replays, .. } = unfinished;
            self.set(
                offset,
                Some(UnfinishedEvent {
                    key,
                    size,
                    replays: replays - 1,
                    ..UnfinishedEvent::default()
                }),
            );
            return self.schedule(offset, None);
        }
        self.set(offset, None);
        if offset >= self.progress.cursor {
            self.progress.finished_ahead.insert(offset);
            self.unsaved.finished_ahead.push(offset);
        }
        if let Some(key) = unfinished.key
            && let Some(lane) = self.lanes.get_mut(&key)
        {
            let was_first = lane.queue.front() == Some(&offset);
            lane.queue.retain(|queued| *queued != offset);
            if was_first {
                lane.closed = true;
                self.unsaved.closed_lanes.insert(key);
                self.unsaved.urgent |=
                    !lane.queue.is_empty() || self.progress.stuck.contains_key(&key);
            }
        }
    }

    /// A clock that is set back, or that of another leader, does not make a wait longer.
    pub(super) fn read_clock(&mut self, now: Timestamp) {
        let back = std::mem::replace(&mut self.progress.standing.clock, now).since(now);
        if back.is_zero() {
            return;
        }
        let dues = self
            .progress
            .unfinished
            .iter()
            .filter_map(|(offset, it)| Some((*offset, *it, it.due?)));
        for (offset, it, due) in Vec::from_iter(dues) {
            self.set(offset, Some(UnfinishedEvent { due: Some(due.minus(back)), ..it }));
        }
        self.waiting =
            self.waiting.iter().map(|(due, offset)| (due.minus(back), *offset)).collect();
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.waiting.first().map(|(due, _)| *due)
    }

    pub(super) fn wake(&mut self, now: Timestamp) {
        while let Some(&(due, offset)) = self.waiting.first().filter(|(due, _)| *due <= now) {
            self.waiting.remove(&(due, offset));
            self.ready.insert(offset, None);
        }
    }

    fn line_up(&mut self, offset: Offset, key: Option<OrderKey>, event: Option<Event>) {
        if let Some(lane) = key.map(|key| self.lanes.entry(key).or_default()) {
            lane.queue.push_back(offset);
            self.unsaved.urgent |= lane.closed;
            if lane.closed || lane.queue.len() > 1 {
                return;
            }
        }
        self.schedule(offset, event);
    }

    fn schedule(&mut self, offset: Offset, event: Option<Event>) {
        match self.unfinished(offset).and_then(|it| it.due) {
            Some(due) => _ = self.waiting.insert((due, offset)),
            None => {
                let event =
                    event.filter(|it| !self.is_down() && self.read_ahead.try_add(it.size()));
                self.ready.insert(offset, event);
            }
        }
    }

    fn unschedule(&mut self, offset: Offset, unfinished: &UnfinishedEvent) {
        self.unready(offset);
        if let Some(due) = unfinished.due {
            self.waiting.remove(&(due, offset));
        }
    }

    fn unready(&mut self, offset: Offset) -> Option<Option<Event>> {
        self.ready
            .remove(&offset)
            .inspect(|event| self.read_ahead.remove(event.as_ref().map_or(0, Event::size)))
    }

    fn land(&mut self, offset: Offset) {
        if self.flying.remove(&offset) {
            self.flying_bytes -= self.unfinished(offset).map_or(0, |it| it.size);
        }
    }
}

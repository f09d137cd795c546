//! The part of `DeliveryTracker` that chooses what to *scan* (read from the topic), starts tracking
//! the events that were read, and expires those that retention has removed.
//!
//! The *cursor* is the next offset to read. When an order key's queue is full, its further events are parked.
//! Format level 1 has no tables, so there the key is *blocked*: the cursor skips its further events and only
//! counts them in `Progress::stuck`, and a later scan finds them again.

use std::collections::BTreeMap;

use super::scan::Turn;
use super::scan::{FoundRows, Read, RowScan, Scan};
use super::topic_view::TopicView;
use super::{DeliveryTracker, EventEnd};
use crate::catalog::{BlockedKey, UnfinishedEvent};
use crate::model::{Event, Offset, Order, OrderKey, Timestamp, limits};

impl DeliveryTracker {
    /// What to read, if fewer than `wanted` events are ready.
    pub(in super::super) fn next_read(&self, wanted: usize) -> Option<Read> {
        let progress = &self.progress;
        let rows =
            |scan: Option<RowScan>| scan.filter(|_| !self.are_rows_unreadable).map(Read::Rows);
        if let Some(urgent) = self.read_for_removal(false).or_else(|| rows(self.scan_for_keys())) {
            return Some(urgent);
        }
        let wants_more = self.ready.len() < wanted;
        // A blocked key whose queue has emptied comes first.
        let drained =
            progress.stuck.iter().filter(|(key, _)| wants_more && self.queued(**key) == 0);
        if let Some(from) = drained.map(|(_, blocked)| blocked.from).min() {
            return Some(Read::Events(Scan::Again(from)));
        }
        // With tables, any number of retries may be due, so each kind is counted by itself.
        let retries = if self.has_tables { self.ready_retries.len() } else { 0 };
        let has_room = self.tracked() < limits::UNFINISHED_EVENTS / 2;
        let read = |turn: &Turn| match turn {
            Turn::NewEvents if self.ready.len() - retries < wanted => {
                self.scan_onward().map(Read::Events)
            }
            Turn::Replay if self.ready.len() - retries < wanted && has_room => {
                self.read_for_replay()
            }
            Turn::Retries if retries < wanted && has_room => rows(self.scan_for_due()),
            _ => None,
        };
        let turns = [Turn::NewEvents, Turn::Replay, Turn::Retries].iter().cycle();
        let in_turn = turns.skip_while(|it| **it != self.turn).take(3).find_map(read);
        in_turn.or_else(|| rows(self.scan_for_oldest(self.ready.is_empty())))
    }

    /// The read that removes cancelled or expired rows, or makes retried ones due. Even a paused subscription makes it.
    /// With `or_if_stale`,
    /// also the one that only tells which parked event is oldest.
    pub(in super::super) fn read_for_removal(&self, or_if_stale: bool) -> Option<Read> {
        let to_retry = &self.progress.parked.to_retry;
        let retried = || (!to_retry.is_empty()).then(|| RowScan::Retried(to_retry.clone()));
        let scan = self
            .scan_for_cancelled()
            .or_else(retried)
            .or_else(|| self.scan_for_oldest(or_if_stale));
        scan.filter(|_| !self.are_rows_unreadable).map(Read::Rows)
    }

    /// The events in memory. Keys that are blocked since format level 1 do not count at level 2, where no
    /// key is added to them.
    fn tracked(&self) -> usize {
        let exempt =
            if self.has_tables { self.progress.stuck.len() * limits::QUEUED_PER_KEY } else { 0 };
        self.progress.unfinished.len().saturating_sub(exempt)
    }

    fn scan_onward(&self) -> Option<Scan> {
        let progress = &self.progress;
        let has_room = match self.has_tables {
            // Each blocked key reserves enough slots to refill its queue.
            false => {
                self.tracked() + progress.stuck.len() * limits::QUEUED_PER_KEY
                    < limits::UNFINISHED_EVENTS
            }
            // No later event could go first, so reading on would only park the whole backlog.
            true if self.spec.order == (Order::Strict {}) => {
                self.tracked() < limits::SCAN_EVENTS && progress.parked.keyed == 0
            }
            true => self.tracked() < limits::UNFINISHED_EVENTS,
        };
        if !has_room || progress.cursor >= self.next {
            return None;
        }
        if self.topic.candidates.is_none() {
            return Some(Scan::Onward(progress.cursor));
        }
        let unread = self.topic.unread(progress.cursor, self.next).into_iter().next()?;
        Some(Scan::Candidates(
            progress.cursor,
            unread.end.since(progress.cursor).min(limits::SCAN_EVENTS as u64) as usize,
        ))
    }

    /// Takes in a new view of the topic.
    pub(in super::super) fn set_topic(&mut self, topic: TopicView) {
        let retained = topic.retained.clone();
        self.topic = topic;
        self.set_retained_range(retained.start, retained.end);
        self.skip_unwanted();
    }

    /// Moves the cursor to the next candidate that is not cancelled. Passing only other events needs no save,
    /// because the catalog implies it.
    pub(super) fn skip_unwanted(&mut self) {
        loop {
            let progress = &mut self.progress;
            if self.topic.candidates.is_some() {
                let next = self
                    .topic
                    .unread(progress.cursor, self.next)
                    .first()
                    .map_or(self.next, |it| it.start);
                progress.counts.filtered += next.since(progress.cursor);
                progress.cursor = progress.cursor.max(next);
            }
            let cancelled = progress.cancelled.within(progress.cursor..self.next).next();
            let Some(cancelled) = cancelled.filter(|it| it.start == progress.cursor) else {
                return;
            };
            self.progress.counts.cancelled += self.skip_to(cancelled.end);
        }
    }

    /// Moves the cursor to `end` without reading. Returns how many events it would otherwise have tracked, at most.
    fn skip_to(&mut self, end: Offset) -> u64 {
        let progress = &mut self.progress;
        let skipped = progress.cursor..end;
        let known = progress.unfinished.range(skipped.clone()).count()
            + progress.finished_ahead.range(skipped).count();
        let unread: u64 =
            self.topic.unread(progress.cursor, end).iter().map(|it| it.end.since(it.start)).sum();
        progress.counts.filtered += end.since(progress.cursor) - unread;
        (progress.cursor, progress.finished_ahead) = (end, progress.finished_ahead.split_off(&end));
        self.unsaved.has_changes |= unread > 0;
        unread.saturating_sub(known as u64)
    }

    /// A scan for the newest event that is neither tracked nor finished. `None` if there is no such
    /// event, or if too many events beyond the cursor have already finished.
    pub(in super::super) fn scan_ahead(&self) -> Option<Scan> {
        let progress = &self.progress;
        let known = |it: &Offset| {
            progress.unfinished.contains_key(it) || progress.finished_ahead.contains(it)
        };
        let newest = self
            .topic
            .unread(progress.cursor, self.next)
            .into_iter()
            .flat_map(|it| progress.cancelled.gaps_within(it))
            .flat_map(|it| it.start.0..it.end.0)
            .rev()
            .map(Offset)
            .find(|offset| !known(offset));
        newest.filter(|_| progress.finished_ahead.len() < limits::PROBED_AHEAD).map(Scan::Ahead)
    }

    /// Takes in a scan's result. The events are consecutive, and start later than requested if
    /// retention has removed the first ones.
    pub(in super::super) fn scanned(&mut self, scan: Scan, events: Vec<Event>, rows: &FoundRows) {
        self.turn = if scan.is_replay() { Turn::Retries } else { Turn::Replay };
        self.unsaved.has_changes |=
            std::mem::replace(&mut self.progress.standing.cannot_read, self.are_rows_unreadable)
                != self.are_rows_unreadable;
        let requested = match scan {
            Scan::Replay(from, count) => return self.replay(from, count, events, rows),
            Scan::DeadLetters(from, count) => return self.replay_dead(from, count, events, rows),
            _ => scan.page().0,
        };
        let Some(start) = events.first().map(Event::offset) else { return };
        if start > requested {
            self.set_retained_range(start, start);
        }
        self.next = self.next.max(start.plus(events.len() as u64));
        match scan {
            Scan::Onward(_) | Scan::Candidates(..) => {
                events.into_iter().for_each(|event| self.advance_cursor(event, rows));
                self.skip_unwanted();
            }
            Scan::Again(_) => self.refill_blocked_keys(start, events),
            _ => events.into_iter().for_each(|event| self.track_for_probe(event)),
        }
    }

    /// Notes that the topic now retains `first..next`. Undelivered events before `first` count as
    /// expired, except those in flight.
    fn set_retained_range(&mut self, first: Offset, next: Offset) {
        self.next = self.next.max(next);
        if first <= self.first {
            return;
        }
        self.first = first;
        if first > self.progress.cursor {
            for unread in self.topic.unread(self.progress.cursor, first) {
                for run in self.progress.cancelled.gaps_within(unread) {
                    self.progress.counts.cancelled += self.skip_to(run.start);
                    self.progress.counts.expired += self.skip_to(run.end);
                    self.note_expired(run);
                }
            }
            self.progress.counts.cancelled += self.skip_to(first);
        }
        let expired = self.progress.unfinished.range(..first).map(|(offset, _)| *offset);
        let expired: Vec<_> = expired.filter(|offset| !self.in_flight.contains(offset)).collect();
        expired.into_iter().for_each(|offset| self.finish(offset, EventEnd::Expired));
        for (key, blocked) in self.blocked_within(Offset(0), first) {
            self.set_blocked(key, BlockedKey { from: first, ..blocked });
        }
    }

    /// Moves the cursor past one event, which is then tracked, filtered out or skipped.
    fn advance_cursor(&mut self, event: Event, rows: &FoundRows) {
        let offset = event.offset();
        let progress = &mut self.progress;
        if offset != progress.cursor {
            return;
        }
        progress.cursor = offset.plus(1);
        self.unsaved.has_changes = true;
        if progress.finished_ahead.remove(&offset) || progress.unfinished.contains_key(&offset) {
            return;
        }
        let is_cancelled = event.is_erased() || progress.cancelled.contains(offset);
        let key = self.spec.order.key_of(&event);
        match key.map(|key| (key, self.progress.stuck.get(&key).copied())) {
            Some((key, Some(blocked))) => {
                self.set_blocked(key, BlockedKey { count: blocked.count + 1, ..blocked })
            }
            // The arm above does not filter. A blocked key's events are filtered when they are
            // found again, because the filter may have changed by then.
            _ if !self.spec.passes_filter(&event) => self.progress.counts.filtered += 1,
            _ if is_cancelled => self.progress.counts.cancelled += 1,
            Some((key, None)) if !self.has_tables && self.queued(key) >= limits::QUEUED_PER_KEY => {
                self.set_blocked(key, BlockedKey { from: offset, count: 1, former: None })
            }
            _ => self.track_or_park(key, event, 0, rows),
        }
    }

    /// Refills the queue of every blocked key whose skipped events start within this page.
    fn refill_blocked_keys(&mut self, start: Offset, events: Vec<Event>) {
        let end = start.plus(events.len() as u64).min(self.progress.cursor);
        let mut refilling = self.blocked_within(start, end);
        for event in events.into_iter().take_while(|event| event.offset() < end) {
            // After a change of the subscription's `order`, an event can match several records. It
            // belongs to the one with the oldest order whose count is not yet 0, because an older
            // order's events end where a newer order's begin.
            let offset = event.offset();
            let orders = &self.progress.orders;
            let may_include = |blocked: &BlockedKey| blocked.from <= offset && blocked.count > 0;
            let keys = Vec::from_iter(orders.iter().map(|order| order.key_of(&event)));
            let former = refilling
                .iter()
                .filter(|(_, it)| may_include(it))
                .filter_map(|(key, it)| Some((it.former?, *key)));
            let former = former
                .filter(|((order, former_key), _)| keys.get(*order) == Some(&Some(*former_key)))
                .min()
                .map(|(_, key)| key);
            let Some(key) = former.or(keys.last().copied().flatten()) else { continue };
            let Some(blocked) = refilling.get_mut(&key).filter(|blocked| may_include(blocked))
            else {
                continue;
            };
            if !self.spec.passes_filter(&event) {
                blocked.count -= 1;
                self.progress.counts.filtered += 1;
            } else if self.progress.cancelled.contains(offset) {
                blocked.count -= 1;
                self.progress.counts.cancelled += 1;
            } else if self.queued(key) < limits::QUEUED_PER_KEY {
                blocked.count -= 1;
                self.track(Some(key), event, 0);
            } else {
                self.set_blocked(key, BlockedKey { from: offset, ..*blocked });
                refilling.remove(&key);
            }
        }
        refilling
            .into_iter()
            .for_each(|(key, blocked)| self.set_blocked(key, BlockedKey { from: end, ..blocked }));
    }

    /// Starts tracking an event beyond the cursor, for a probe. An event with an order key is
    /// ignored, because an unread event with the same key may have to go first.
    fn track_for_probe(&mut self, event: Event) {
        let offset = event.offset();
        let progress = &self.progress;
        let known =
            progress.unfinished.contains_key(&offset) || progress.finished_ahead.contains(&offset);
        if offset < progress.cursor
            || known
            || progress.cancelled.contains(offset)
            || self.spec.order.key_of(&event).is_some()
            || !self.spec.passes_filter(&event)
        {
            return;
        }
        let ahead = progress.unfinished.range(progress.cursor..);
        let oldest = self.ready.range(progress.cursor..).next().map(|(offset, _)| *offset);
        if let Some(oldest) = oldest.filter(|_| ahead.count() >= limits::PROBED_AHEAD) {
            // Stop tracking the oldest such event, to stay within the limit. The cursor will reach
            // it later, so only its count of attempts is lost.
            self.remove_ready(oldest);
            self.set_unfinished(oldest, None);
        }
        self.track(None, event, 0);
    }

    pub(super) fn track_or_park(
        &mut self,
        key: Option<OrderKey>,
        event: Event,
        replays: u32,
        rows: &FoundRows,
    ) {
        if !self.park_behind_key(event.offset(), self.first_state(key, &event, replays), rows) {
            self.track(key, event, replays);
        }
    }

    /// Starts tracking an event. `replays` is how many deliveries of it replays have asked for.
    fn track(&mut self, key: Option<OrderKey>, event: Event, replays: u32) {
        self.set_unfinished(event.offset(), Some(self.first_state(key, &event, replays)));
        self.enqueue(event.offset(), key, Some(event));
    }

    fn first_state(&self, key: Option<OrderKey>, event: &Event, replays: u32) -> UnfinishedEvent {
        let stored_at = if self.spec.is_pull() { event.time } else { Timestamp::default() };
        UnfinishedEvent {
            key,
            size: event.size(),
            replays,
            stored_at,
            ..UnfinishedEvent::default()
        }
    }

    pub(super) fn queued(&self, key: OrderKey) -> usize {
        self.key_queues.get(&key).map_or(0, |key_queue| key_queue.queue.len())
    }

    /// The blocked keys whose skipped events start in `start..end`.
    fn blocked_within(&self, start: Offset, end: Offset) -> BTreeMap<OrderKey, BlockedKey> {
        let within =
            self.progress.stuck.iter().filter(|(_, blocked)| (start..end).contains(&blocked.from));
        within.map(|(key, blocked)| (*key, *blocked)).collect()
    }
}

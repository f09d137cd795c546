//! Which events the ledger takes in from the topic, and which it loses to retention.

use std::collections::BTreeMap;

use super::{DeliveryTracker, EventEnd};
use crate::catalog::{BlockedKey, UnfinishedEvent};
use crate::model::{Event, Offset, OrderKey, limits};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scan {
    /// From the cursor.
    Onward(Offset),
    /// Behind it, for events of stuck keys.
    Again(Offset),
    /// One event far ahead of it, to probe with.
    Ahead(Offset),
    /// So many, for a replay.
    Replay(Offset, usize),
}

impl DeliveryTracker {
    /// What to read, if fewer than `wanted` events are ready.
    pub(in super::super) fn scan(&self, wanted: usize) -> Option<Scan> {
        let progress = &self.progress;
        if self.ready.len() >= wanted {
            return None;
        }
        let starved = progress.stuck.iter().filter(|(key, _)| self.queued(**key) == 0);
        if let Some(from) = starved.map(|(_, stuck)| stuck.from).min() {
            return Some(Scan::Again(from));
        }
        let taken = progress.unfinished.len() + progress.stuck.len() * limits::QUEUED_PER_KEY;
        let onward = (progress.cursor < self.next && taken < limits::UNFINISHED_EVENTS)
            .then_some(Scan::Onward(progress.cursor));
        // By turns, so that neither starves the other.
        if self.replay_is_next {
            self.scan_for_replay().or(onward)
        } else {
            onward.or(self.scan_for_replay())
        }
    }

    /// The newest event that nothing is known of yet.
    pub(in super::super) fn scan_ahead(&self) -> Option<Scan> {
        let progress = &self.progress;
        let known = |it: &Offset| {
            progress.unfinished.contains_key(it) || progress.finished_ahead.contains(it)
        };
        let newest =
            (progress.cursor.0..self.next.0).rev().map(Offset).find(|offset| !known(offset));
        newest.filter(|_| progress.finished_ahead.len() < limits::PROBED_AHEAD).map(Scan::Ahead)
    }

    pub(in super::super) fn scanned(&mut self, scan: Scan, events: Vec<Event>) {
        self.replay_is_next = !matches!(scan, Scan::Replay(..));
        let asked = match scan {
            Scan::Replay(from, count) => return self.replay(from, count, events),
            Scan::Onward(asked) | Scan::Again(asked) | Scan::Ahead(asked) => asked,
        };
        let Some(start) = events.first().map(Event::offset) else { return };
        if start > asked {
            self.keep(start, start);
        }
        self.next = self.next.max(start.plus(events.len() as u64));
        match scan {
            Scan::Onward(_) => events.into_iter().for_each(|event| self.pass(event)),
            Scan::Again(_) => self.find_again(start, events),
            _ => events.into_iter().for_each(|event| self.take_ahead(event)),
        }
    }

    /// The topic keeps these offsets now.
    pub(in super::super) fn keep(&mut self, first: Offset, next: Offset) {
        self.next = self.next.max(next);
        if first <= self.first {
            return;
        }
        self.first = first;
        if first > self.progress.cursor {
            let progress = &mut self.progress;
            let skipped = progress.cursor..first;
            let known = progress.unfinished.range(skipped.clone()).count()
                + progress.finished_ahead.range(skipped).count();
            progress.counts.expired += first.since(progress.cursor) - known as u64;
            (progress.cursor, progress.finished_ahead) =
                (first, progress.finished_ahead.split_off(&first));
            self.unsaved.anything = true;
        }
        let gone = self.progress.unfinished.range(..first).map(|(offset, _)| *offset);
        let gone: Vec<_> = gone.filter(|offset| !self.flying.contains(offset)).collect();
        gone.into_iter().for_each(|offset| self.finish(offset, EventEnd::Expired));
        for (key, stuck) in self.stuck_within(Offset(0), first) {
            self.set_stuck(key, BlockedKey { from: first, ..stuck });
        }
    }

    /// Moves the cursor past one event.
    fn pass(&mut self, event: Event) {
        let (offset, progress) = (event.offset(), &mut self.progress);
        if offset != progress.cursor {
            return;
        }
        progress.cursor = offset.plus(1);
        self.unsaved.anything = true;
        if progress.finished_ahead.remove(&offset) || progress.unfinished.contains_key(&offset) {
            return;
        }
        let key = self.spec.order.key_of(&event);
        match key.map(|key| (key, self.progress.stuck.get(&key).copied())) {
            Some((key, Some(stuck))) => {
                self.set_stuck(key, BlockedKey { count: stuck.count + 1, ..stuck })
            }
            // The filter has its say on the others when they are found again, as it may have changed.
            _ if !self.spec.wants(&event) => self.progress.counts.filtered += 1,
            Some((key, None)) if self.queued(key) >= limits::QUEUED_PER_KEY => {
                self.set_stuck(key, BlockedKey { from: offset, count: 1, former: None })
            }
            _ => self.admit(key, event, 0),
        }
    }

    /// One page serves every key that is stuck within it.
    fn find_again(&mut self, start: Offset, events: Vec<Event>) {
        let end = start.plus(events.len() as u64).min(self.progress.cursor);
        let mut served = self.stuck_within(start, end);
        for event in events.into_iter().take_while(|event| event.offset() < end) {
            // An event is in the earliest record that still counts on any, since those end where later ones begin.
            let (offset, orders) = (event.offset(), &self.progress.orders);
            let wants = |stuck: &BlockedKey| stuck.from <= offset && stuck.count > 0;
            let keys = Vec::from_iter(orders.iter().map(|order| order.key_of(&event)));
            let former = served
                .iter()
                .filter(|(_, it)| wants(it))
                .filter_map(|(key, it)| Some((it.former?, *key)));
            let former = former
                .filter(|((order, own), _)| keys.get(*order) == Some(&Some(*own)))
                .min()
                .map(|(_, key)| key);
            let Some(key) = former.or(keys.last().copied().flatten()) else { continue };
            let Some(stuck) = served.get_mut(&key).filter(|stuck| wants(stuck)) else {
                continue;
            };
            if !self.spec.wants(&event) {
                stuck.count -= 1;
                self.progress.counts.filtered += 1;
            } else if self.queued(key) < limits::QUEUED_PER_KEY {
                stuck.count -= 1;
                self.admit(Some(key), event, 0);
            } else {
                self.set_stuck(key, BlockedKey { from: offset, ..*stuck });
                served.remove(&key);
            }
        }
        served
            .into_iter()
            .for_each(|(key, stuck)| self.set_stuck(key, BlockedKey { from: end, ..stuck }));
    }

    /// An event with a key may have to wait for one that has not been read, so it is left.
    fn take_ahead(&mut self, event: Event) {
        let (offset, progress) = (event.offset(), &self.progress);
        let known =
            progress.unfinished.contains_key(&offset) || progress.finished_ahead.contains(&offset);
        if offset < progress.cursor
            || known
            || self.spec.order.key_of(&event).is_some()
            || !self.spec.wants(&event)
        {
            return;
        }
        let ahead = progress.unfinished.range(progress.cursor..);
        let oldest = self.ready.range(progress.cursor..).next().map(|(offset, _)| *offset);
        if let Some(oldest) = oldest.filter(|_| ahead.count() >= limits::PROBED_AHEAD) {
            // The cursor will come to it again. Only its count of attempts is lost.
            self.unready(oldest);
            self.set(oldest, None);
        }
        self.admit(None, event, 0);
    }

    pub(super) fn admit(&mut self, key: Option<OrderKey>, event: Event, replays: u32) {
        self.set(
            event.offset(),
            Some(UnfinishedEvent {
                key,
                size: event.size(),
                replays,
                ..UnfinishedEvent::default()
            }),
        );
        self.line_up(event.offset(), key, Some(event));
    }

    fn queued(&self, key: OrderKey) -> usize {
        self.lanes.get(&key).map_or(0, |lane| lane.queue.len())
    }

    fn stuck_within(&self, start: Offset, end: Offset) -> BTreeMap<OrderKey, BlockedKey> {
        let within =
            self.progress.stuck.iter().filter(|(_, stuck)| (start..end).contains(&stuck.from));
        within.map(|(key, stuck)| (*key, *stuck)).collect()
    }
}

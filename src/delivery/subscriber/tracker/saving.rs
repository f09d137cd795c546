//! What the log has not yet been told.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use super::DeliveryTracker;
use crate::catalog::{BlockedKey, ProgressDelta, UnfinishedEvent};
use crate::model::{AttemptRecord, Offset, OrderKey, SubscriptionAlert, limits};

#[derive(Default)]
pub(super) struct Unsaved {
    pub(super) anything: bool,
    /// An event waits for the save.
    pub(super) urgent: bool,
    /// With whether the log knows of it. Most events come and go between two saves.
    events: BTreeMap<Offset, bool>,
    stuck: BTreeSet<OrderKey>,
    pub(super) finished_ahead: Vec<Offset>,
    pub(super) closed_lanes: BTreeSet<OrderKey>,
    /// The lanes that the save which is under way will open.
    opening: BTreeSet<OrderKey>,
    dead: BTreeSet<Offset>,
    pub(super) replay_added: Vec<std::ops::Range<Offset>>,
    pub(super) replay_taken: u64,
    pub(super) orders: bool,
    notes: PendingRecords,
}

/// What is committed with an advance.
#[derive(Debug, Default)]
pub(crate) struct PendingRecords {
    pub(crate) attempts: Vec<AttemptRecord>,
    pub(crate) news: Vec<SubscriptionAlert>,
}

impl DeliveryTracker {
    pub(in super::super) fn has_unsaved(&self) -> bool {
        self.unsaved.anything
    }

    pub(in super::super) fn is_held_up_by_unsaved(&self) -> bool {
        self.unsaved.anything && self.unsaved.urgent
    }

    /// The next must wait for [`saved`](Self::saved).
    pub(in super::super) fn advance(&mut self) -> (ProgressDelta, PendingRecords) {
        let (unsaved, progress) = (take(&mut self.unsaved), &mut self.progress);
        self.unsaved.opening = unsaved.closed_lanes;
        progress.version += 1;
        let events = unsaved
            .events
            .into_iter()
            .map(|(offset, known)| (offset, progress.unfinished.get(&offset), known));
        let excess = progress.dead.runs().len().saturating_sub(limits::DEAD_RUNS);
        let dead_from = progress
            .dead
            .runs()
            .take(excess)
            .last()
            .map_or(self.first, |run| run.end.max(self.first));
        progress.dead.forget_before(dead_from);
        let advance = ProgressDelta {
            version: progress.version - 1,
            cursor: progress.cursor,
            unfinished: events
                .filter(|(_, now, known)| *known || now.is_some())
                .map(|(offset, now, _)| (offset, now.copied()))
                .collect(),
            stuck: unsaved
                .stuck
                .into_iter()
                .map(|key| (key, progress.stuck.get(&key).copied()))
                .collect(),
            finished_ahead: unsaved.finished_ahead,
            counts: progress.counts,
            standing: progress.standing.clone(),
            dead: unsaved
                .dead
                .into_iter()
                .map(|offset| (offset, progress.dead.contains(offset)))
                .collect(),
            dead_from,
            replay_added: unsaved.replay_added,
            replay_taken: unsaved.replay_taken,
            orders: unsaved.orders.then(|| progress.orders.clone()),
        };
        (advance, unsaved.notes)
    }

    pub(in super::super) fn record(&mut self, attempt: AttemptRecord) {
        self.progress.standing.error.clone_from(&attempt.error);
        self.unsaved.notes.attempts.push(attempt);
        self.unsaved.anything = true;
    }

    pub(super) fn tell(&mut self, news: SubscriptionAlert) {
        self.unsaved.notes.news.push(news);
        self.unsaved.anything = true;
    }

    pub(super) fn set_dead(&mut self, offset: Offset, is_dead: bool) {
        if !self.progress.dead.set(offset, is_dead) {
            return;
        }
        self.unsaved.dead.insert(offset);
        let count = &mut self.progress.counts.dead;
        *count = if is_dead { *count + 1 } else { count.saturating_sub(1) };
        match self.unsaved.notes.news.last_mut() {
            Some(SubscriptionAlert::Dead(offsets)) if is_dead => offsets.push(offset),
            _ if is_dead => self.tell(SubscriptionAlert::Dead(vec![offset])),
            _ => {}
        }
    }

    pub(in super::super) fn saved(&mut self) {
        for key in take(&mut self.unsaved.opening) {
            // A lane whose next event has expired since is closed anew.
            let Some(lane) =
                self.lanes.get_mut(&key).filter(|_| !self.unsaved.closed_lanes.contains(&key))
            else {
                continue;
            };
            lane.closed = false;
            match lane.queue.front().copied() {
                Some(next) => self.schedule(next, None),
                None => _ = self.lanes.remove(&key),
            }
        }
    }

    pub(super) fn set(&mut self, offset: Offset, unfinished: Option<UnfinishedEvent>) {
        let before = match unfinished {
            Some(unfinished) => self.progress.unfinished.insert(offset, unfinished),
            None => self.progress.unfinished.remove(&offset),
        };
        self.unsaved.events.entry(offset).or_insert(before.is_some());
        self.unsaved.anything = true;
    }

    /// Those that are still counted when `from` reaches the cursor have expired unseen.
    pub(super) fn set_stuck(&mut self, key: OrderKey, stuck: BlockedKey) {
        if stuck.count == 0 || stuck.from >= self.progress.cursor {
            self.progress.counts.expired += stuck.count;
            self.progress.stuck.remove(&key);
        } else {
            self.progress.stuck.insert(key, stuck);
        }
        self.unsaved.stuck.insert(key);
        self.unsaved.anything = true;
    }
}

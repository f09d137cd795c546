//! What the log has not yet been told.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use super::Ledger;
use crate::catalog::{Advance, Stuck, Unfinished};
use crate::model::{Offset, OrderKey};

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
}

impl Ledger {
    pub(in super::super) fn has_unsaved(&self) -> bool {
        self.unsaved.anything
    }

    pub(in super::super) fn is_held_up_by_unsaved(&self) -> bool {
        self.unsaved.anything && self.unsaved.urgent
    }

    /// The next must wait for [`saved`](Self::saved).
    pub(in super::super) fn advance(&mut self) -> Advance {
        let (unsaved, progress) = (take(&mut self.unsaved), &mut self.progress);
        self.unsaved.opening = unsaved.closed_lanes;
        progress.version += 1;
        let events = unsaved
            .events
            .into_iter()
            .map(|(offset, known)| (offset, progress.unfinished.get(&offset), known));
        Advance {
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
            down: progress.down,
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

    pub(super) fn set(&mut self, offset: Offset, unfinished: Option<Unfinished>) {
        let before = match unfinished {
            Some(unfinished) => self.progress.unfinished.insert(offset, unfinished),
            None => self.progress.unfinished.remove(&offset),
        };
        self.unsaved.events.entry(offset).or_insert(before.is_some());
        self.unsaved.anything = true;
    }

    /// Those that are still counted when `from` reaches the cursor have expired unseen.
    pub(super) fn set_stuck(&mut self, key: OrderKey, stuck: Stuck) {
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

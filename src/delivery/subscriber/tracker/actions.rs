//! What an operator asks of the ledger.

use super::{DeliveryTracker, Scan};
use crate::catalog::{BlockedKey, HaltReason, SubscriptionAction, UnfinishedEvent};
use crate::model::{Event, LogIndex, Offset, SubscriptionAlert, limits};

impl DeliveryTracker {
    pub(in super::super) fn halt(&self) -> Option<HaltReason> {
        self.progress.standing.halt
    }

    pub(in super::super) fn disable(&mut self, status: u16) {
        if self.halt().is_none() {
            self.progress.standing.halt = Some(HaltReason::Disabled);
            self.tell(SubscriptionAlert::Disabled(status));
        }
    }

    /// Says whether one of them was new, and wants a try now.
    pub(in super::super) fn take_up(
        &mut self,
        errands: Vec<(LogIndex, SubscriptionAction)>,
    ) -> bool {
        let (done, mut is_urgent) = (self.progress.standing.errand, false);
        for (number, errand) in errands.into_iter().filter(|(number, _)| *number > done) {
            (self.progress.standing.errand, self.unsaved.anything, self.unsaved.urgent) =
                (number, true, true);
            is_urgent |= errand != SubscriptionAction::Pause;
            match errand {
                SubscriptionAction::Pause => self.progress.standing.halt = Some(HaltReason::Paused),
                SubscriptionAction::Resume => self.progress.standing.halt = None,
                SubscriptionAction::RetryNow => {
                    let waiting =
                        self.progress.unfinished.iter().filter(|(_, it)| it.due.is_some());
                    for (offset, it) in Vec::from_iter(waiting.map(|(offset, it)| (*offset, *it))) {
                        self.hurry(offset, it);
                    }
                }
                SubscriptionAction::Replay(runs) => self.add_replay(runs),
                SubscriptionAction::ReplayDead => {
                    self.add_replay(self.progress.dead.runs().collect())
                }
            }
        }
        is_urgent
    }

    /// It may be behind another in its lane, or not be lined up yet.
    fn hurry(&mut self, offset: Offset, unfinished: UnfinishedEvent) {
        self.set(offset, Some(UnfinishedEvent { due: None, ..unfinished }));
        if unfinished.due.is_some_and(|due| self.waiting.remove(&(due, offset))) {
            self.schedule(offset, None);
        }
    }

    /// What the cursor has yet to come to is delivered then, and not twice.
    fn add_replay(&mut self, runs: Vec<std::ops::Range<Offset>>) {
        let end = self
            .progress
            .finished_ahead
            .last()
            .map_or(self.progress.cursor, |last| last.plus(1).max(self.progress.cursor));
        let runs =
            runs.into_iter().map(|run| run.start..run.end.min(end)).filter(|run| !run.is_empty());
        self.progress
            .replay
            .extend(runs.inspect(|run| self.unsaved.replay_added.push(run.clone())));
    }

    /// A replay leaves half of the table to new events.
    pub(super) fn scan_for_replay(&self) -> Option<Scan> {
        let run = self
            .progress
            .replay
            .front()
            .filter(|_| self.progress.unfinished.len() < limits::UNFINISHED_EVENTS / 2)?;
        let count =
            run.end.min(self.progress.cursor).since(run.start).min(limits::SCAN_EVENTS as u64);
        (count > 0).then_some(Scan::Replay(run.start, count as usize))
    }

    pub(super) fn replay(&mut self, from: Offset, count: usize, events: Vec<Event>) {
        let Some(run) = self.progress.replay.front().filter(|run| run.start == from).cloned()
        else {
            return;
        };
        // A page starts later if retention has taken some, and is empty if it has taken all.
        let end = events
            .last()
            .map_or(run.end, |last| last.offset().plus(1))
            .min(from.plus(count as u64));
        self.progress.take_from_replay(end.since(from));
        (self.unsaved.replay_taken, self.unsaved.anything) =
            (self.unsaved.replay_taken + end.since(from), true);
        for event in events.into_iter().take_while(|it| it.offset() < end) {
            let offset = event.offset();
            match self.unfinished(offset) {
                // The subscriber may have had this try already, so it does not count for the replay.
                Some(it) if it.replays > 0 || self.flying.contains(&offset) => self.set(
                    offset,
                    Some(UnfinishedEvent { replays: it.replays.max(1).saturating_add(1), ..it }),
                ),
                Some(it) => self.hurry(offset, it),
                None if self.spec.wants(&event) && self.progress.stuck_key_of(&event).is_none() => {
                    self.set_dead(offset, false);
                    self.admit(self.spec.order.key_of(&event), event, 1);
                }
                None => {}
            }
        }
    }

    /// Events that were passed over keep the order that they were counted by, under keys that no
    /// later event has.
    pub(super) fn change_order(&mut self) {
        if self.progress.orders.last() == Some(&self.spec.order) {
            return;
        }
        if self.progress.stuck.is_empty() {
            self.progress.orders.clear();
        }
        let (place, salt) = (self.progress.orders.len().saturating_sub(1), self.progress.version);
        for (key, stuck) in
            self.progress.stuck.clone().into_iter().filter(|(_, it)| it.former.is_none())
        {
            self.set_stuck(key, BlockedKey { count: 0, ..stuck });
            self.set_stuck(key.retired(salt), BlockedKey { former: Some((place, key)), ..stuck });
            let lane = self.progress.unfinished.iter().filter(|(_, it)| it.key == Some(key));
            for (offset, it) in Vec::from_iter(lane.map(|(offset, it)| (*offset, *it))) {
                self.set(offset, Some(UnfinishedEvent { key: Some(key.retired(salt)), ..it }));
            }
        }
        self.progress.orders.push(self.spec.order.clone());
        self.unsaved.orders = true;
    }
}

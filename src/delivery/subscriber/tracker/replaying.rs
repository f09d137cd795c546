//! The part of `DeliveryTracker` that delivers events again when an operator asks: ranges of offsets, or the
//! dead letters. The *cursor* is the next offset that the subscription will read from its topic.

use std::ops::Range;

use super::{DeliveryTracker, FoundRows, Read, RowScan, Scan};
use crate::catalog::{ParkedEvent, UnfinishedEvent};
use crate::model::{Event, Offset, limits};

/// The offset after the last event that a scan has covered. The page starts after `from` if retention has
/// removed some of the range, and is empty if retention has removed all of it.
fn end_of_page(from: Offset, count: usize, events: &[Event]) -> Offset {
    let end = from.plus(count as u64);
    events.last().map_or(end, |last| end.min(last.offset().plus(1)))
}

impl DeliveryTracker {
    /// Appends ranges to the replay queue. Each is cut off at the cursor, or after the last event
    /// that finished beyond the cursor. Later events will be delivered anyway, and must not go
    /// twice.
    pub(super) fn add_replay(&mut self, runs: Vec<Range<Offset>>) {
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

    /// Starts to replay the dead letters from the oldest. One that dies again is behind the replay by then.
    pub(super) fn add_dead_replay(&mut self) {
        if !self.has_tables {
            return self.add_replay(self.progress.dead.runs().collect());
        }
        let count = self.progress.counts.dead;
        self.progress.parked.dead_replay = (count > 0).then_some((Offset(0)..self.next, count));
        self.dead_letters_to_read = None;
    }

    /// The next read that a replay needs.
    pub(super) fn read_for_replay(&self) -> Option<Read> {
        let page = |run: &Range<Offset>| {
            let count =
                run.end.min(self.progress.cursor).since(run.start).min(limits::SCAN_EVENTS as u64);
            (count > 0).then_some((run.start, count as usize))
        };
        if self.are_rows_unreadable {
            return None;
        }
        if let Some((from, count)) = self.progress.replay.front().and_then(page) {
            return Some(Read::Events(Scan::Replay(from, count)));
        }
        // Dead letters that are still in memory move to the tables first.
        let (offsets, _) =
            self.progress.parked.dead_replay.clone().filter(|_| self.progress.dead.is_empty())?;
        match &self.dead_letters_to_read {
            Some(run) => {
                page(run).map(|(from, count)| Read::Events(Scan::DeadLetters(from, count)))
            }
            None => Some(Read::Rows(RowScan::DeadLetters(offsets))),
        }
    }

    /// Takes in the first dead letters of `offsets`, and chooses the page that has as many as possible.
    pub(super) fn found_dead_letters(&mut self, offsets: Range<Offset>, dead: &[Offset]) {
        // The operator may have started the replay again meanwhile.
        if self.progress.parked.dead_replay.as_ref().is_none_or(|(current, _)| *current != offsets)
        {
            return;
        }
        let Some(&first) = dead.first() else { return self.progress.parked.dead_replay = None };
        let last =
            dead.iter().rfind(|it| it.since(first) < limits::SCAN_EVENTS as u64).unwrap_or(&first);
        self.dead_letters_to_read = Some(first..last.plus(1));
    }

    /// Takes in the result of `Scan::DeadLetters(from, count)`.
    pub(super) fn replay_dead(
        &mut self,
        from: Offset,
        count: usize,
        events: Vec<Event>,
        rows: &FoundRows,
    ) {
        let end = end_of_page(from, count, &events);
        let is_dead =
            |it: &Event| it.offset() < end && rows.dead.binary_search(&it.offset()).is_ok();
        let dead = Vec::from_iter(events.into_iter().filter(is_dead));
        if self.scan_for_cancelled().is_some() {
            return;
        }
        if let Some(((offsets, left), _)) =
            self.progress.parked.dead_replay.as_mut().zip(self.dead_letters_to_read.take())
        {
            (offsets.start, *left) = (end, left.saturating_sub(dead.len() as u64));
            self.unsaved.has_changes = true;
            dead.into_iter().for_each(|event| self.replay_event(event, rows));
        }
    }

    /// Takes in the result of `Scan::Replay(from, count)`, and schedules its events for delivery.
    pub(super) fn replay(
        &mut self,
        from: Offset,
        count: usize,
        events: Vec<Event>,
        rows: &FoundRows,
    ) {
        // A cancellation may have changed the queue during the read.
        let Some(run) = self.progress.replay.front().filter(|run| run.start == from) else {
            return;
        };
        let end = end_of_page(from, count, &events).min(run.end);
        self.progress.take_from_replay(end.since(from));
        self.unsaved.replay_taken += end.since(from);
        self.unsaved.has_changes = true;
        events
            .into_iter()
            .take_while(|it| it.offset() < end)
            .for_each(|it| self.replay_event(it, rows));
    }

    fn replay_event(&mut self, event: Event, rows: &FoundRows) {
        let offset = event.offset();
        let once_more = |it: UnfinishedEvent| UnfinishedEvent {
            replays: it.replays.max(1).saturating_add(1),
            is_cancelled: false,
            ..it
        };
        let parked =
            rows.parked.binary_search_by_key(&offset, |it| it.offset).map(|at| rows.parked[at]);
        match (self.unfinished(offset), parked) {
            // The subscriber may already have received the current attempt, so that attempt
            // does not satisfy this replay. Ask for one more delivery.
            (Some(it), _)
                if it.replays > 0 || it.lease.is_some() || self.in_flight.contains(&offset) =>
            {
                self.set_unfinished(offset, Some(once_more(it)))
            }
            (Some(it), _) => self.clear_due_time(offset, it),
            (None, Ok(row)) if row.event.replays > 0 || row.event.lease.is_some() => {
                self.replace_row(row, ParkedEvent { event: once_more(row.event), ..row })
            }
            (None, Ok(row)) => {
                let event = UnfinishedEvent { due: None, ..row.event };
                self.replace_row(
                    row,
                    ParkedEvent { offset, event, wake: row.wake.map(|_| self.table_now()) },
                )
            }
            _ if !event.is_erased()
                && self.spec.passes_filter(&event)
                && self.progress.blocked_key_of(&event).is_none() =>
            {
                self.set_dead(offset, false);
                if rows.dead.binary_search(&offset).is_ok() {
                    self.remove_dead_row(offset);
                }
                self.track_or_park(self.spec.order.key_of(&event), event, 1, rows);
            }
            _ => {}
        }
    }
}

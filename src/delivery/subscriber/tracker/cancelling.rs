//! The part of `DeliveryTracker` that gives deliveries and dead letters up when an operator asks. What is in
//! memory goes at once, and rows in the tables go a page at a time.

use std::ops::Range;

use super::scan::PAGE_ROWS;
use super::{DeliveryTracker, EventEnd, FoundRows, RowScan};
use crate::catalog::{ParkedEvent, RowMove, UnfinishedEvent};
use crate::model::{Offset, Offsets};

impl DeliveryTracker {
    pub(super) fn cancel(&mut self, runs: Vec<Range<Offset>>) {
        let cancelled = Offsets::from_iter(runs);
        for run in cancelled.runs() {
            self.unsaved.cancelled.add(run.clone());
            self.progress.cancelled.add(run.clone());
            if self.progress.parked.may_have_rows_before(run.end) {
                self.progress.parked.cancelling.add(run.clone());
            }
            self.cancel_dead_in_memory(run.clone());
            for (offset, it) in Vec::from_iter(
                self.progress.unfinished.range(run).map(|(offset, it)| (*offset, *it)),
            ) {
                match self.in_flight.contains(&offset) {
                    true => self.set_unfinished(
                        offset,
                        Some(UnfinishedEvent { is_cancelled: true, replays: 0, ..it }),
                    ),
                    false => self.finish(offset, EventEnd::Cancelled),
                }
            }
        }
        // A save can only add to the replay queue and take from its front, so the whole queue is replaced.
        if self.progress.replay.iter().any(|run| cancelled.within(run.clone()).next().is_some()) {
            for run in std::mem::take(&mut self.progress.replay) {
                self.unsaved.replay_taken += run.end.since(run.start);
                let rest = cancelled.gaps_within(run);
                self.progress.replay.extend(rest.iter().cloned());
                self.unsaved.replay_added.extend(rest);
            }
        }
        self.skip_unwanted();
    }

    pub(super) fn cancel_dead(&mut self) {
        let all = Offset(0)..self.next;
        self.cancel_dead_in_memory(all.clone());
        let parked = &mut self.progress.parked;
        (parked.cancelling_dead, parked.dead_replay) = (parked.oldest_dead.map(|_| all), None);
    }

    fn cancel_dead_in_memory(&mut self, offsets: Range<Offset>) {
        for offset in Vec::from_iter(
            self.progress.dead.starting_at(offsets.start).take_while(|it| *it < offsets.end),
        ) {
            self.set_dead(offset, false);
            self.progress.counts.cancelled += 1;
        }
    }

    pub(super) fn scan_for_cancelled(&self) -> Option<RowScan> {
        let parked = &self.progress.parked;
        let of_dead = || {
            Some(RowScan::Cancelled { offsets: parked.cancelling_dead.clone()?, only_dead: true })
        };
        parked
            .cancelling
            .runs()
            .next()
            .map(|offsets| RowScan::Cancelled { offsets, only_dead: false })
            .or_else(of_dead)
    }

    /// Takes in the result of `RowScan::Cancelled`, and removes its rows.
    pub(super) fn remove_cancelled_rows(
        &mut self,
        offsets: Range<Offset>,
        only_dead: bool,
        rows: FoundRows,
    ) {
        let FoundRows { parked, by_key, dead, .. } = rows;
        // A full page may not reach the end of the range.
        let page_ends =
            [parked.get(PAGE_ROWS - 1).map(|it| it.offset), dead.get(PAGE_ROWS - 1).copied()];
        let end = page_ends.into_iter().flatten().min().map_or(offsets.end, |it| it.plus(1));
        for row in by_key.into_values().flatten().filter(|it| it.wake.is_none()) {
            self.replace_row(row, ParkedEvent { wake: Some(self.table_now()), ..row });
        }
        parked.iter().for_each(|row| self.move_row(RowMove::Unpark(*row)));
        dead.iter().for_each(|offset| self.remove_dead_row(*offset));
        self.progress.counts.cancelled += (parked.len() + dead.len()) as u64;
        let summary = &mut self.progress.parked;
        if only_dead {
            summary.cancelling_dead = Some(end..offsets.end).filter(|it| !it.is_empty());
        } else {
            // An earlier range may have been added during the read.
            let done = Offsets::from_iter(std::iter::once(offsets.start..end));
            summary.cancelling =
                summary.cancelling.runs().flat_map(|run| done.gaps_within(run)).collect();
        }
    }
}

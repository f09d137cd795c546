//! The part of `DeliveryTracker` that moves events between memory and the tables. An event that cannot be
//! sent soon is *parked* there, so memory does not grow with the number of failures.
//!
//! A read of the tables sees only what is committed. Two rules keep it exact: rows are moved only while no
//! read is in progress, and a read starts only once every move is committed.

use super::DeliveryTracker;
use super::scan::{FoundRows, PAGE_ROWS, RowScan};
use crate::catalog::{ParkedEvent, RowMove, UnfinishedEvent};
use crate::model::{Offset, OrderKey, Timestamp, limits};

impl DeliveryTracker {
    /// Whether every move is committed, so that a read may start.
    pub(in super::super) fn may_read(&self) -> bool {
        self.unsaved.moves.is_empty() && !self.unsaved.moves_in_current_save
    }

    /// Whether `rows` are those that this tracker has left. If not, another actor has changed them.
    pub(in super::super) fn knows(&self, rows: &FoundRows) -> bool {
        rows.version == self.progress.parked.version
    }

    /// Suspends or resumes the reads that need only the tables. Other events go on meanwhile.
    pub(in super::super) fn set_rows_unreadable(&mut self, are_unreadable: bool) {
        self.are_rows_unreadable = are_unreadable;
    }

    pub(super) fn move_row(&mut self, change: RowMove) {
        let parked = &mut self.progress.parked;
        self.is_oldest_stale |=
            matches!(change, RowMove::Unpark(it) if parked.oldest == Some(it.offset));
        parked.count(&change);
        self.unsaved.moves.push(change);
        (self.unsaved.has_changes, self.unsaved.urgent) = (true, true);
    }

    pub(super) fn replace_row(&mut self, old: ParkedEvent, new: ParkedEvent) {
        self.move_row(RowMove::Unpark(old));
        self.move_row(RowMove::Park(new));
    }

    pub(super) fn table_now(&self) -> Timestamp {
        self.progress.parked.table_time(self.progress.standing.clock)
    }

    fn set_continued(&mut self, key: OrderKey, is_continued: bool) {
        let continued = &mut self.progress.continued;
        if if is_continued { continued.insert(key) } else { continued.remove(&key) } {
            self.unsaved.continued.insert(key);
            self.unsaved.has_changes = true;
        }
    }

    /// Parks the events that wait for a retry, with those behind them, and the dead letters. A busy
    /// subscription waits until there are enough for a batch. Events for which `must_stay` is true stay.
    pub(in super::super) fn park(&mut self, must_stay: impl Fn(Offset) -> bool) {
        if !self.has_tables
            || self.waiting.is_empty() && self.progress.dead.is_empty()
            || !self.may_read()
        {
            return;
        }
        let is_quiet = self.halt_reason().is_some() || !self.has_others_to_try();
        let dead =
            Vec::from_iter(self.progress.dead.starting_at(Offset(0)).take(limits::PARKED_PER_SAVE));
        // A replay and the expiry look only at the tables.
        let is_needed = self.progress.parked.dead_replay.is_some()
            || dead.first().is_some_and(|it| *it < self.first);
        if is_quiet || is_needed || dead.len() >= limits::PARK_THRESHOLD {
            for offset in dead {
                self.progress.dead.set(offset, false);
                self.unsaved.dead.insert(offset);
                self.move_row(RowMove::AddDead(offset));
            }
        }
        // A key that is blocked since format level 1 stays, and so does a probe that is past the cursor.
        let can_park = |offset: &Offset| {
            let is_stuck = |key| self.progress.stuck.contains_key(&key);
            *offset < self.progress.cursor
                && !must_stay(*offset)
                && self.unfinished(*offset).is_none_or(|it| it.lease.is_none())
                && !self.unfinished(*offset).and_then(|it| it.key).is_some_and(is_stuck)
        };
        let is_full = self.progress.unfinished.len() >= limits::UNFINISHED_EVENTS / 2;
        if is_quiet || is_full || self.waiting.len() >= limits::PARK_THRESHOLD {
            for offset in Vec::from_iter(self.waiting.iter().map(|(_, it)| *it).filter(can_park)) {
                if self.unsaved.moves.len() < limits::PARKED_PER_SAVE {
                    self.park_waiting(offset);
                }
            }
        }
        self.park_leases();
    }

    /// Parks the leases that end first, if there are many. Most leases are settled soon, which is cheaper in memory.
    fn park_leases(&mut self) {
        let (few, many) = limits::LEASES_IN_MEMORY;
        if self.progress.unfinished.len() <= many {
            return;
        }
        let now = self.progress.standing.clock;
        let lasting = self.waiting.iter().filter(|(due, _)| *due > now).map(|(_, offset)| *offset);
        let leased = lasting.filter(|it| self.unfinished(*it).is_some_and(|it| it.lease.is_some()));
        for offset in Vec::from_iter(leased) {
            if self.progress.unfinished.len() > few
                && self.unsaved.moves.len() < limits::PARKED_PER_SAVE
            {
                self.park_waiting(offset);
            }
        }
    }

    fn park_waiting(&mut self, first: Offset) {
        let Some(head) = self.unfinished(first) else { return };
        self.unschedule(first, &head);
        head.key.into_iter().for_each(|key| self.set_continued(key, false));
        let queue = head.key.and_then(|key| self.key_queues.remove(&key));
        for offset in queue.map_or([first].into(), |it| it.queue) {
            let Some(mut event) = self.unfinished(offset) else { continue };
            self.set_unfinished(offset, None);
            event.due = event.due.map(|it| self.progress.parked.table_time(it));
            self.move_row(RowMove::Park(ParkedEvent {
                offset,
                event,
                wake: event.due.filter(|_| offset == first),
            }));
        }
    }

    /// Parks an event that has just been read, if its key's queue is full or is in the tables. Returns
    /// whether it did.
    pub(super) fn park_behind_key(
        &mut self,
        offset: Offset,
        event: UnfinishedEvent,
        rows: &FoundRows,
    ) -> bool {
        let Some(key) =
            event.key.filter(|key| self.has_tables && !self.progress.stuck.contains_key(key))
        else {
            return false;
        };
        if !rows.by_key.contains_key(&key) && !self.progress.continued.contains(&key) {
            if self.queued(key) < limits::QUEUED_PER_KEY
                || self.progress.unfinished.len() < limits::FEW_UNFINISHED_EVENTS
            {
                return false;
            }
            self.set_continued(key, true);
        }
        self.move_row(RowMove::Park(ParkedEvent { offset, event, wake: None }));
        true
    }

    fn unpark(&mut self, row: ParkedEvent) {
        self.move_row(RowMove::Unpark(row));
        self.newest_unparked = self.newest_unparked.max(Some(row.offset));
        let due = row.event.due.map(|it| self.progress.parked.wall_time(it));
        let due = due.filter(|due| *due > self.progress.standing.clock);
        let lease = row.event.lease.map(|it| it.capped_at(self.progress.standing.clock));
        self.set_unfinished(row.offset, Some(UnfinishedEvent { due, lease, ..row.event }));
        self.enqueue(row.offset, row.event.key, None);
    }

    /// Loads the first `count` of a key's `rows`. Any further row shows that its queue continues.
    fn unpark_key(&mut self, key: OrderKey, rows: &FoundRows, count: usize) {
        let rows = rows.by_key.get(&key).map_or(&[][..], Vec::as_slice);
        self.set_continued(key, rows.len() > count);
        rows.iter().take(count).for_each(|row| self.unpark(*row));
    }

    /// Loads an event that a worker holds. It is the first of its key, even if a replay has parked an older one.
    fn unpark_leased(&mut self, row: ParkedEvent, rows: &FoundRows) {
        if let Some(key) = row.event.key {
            let has_others = rows
                .by_key
                .get(&key)
                .is_some_and(|all| all.iter().any(|it| it.offset != row.offset));
            self.set_continued(key, has_others);
        }
        self.unpark(row);
    }

    /// The read that removes expired rows. With `or_if_stale`, also if it would only tell which event is oldest.
    pub(super) fn scan_for_oldest(&self, or_if_stale: bool) -> Option<RowScan> {
        let parked = &self.progress.parked;
        let is_needed = parked.may_have_rows_before(self.first)
            || or_if_stale && self.is_oldest_stale && parked.oldest.is_some();
        is_needed.then_some(RowScan::Oldest {
            parked: parked.oldest,
            dead: parked.oldest_dead,
            first: self.first,
        })
    }

    /// The read that refills the keys whose queue has emptied.
    pub(super) fn scan_for_keys(&self) -> Option<RowScan> {
        let drained = self.progress.continued.iter().filter(|key| self.queued(**key) == 0);
        let keys = Vec::from_iter(drained.take(PAGE_ROWS / 4).copied());
        (!keys.is_empty()).then_some(RowScan::Keys(keys))
    }

    pub(super) fn scan_for_due(&self) -> Option<RowScan> {
        let now = self.table_now();
        Some(RowScan::Due(self.progress.parked.next_wake.filter(|it| *it <= now)?, now))
    }

    /// Takes in the result of a read of the tables.
    pub(in super::super) fn loaded(&mut self, scan: RowScan, rows: FoundRows) {
        self.unsaved.has_changes = true;
        self.progress.standing.cannot_read = false;
        // The rows may include some that were cancelled during the read. They are read again afterwards.
        if self.scan_for_cancelled().is_some()
            && matches!(scan, RowScan::Due(..) | RowScan::Keys(_))
        {
            return;
        }
        match scan {
            RowScan::Due(_, until) => self.load_due(until, &rows),
            RowScan::Keys(keys) => {
                keys.into_iter().for_each(|key| self.unpark_key(key, &rows, limits::QUEUED_PER_KEY))
            }
            RowScan::Oldest { first, .. } => self.expire_rows(first, rows),
            RowScan::Cancelled { offsets, only_dead } => {
                self.remove_cancelled_rows(offsets, only_dead, rows)
            }
            RowScan::Leased(_) => {
                for row in &rows.parked {
                    if row.event.lease.is_some()
                        && !self.progress.parked.cancelling.contains(row.offset)
                    {
                        self.unpark_leased(*row, &rows);
                    }
                }
            }
            RowScan::Retried(offsets) => self.retry_rows(&offsets, rows),
            RowScan::DeadLetters(offsets) => self.found_dead_letters(offsets, &rows.dead),
        }
    }

    fn load_due(&mut self, until: Timestamp, rows: &FoundRows) {
        self.turn = super::scan::Turn::NewEvents;
        let due = rows.parked.partition_point(|it| it.wake <= Some(until)).min(PAGE_ROWS);
        self.progress.parked.next_wake = rows.parked.get(due).and_then(|it| it.wake);
        for row in &rows.parked[..due] {
            match row.event.key {
                _ if row.event.lease.is_some() => self.unpark_leased(*row, rows),
                None => self.unpark(*row),
                // Only the first event is loaded, because it will probably fail again.
                Some(key) if self.queued(key) == 0 && !self.progress.continued.contains(&key) => {
                    self.unpark_key(key, rows, 1)
                }
                Some(_) => {}
            }
            // A replay can put an older event in front of the one that has the wake time.
            if self.unfinished(row.offset).is_none() {
                self.replace_row(*row, ParkedEvent { wake: None, ..*row });
            }
        }
    }

    fn expire_rows(&mut self, first: Offset, FoundRows { parked, by_key, dead, .. }: FoundRows) {
        let (expired, retained) =
            parked.split_at(parked.partition_point(|it| it.offset < first).min(PAGE_ROWS));
        // The next event of each key no longer has to wait.
        for row in by_key.into_values().flatten().filter(|it| it.wake.is_none()) {
            self.replace_row(row, ParkedEvent { wake: Some(self.table_now()), ..row });
        }
        expired.iter().for_each(|row| self.move_row(RowMove::Unpark(*row)));
        self.progress.counts.expired += expired.len() as u64;
        expired.iter().for_each(|row| self.note_expired(row.offset..row.offset.plus(1)));
        self.progress.parked.oldest_delivered_at_failure =
            retained.first().and_then(|it| it.event.delivered_at_failure);
        (self.progress.parked.oldest, self.is_oldest_stale) =
            (retained.first().map(|it| it.offset), false);

        let (expired, retained) =
            dead.split_at(dead.partition_point(|it| *it < first).min(PAGE_ROWS));
        expired.iter().for_each(|offset| self.remove_dead_row(*offset));
        self.progress.parked.oldest_dead = retained.first().copied();
    }

    pub(super) fn remove_dead_row(&mut self, offset: Offset) {
        self.move_row(RowMove::RemoveDead(offset));
        self.progress.counts.dead = self.progress.counts.dead.saturating_sub(1);
    }
}

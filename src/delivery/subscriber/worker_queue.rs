//! The calls of a pull subscription's workers, from when they reach its actor until they are answered. A call first has
//! its leases settled, then waits for events if it wants any, and is answered once what it has changed is committed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use nightdesk_actors::Reply;

use super::tracker::{DeliveryTracker, RowScan};
use crate::delivery::workers::{Demand, WorkerAnswer, WorkerCall, WorkerMessage};
use crate::model::limits;

#[derive(Default)]
pub(super) struct WorkerQueue {
    /// The calls that name leases which may be parked. A read of the first `being_read` is in progress.
    need_rows: VecDeque<(WorkerCall, Reply<WorkerAnswer>)>,
    being_read: usize,
    /// The calls that wait for events, by their turn. The first to come is the first to be served.
    waiting: BTreeMap<u64, Waiter>,
    /// The same, by the time on the actor's clock at which they stop waiting.
    deadlines: BTreeSet<(Duration, u64)>,
    next_turn: u64,
    /// The answers that wait for a save, each with that save's version.
    uncommitted: Vec<(u64, Reply<WorkerAnswer>, WorkerAnswer)>,
    /// The `max` of the latest call for events, which is how many to keep ready.
    last_max: usize,
}

struct Waiter {
    ticket: u64,
    demand: Demand,
    until: Duration,
    /// The version that commits the call's settlements, or 0 if it has none.
    settled_in: u64,
    answer: WorkerAnswer,
    reply: Reply<WorkerAnswer>,
}

impl WorkerQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.need_rows.is_empty() && self.waiting.is_empty() && self.uncommitted.is_empty()
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn accept(
        &mut self,
        message: WorkerMessage,
        tracker: &mut DeliveryTracker,
        now: Duration,
    ) {
        match message {
            WorkerMessage::Call(call, reply)
                if call.leases.iter().any(|it| tracker.may_be_parked(it)) =>
            {
                self.need_rows.push_back((call, reply))
            }
            WorkerMessage::Call(call, reply) => self.settle(call, reply, tracker, now),
            WorkerMessage::Withdraw(ticket) => {
                self.need_rows
                    .iter_mut()
                    .filter(|(it, _)| it.ticket == ticket)
                    .for_each(|(it, _)| it.demand = None);
                match self.waiting.iter().find(|(_, it)| it.ticket == ticket) {
                    Some((&turn, _)) => self.stop_waiting(turn),
                    None => tracker.release(ticket),
                }
            }
        }
    }

    fn settle(
        &mut self,
        call: WorkerCall,
        reply: Reply<WorkerAnswer>,
        tracker: &mut DeliveryTracker,
        now: Duration,
    ) {
        tracker.note_worker();
        let WorkerCall { ticket, leases, settlement, demand } = call;
        // Even the news that a lease is stale waits for a commit, which proves that this node still leads.
        let settled_in = if leases.is_empty() { 0 } else { tracker.require_save() };
        let stale = leases.into_iter().filter(|it| !tracker.settle(*it, &settlement)).collect();
        let answer = WorkerAnswer { stale, granted: Vec::new() };
        let Some(demand) = demand else {
            return self.uncommitted.push((settled_in, reply, answer));
        };
        (self.next_turn, self.last_max) = (self.next_turn + 1, demand.max);
        let until = now + demand.wait;
        self.deadlines.insert((until, self.next_turn));
        self.waiting
            .insert(self.next_turn, Waiter { ticket, demand, until, settled_in, answer, reply });
    }

    /// The read that the next calls with parked leases need.
    pub(super) fn begin_read(&mut self) -> Option<RowScan> {
        let mut offsets = BTreeSet::new();
        self.being_read = 0;
        while offsets.len() < limits::LEASES_PER_CALL
            && let Some((call, _)) = self.need_rows.get(self.being_read)
        {
            offsets.extend(call.leases.iter().map(|it| it.offset));
            self.being_read += 1;
        }
        (self.being_read > 0).then(|| RowScan::Leased(offsets.into_iter().collect()))
    }

    /// Settles the calls whose rows the tracker has just loaded, if the read was for them.
    pub(super) fn end_read(&mut self, tracker: &mut DeliveryTracker, now: Duration) {
        let count = std::mem::take(&mut self.being_read);
        for (call, reply) in Vec::from_iter(self.need_rows.drain(..count)) {
            self.settle(call, reply, tracker, now);
        }
    }

    /// Drops the calls whose rows cannot be read. Their workers are told to try again.
    pub(super) fn fail_read(&mut self) {
        self.need_rows.drain(..std::mem::take(&mut self.being_read));
    }

    /// How many events to have ready.
    pub(super) fn wanted(&self) -> usize {
        let asked: usize =
            self.waiting.values().take(limits::SCAN_EVENTS).map(|it| it.demand.max).sum();
        asked.max(self.last_max).clamp(1, 2 * limits::PAGE_EVENTS)
    }

    /// Gives ready events to the waiting calls in turn. Unless `allows_fewer`, a call gets all that it wants or none.
    pub(super) fn grant(
        &mut self,
        tracker: &mut DeliveryTracker,
        allows_fewer: bool,
        mut is_allowed: impl FnMut() -> bool,
    ) {
        while let Some(mut first) = self.waiting.first_entry() {
            let (turn, waiter) = (*first.key(), first.get_mut());
            if allows_fewer || tracker.ready_count() >= waiter.demand.max {
                waiter.answer.granted =
                    tracker.grant(waiter.ticket, waiter.demand, &mut is_allowed);
            }
            if waiter.answer.granted.is_empty() {
                return;
            }
            waiter.settled_in = tracker.require_save();
            self.stop_waiting(turn);
        }
    }

    fn stop_waiting(&mut self, turn: u64) {
        if let Some(Waiter { until, settled_in, reply, answer, .. }) = self.waiting.remove(&turn) {
            self.deadlines.remove(&(until, turn));
            self.uncommitted.push((settled_in, reply, answer));
        }
    }

    /// Sends the answers that are due, now that the version `committed` is. Returns when to call this again.
    ///
    /// A call waits a little past its time while the actor `is_reading`, or while its acknowledgements are being
    /// committed, because either may make an event ready.
    pub(super) fn answer(
        &mut self,
        committed: u64,
        is_reading: bool,
        now: Duration,
    ) -> Option<Duration> {
        let mut next = self.deadlines.range((now, u64::MAX)..).next().map(|(until, _)| *until);
        for (until, turn) in Vec::from_iter(self.deadlines.range(..(now, u64::MAX)).copied()) {
            let may_get_event =
                is_reading || self.waiting.get(&turn).is_some_and(|it| it.settled_in > committed);
            match until + limits::RECEIVE_GRACE {
                latest if may_get_event && now < latest => {
                    next = Some(next.map_or(latest, |it| it.min(latest)))
                }
                _ => self.stop_waiting(turn),
            }
        }
        self.answer_committed(committed);
        next
    }

    pub(super) fn answer_committed(&mut self, committed: u64) {
        for (_, reply, answer) in
            self.uncommitted.extract_if(.., |(version, ..)| *version <= committed)
        {
            reply.send(answer);
        }
    }
}

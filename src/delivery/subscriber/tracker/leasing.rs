//! The part of `DeliveryTracker` for a pull subscription: it grants, settles and expires leases. A leased event waits
//! like a retry whose due time is the lease's end, so it holds up its order key and can be parked.

use std::time::Duration;

use super::{DeliveryTracker, EventEnd};
use crate::catalog::{Lease, UnfinishedEvent};
use crate::delivery::workers::{Demand, LeaseId, Settlement};
use crate::model::{AttemptRecord, Offset, Timestamp, limits};

const NO_WORKER: &str = "events are waiting, and no worker has called for 5 minutes";

impl DeliveryTracker {
    /// A new leader cannot know how much of a lease is left by its own clock, so it grants the full length again.
    pub(super) fn end_of(&self, lease: Lease) -> Timestamp {
        lease.until.max(self.leading_since.plus(Duration::from_millis(lease.length_ms)))
    }

    /// Leases the oldest ready events, each if `is_allowed` says so. Returns their offsets and attempt numbers.
    pub(in super::super) fn grant(
        &mut self,
        ticket: u64,
        demand: Demand,
        mut is_allowed: impl FnMut() -> bool,
    ) -> Vec<(Offset, u32)> {
        let since = self.progress.standing.clock;
        let lease = Lease {
            ticket,
            since,
            until: since.plus(demand.lease),
            length_ms: demand.lease.as_millis() as u64,
        };
        let (mut granted, mut bytes) = (Vec::new(), 0);
        for offset in Vec::from_iter(self.ready().take(demand.max)) {
            let Some(event) = self.unfinished(offset) else { continue };
            bytes += event.size;
            if bytes > limits::PAGE_BYTES && !granted.is_empty() || !is_allowed() {
                break;
            }
            self.reschedule(offset, |it| it.lease = Some(lease));
            granted.push((offset, event.attempts.saturating_add(1)));
        }
        granted
    }

    pub(in super::super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// Whether the lease could be in the tables, so that only a read can tell whether it holds.
    pub(in super::super) fn may_be_parked(&self, id: &LeaseId) -> bool {
        self.progress.parked.leased > 0 && self.unfinished(id.offset).is_none()
    }

    /// Returns false, and changes nothing, if the lease is stale.
    pub(in super::super) fn settle(
        &mut self,
        LeaseId { offset, ticket }: LeaseId,
        settlement: &Settlement,
    ) -> bool {
        let Some(event) = self.unfinished(offset) else { return false };
        let Some(lease) = event.lease.filter(|it| it.ticket == ticket) else { return false };
        match settlement {
            Settlement::Ack => {
                self.record_lease(offset, &event, lease, None);
                self.finish(offset, EventEnd::Delivered);
            }
            Settlement::Nack { delay, error, give_up } => {
                self.record_lease(offset, &event, lease, Some(error.clone()));
                let scheduled = self.wait_before_retry(offset, &event).filter(|_| !give_up);
                self.fail(offset, scheduled.map(|it| delay.unwrap_or(it)));
            }
            Settlement::Extend(length) => {
                let until = self.progress.standing.clock.plus(*length);
                self.reschedule(offset, |it| {
                    it.lease = Some(Lease { until, length_ms: length.as_millis() as u64, ..lease })
                });
            }
            Settlement::Cancel => self.finish(offset, EventEnd::Cancelled),
        }
        true
    }

    /// Takes back the leases of a call whose worker never got them. That costs no retry.
    pub(in super::super) fn release(&mut self, ticket: u64) {
        let held = self
            .progress
            .unfinished
            .iter()
            .filter(|(_, it)| it.lease.is_some_and(|it| it.ticket == ticket));
        for offset in Vec::from_iter(held.map(|(offset, _)| *offset)) {
            self.reschedule(offset, |it| it.lease = None);
        }
    }

    pub(super) fn expire_lease_if_over(&mut self, offset: Offset, lease: Lease) {
        let Some(event) =
            self.unfinished(offset).filter(|_| self.end_of(lease) <= self.progress.standing.clock)
        else {
            return self.reschedule(offset, |_| {});
        };
        self.record_lease(offset, &event, lease, Some("the lease ran out".into()));
        self.fail(offset, self.wait_before_retry(offset, &event).map(|_| Duration::ZERO));
    }

    /// Ends a lease with a failure. Without a `wait`, the event becomes a dead letter.
    fn fail(&mut self, offset: Offset, wait: Option<Duration>) {
        let Some(wait) = wait else { return self.finish(offset, EventEnd::Dead) };
        let (now, delivered) = (self.progress.standing.clock, self.delivered_so_far());
        self.reschedule(offset, |it| {
            (it.attempts, it.refusals) = (it.attempts.saturating_add(1), it.refusals + 1);
            (it.lease, it.delivered_at_failure) = (None, delivered);
            it.due = (!wait.is_zero()).then(|| now.plus(wait));
        });
    }

    fn record_lease(
        &mut self,
        offset: Offset,
        event: &UnfinishedEvent,
        lease: Lease,
        error: Option<String>,
    ) {
        let duration_ms = self.progress.standing.clock.since(lease.since).as_millis() as u64;
        self.record_attempt(AttemptRecord {
            event_time: event.stored_at,
            offset,
            at: lease.since,
            duration_ms,
            error,
            ..AttemptRecord::default()
        });
    }

    /// Notes that a worker has called, or is waiting.
    pub(in super::super) fn note_worker(&mut self) {
        let standing = &mut self.progress.standing;
        let period = |time: Timestamp| time.0 / limits::LAST_WORKER_PRECISION.as_millis() as u64;
        self.unsaved.has_changes |= standing.last_worker_at.replace(standing.clock).map(period)
            != Some(period(standing.clock));
    }

    /// When the subscription counts as down if no worker calls. `None` while no event is ready.
    pub(in super::super) fn unattended_at(&self) -> Option<Timestamp> {
        let oldest = self.unfinished(self.ready().next()?)?;
        let last_worker_at = self.progress.standing.last_worker_at.unwrap_or_default();
        // Workers cannot call while there is no leader, so that time does not count against them.
        let since =
            if self.is_down() { last_worker_at } else { last_worker_at.max(self.leading_since) };
        let ready_at = oldest.due.unwrap_or(oldest.stored_at).min(self.progress.standing.clock);
        Some(since.max(ready_at).plus(limits::NO_WORKER_TIMEOUT))
    }

    pub(in super::super) fn set_unattended(&mut self, is_unattended: bool) {
        if is_unattended != self.is_down() {
            self.progress.standing.error = is_unattended.then(|| NO_WORKER.into());
            self.set_down(is_unattended);
        }
    }
}

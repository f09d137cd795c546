//! The simulation's workers, which share the pull subscription `pulled` of the topic `kept`. They crash, stall and refuse
//! events. The checker compares the leases that they were given.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::sleep;

use super::checker::Moment;
use super::clients::World;
use super::{Breaches, TICK, TICKS_PER_SECOND};
use crate::{LeasedEvent, Worker};

pub(super) const SUBSCRIPTION: &str = "pulled";
const LEASE_TICKS: u64 = TICKS_PER_SECOND;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct WorkerHistory {
    pub(super) holds: Vec<Hold>,
    /// At the end, the number of events in the topic and the subscription's dead letters.
    pub(super) events: u64,
    pub(super) dead: BTreeSet<u64>,
    /// A wrong clock can end a lease early, so only the order of the calls is checked then.
    pub(super) clocks_were_wrong: bool,
}

/// One lease, as its worker saw it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Hold {
    pub(super) offset: u64,
    pub(super) key: String,
    pub(super) attempt: u32,
    pub(super) asked: Moment,
    pub(super) got: Moment,
    /// The ticks in which the worker may rely on its lease.
    pub(super) ticks: std::ops::Range<u64>,
    pub(super) has_sent_ack: bool,
    /// When a settlement that was accepted began and ended.
    pub(super) settled: Option<(Moment, Moment)>,
}

impl World {
    pub(super) async fn run_worker(
        self,
        worker: Worker,
        alive: Arc<AtomicBool>,
        mut rng: SmallRng,
    ) {
        let worker = worker.with_lease(TICK * LEASE_TICKS as u32);
        loop {
            let (asked, asked_tick) = (self.now(), self.net.lock().tick);
            let leased = worker.receive(4, Duration::from_millis(400)).await.unwrap_or_default();
            if !alive.load(Relaxed) {
                return;
            }
            let jobs = leased.iter().map(|it| {
                let holds = &mut self.workers.lock().holds;
                holds.push(Hold {
                    offset: it.event.offset().0,
                    key: it.event.path().into(),
                    attempt: it.attempt,
                    asked,
                    got: self.now(),
                    ticks: self.net.lock().tick..asked_tick + LEASE_TICKS,
                    has_sent_ack: false,
                    settled: None,
                });
                let roll = if self.clients_are_active.load(Relaxed) {
                    rng.random_range(0..20)
                } else {
                    20
                };
                self.do_job(&worker, &alive, it, holds.len() - 1, roll)
            });
            futures_util::future::join_all(Vec::from_iter(jobs)).await;
            sleep(TICK * if leased.is_empty() { 10 } else { 1 }).await;
        }
    }

    /// `roll` selects whether the worker crashes, stalls past its lease, refuses the event or acknowledges it.
    async fn do_job(
        &self,
        worker: &Worker,
        alive: &AtomicBool,
        job: &LeasedEvent,
        index: usize,
        roll: u32,
    ) {
        match roll {
            0 => return,
            1 => sleep(TICK * (LEASE_TICKS as u32 + 20)).await,
            _ => sleep(TICK * (roll % 4)).await,
        }
        let (began, is_ack) = (self.now(), roll != 2);
        {
            let hold = &mut self.workers.lock().holds[index];
            (hold.has_sent_ack, hold.ticks.end) =
                (is_ack, hold.ticks.end.min(self.net.lock().tick));
        }
        let stale = if is_ack {
            worker.ack(&[job.lease]).await
        } else {
            worker.nack(&[job.lease], "no", None).await
        };
        if alive.load(Relaxed) && stale.is_ok_and(|it| it.is_empty()) {
            self.workers.lock().holds[index].settled = Some((began, self.now()));
        }
    }
}

impl WorkerHistory {
    pub(super) fn check(&self) -> Breaches {
        let mut breaches = Breaches::new();
        for (at, first) in self.holds.iter().enumerate() {
            for second in self.holds[at + 1..].iter().filter(|it| it.key == first.key) {
                let overlaps = !self.clocks_were_wrong && second.ticks.start < first.ticks.end.min(second.ticks.end)
                    // The second lease was granted while the first one demonstrably held.
                    || first.settled.is_some_and(|(began, _)| first.got < second.asked && second.got < began);
                let was_acknowledged = first.has_sent_ack
                    && first.settled.is_some_and(|(_, ended)| ended < second.asked);
                let kind = match first.offset == second.offset {
                    true if was_acknowledged => "acknowledged event returned",
                    true if overlaps || first.attempt == second.attempt => "event held twice",
                    false if overlaps => "key held twice",
                    _ => continue,
                };
                breaches.entry(kind).or_insert(format!("{first:?} {second:?}"));
            }
        }
        let acknowledged =
            BTreeSet::from_iter(self.holds.iter().filter(|it| it.has_sent_ack).map(|it| it.offset));
        if let Some(offset) =
            (0..self.events).find(|it| !acknowledged.contains(it) && !self.dead.contains(it))
        {
            breaches.insert("event neither acknowledged nor dead", offset.to_string());
        }
        breaches
    }
}

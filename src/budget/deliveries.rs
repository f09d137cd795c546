//! The connections and the memory of deliveries, shared among all subscriptions.
//!
//! Subscribers that hang must never hold all of either. So how much of the budget a delivery may
//! fill depends on its subscription:
//!
//! | The subscription | May fill |
//! |---|---|
//! | has nothing in flight, and its last delivery did not hang | all, or 7/8 with a large event |
//! | had an answer to its last delivery | 3/4 |
//! | any other | 1/2 |
//!
//! A subscription that has nothing in flight and still must wait preempts the oldest delivery.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::Usage;
use crate::model::{Event, Offset, TopicId, limits};

const PREEMPT_PERIOD: Duration = Duration::from_millis(500);

type EventKey = (TopicId, Offset);

pub(crate) struct DeliveryBudget {
    /// For deliveries in flight.
    in_flight: Amount,
    /// For connections that are kept for the next delivery.
    idle: Arc<Semaphore>,
    /// The bytes of events that have been read before their turn.
    read_ahead: Arc<AtomicUsize>,
    total: Amount,
    ledger: Mutex<DeliveryAccounts>,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    connections: usize,
    bytes: usize,
}

#[derive(Default)]
struct DeliveryAccounts {
    used: Amount,
    last_ticket: u64,
    /// Both are in order of arrival.
    waiting: BTreeMap<u64, Arc<Claim>>,
    running: BTreeMap<u64, Running>,
    /// Each large event is in memory once, however many deliveries use it.
    shared: HashMap<EventKey, (usize, Arc<OnceCell<Event>>)>,
}

struct Running {
    claim: Arc<Claim>,
    since: Instant,
    is_preempted: bool,
}

/// What one delivery needs.
struct Claim {
    share: Arc<SubscriptionUsage>,
    bytes: usize,
    /// Only a large event has one.
    key: Option<EventKey>,
    granted: Notify,
    preempted: Notify,
}

/// What the budget knows of one subscription.
#[derive(Default)]
pub(crate) struct SubscriptionUsage {
    in_flight: AtomicUsize,
    has_answered: AtomicBool,
    has_hung: AtomicBool,
    /// Only one of its deliveries is in the node's queue, so that subscriptions take turns.
    turn: tokio::sync::Mutex<()>,
}

/// One connection, and the memory of one event, until it is dropped.
pub(crate) struct Permit {
    budget: Arc<DeliveryBudget>,
    ticket: u64,
    claim: Arc<Claim>,
}

impl SubscriptionUsage {
    /// Records whether its last delivery was answered, and whether it ran out of time.
    pub(crate) fn record(&self, has_answered: bool, has_hung: bool) {
        self.has_answered.store(has_answered, Relaxed);
        self.has_hung.store(has_hung, Relaxed);
    }
}

impl Claim {
    /// How many eighths of the budget may be in use once it runs.
    fn eighths(&self) -> usize {
        let SubscriptionUsage { in_flight, has_answered, has_hung, .. } = &*self.share;
        match (in_flight.load(Relaxed), has_hung.load(Relaxed)) {
            (0, false) => 8 - usize::from(self.key.is_some()),
            _ if has_answered.load(Relaxed) => 6,
            _ => 4,
        }
    }
}

impl DeliveryAccounts {
    fn try_run(&mut self, ticket: u64, claim: &Arc<Claim>, limit: Amount) -> bool {
        let is_in_memory = claim.key.is_some_and(|key| self.shared.contains_key(&key));
        let (bytes, eighths) = (if is_in_memory { 0 } else { claim.bytes }, claim.eighths());
        let fits = self.used.connections < limit.connections * eighths / 8
            && (bytes == 0 || self.used.bytes + bytes <= limit.bytes / 8 * eighths);
        if fits {
            self.used =
                Amount { connections: self.used.connections + 1, bytes: self.used.bytes + bytes };
            claim.key.into_iter().for_each(|key| self.shared.entry(key).or_default().0 += 1);
            claim.share.in_flight.fetch_add(1, Relaxed);
            let running =
                Running { claim: claim.clone(), since: Instant::now(), is_preempted: false };
            self.running.insert(ticket, running);
        }
        fits
    }

    fn release(&mut self, ticket: u64, limit: Amount) {
        self.waiting.remove(&ticket);
        let Some(Running { claim, .. }) = self.running.remove(&ticket) else { return };
        claim.share.in_flight.fetch_sub(1, Relaxed);
        self.used.connections -= 1;
        match claim.key.and_then(|key| self.shared.get_mut(&key)) {
            Some((users, _)) if *users > 1 => *users -= 1,
            _ => {
                claim.key.inspect(|key| _ = self.shared.remove(key));
                self.used.bytes -= claim.bytes;
            }
        }
        let mut from = 0;
        while self.used.connections < limit.connections
            && let Some((&ticket, claim)) = self.waiting.range(from..).next()
        {
            let claim = claim.clone();
            if self.try_run(ticket, &claim, limit) {
                self.waiting.remove(&ticket);
                claim.granted.notify_one();
            }
            from = ticket + 1;
        }
    }

    /// Ends the oldest delivery that has run for `age`, with those that keep its event in memory.
    fn preempt(&mut self, age: Duration) {
        let mut old =
            self.running.values_mut().filter(|it| !it.is_preempted && it.since.elapsed() >= age);
        let Some(oldest) = old.next() else { return };
        let key = oldest.claim.key;
        for it in old.filter(|it| key.is_some() && it.claim.key == key).chain([oldest]) {
            it.is_preempted = true;
            it.claim.preempted.notify_one();
        }
    }
}

impl DeliveryBudget {
    /// A quarter of the connections may be idle, and an eighth of the memory may be read ahead.
    pub(crate) fn new(connections: usize, bytes: usize) -> Arc<Self> {
        Arc::new(DeliveryBudget {
            in_flight: Amount {
                connections: connections - connections / 4,
                bytes: bytes - bytes / 8,
            },
            idle: Semaphore::new(connections / 4).into(),
            read_ahead: Arc::default(),
            total: Amount { connections, bytes },
            ledger: Mutex::default(),
        })
    }

    fn permit(
        self: &Arc<Self>,
        ledger: &mut DeliveryAccounts,
        share: &Arc<SubscriptionUsage>,
        event: EventKey,
        size: usize,
    ) -> (Permit, bool) {
        let claim = Arc::new(Claim {
            share: share.clone(),
            // So that the largest event can be sent under any budget.
            bytes: size.min(self.in_flight.bytes / 8 * 4),
            key: (size > limits::SCAN_BYTES).then_some(event),
            granted: Notify::new(),
            preempted: Notify::new(),
        });
        ledger.last_ticket += 1;
        let ticket = ledger.last_ticket;
        let is_running = ledger.try_run(ticket, &claim, self.in_flight);
        (Permit { budget: self.clone(), ticket, claim }, is_running)
    }

    /// `None` if the delivery would have to wait.
    pub(crate) fn try_acquire(
        self: &Arc<Self>,
        share: &Arc<SubscriptionUsage>,
        event: EventKey,
        size: usize,
    ) -> Option<Permit> {
        let (permit, is_running) = self.permit(&mut self.ledger.lock(), share, event, size);
        is_running.then_some(permit)
    }

    pub(crate) async fn acquire(
        self: &Arc<Self>,
        share: &Arc<SubscriptionUsage>,
        event: EventKey,
        size: usize,
    ) -> Permit {
        let _turn = share.turn.lock().await;
        let permit = {
            let mut ledger = self.ledger.lock();
            let (permit, is_running) = self.permit(&mut ledger, share, event, size);
            if is_running {
                return permit;
            }
            ledger.waiting.insert(permit.ticket, permit.claim.clone());
            permit
        };
        while timeout(PREEMPT_PERIOD, permit.claim.granted.notified()).await.is_err() {
            if share.in_flight.load(Relaxed) == 0 {
                let (soon, late) = limits::PREEMPT_AFTER;
                self.ledger.lock().preempt(if share.has_hung.load(Relaxed) { late } else { soon });
            }
        }
        permit
    }

    /// `None` if no more connections may be kept open with nothing to send.
    pub(crate) fn keep_idle(&self) -> Option<OwnedSemaphorePermit> {
        self.idle.clone().try_acquire_owned().ok()
    }

    pub(crate) fn read_ahead(&self) -> ReadAhead {
        ReadAhead {
            own: 0,
            total: self.read_ahead.clone(),
            limit: self.total.bytes - self.in_flight.bytes,
        }
    }

    pub(crate) fn usage(&self) -> [Usage; 2] {
        let (used, Amount { connections, bytes }) = (self.ledger.lock().used, self.total);
        let idle = connections / 4 - self.idle.available_permits();
        [
            Usage {
                name: "delivery_connections",
                used: used.connections + idle,
                limit: connections,
            },
            Usage {
                name: "delivery_memory",
                used: used.bytes + self.read_ahead.load(Relaxed),
                limit: bytes,
            },
        ]
    }
}

impl Permit {
    /// Where a large event is kept for all of its deliveries. `None` for a small one.
    pub(crate) fn shared_event(&self) -> Option<Arc<OnceCell<Event>>> {
        let key = self.claim.key?;
        self.budget.ledger.lock().shared.get(&key).map(|(_, cell)| cell.clone())
    }

    /// Returns when the delivery must end, so that another subscription's can begin.
    pub(crate) async fn preempted(&self) {
        self.claim.preempted.notified().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.ledger.lock().release(self.ticket, self.budget.in_flight);
    }
}

impl std::fmt::Debug for Permit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.claim.bytes)
    }
}

/// The events that one subscription has read before their turn. One that does not fit is read again then.
pub(crate) struct ReadAhead {
    own: usize,
    total: Arc<AtomicUsize>,
    limit: usize,
}

impl ReadAhead {
    pub(crate) fn try_add(&mut self, bytes: usize) -> bool {
        let add = |total: usize| Some(total + bytes).filter(|sum| *sum <= self.limit);
        let fits = self.own + bytes <= limits::HELD_BYTES
            && self.total.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.own += if fits { bytes } else { 0 };
        fits
    }

    pub(crate) fn remove(&mut self, bytes: usize) {
        self.own -= bytes;
        self.total.fetch_sub(bytes, Relaxed);
    }

    pub(crate) fn clear(&mut self) {
        self.remove(self.own);
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.clear();
    }
}

//! Shares the node's connections and memory for deliveries among all subscriptions. Each delivery
//! holds a [`Permit`] while it is in flight.
//!
//! Subscribers that hang must never hold all connections or all memory. A delivery therefore starts
//! only if total usage stays within a fraction of the budget, which depends on its subscription:
//!
//! | The subscription | Fraction |
//! |---|---|
//! | has nothing in flight, and its last delivery did not hang | all, or 7/8 with a large event |
//! | had a response to its last delivery | 3/4 |
//! | any other | 1/2 |
//!
//! A subscription that has nothing in flight and still must wait preempts (cancels) the oldest
//! delivery. A delivery hangs if it fails with no response after several seconds, or after its
//! timeout if that is shorter.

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

type EventKey = (TopicId, Offset);

/// The node's budget of connections and memory for deliveries.
pub(crate) struct DeliveryBudget {
    /// The part of `total` that deliveries in flight may use.
    in_flight: Amount,
    /// One permit for each connection that may stay open, unused, for a later delivery.
    idle: Arc<Semaphore>,
    /// The bytes of events that all subscriptions have read and are not sending yet.
    read_ahead: Arc<AtomicUsize>,
    total: Amount,
    accounts: Mutex<DeliveryAccounts>,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    connections: usize,
    bytes: usize,
}

#[derive(Default)]
struct DeliveryAccounts {
    used: Amount,
    last_claim_id: u64,
    /// The claims that did not fit. This map and `running` are keyed by claim id, so both are in
    /// order of arrival.
    waiting: BTreeMap<u64, Arc<Claim>>,
    running: BTreeMap<u64, Running>,
    /// The large events in use, each with its number of running deliveries. A large event is in
    /// memory, and is counted, only once.
    shared: HashMap<EventKey, (usize, Arc<OnceCell<Event>>)>,
}

struct Running {
    claim: Arc<Claim>,
    since: Instant,
    is_preempted: bool,
}

/// One delivery's request for a connection and memory.
struct Claim {
    subscription: Arc<SubscriptionUsage>,
    bytes: usize,
    /// Set only for a large event, whose memory is shared among its deliveries.
    key: Option<EventKey>,
    granted: Notify,
    preempted: Notify,
}

/// The facts about one subscription that decide how much of the budget it may fill.
#[derive(Default)]
pub(crate) struct SubscriptionUsage {
    in_flight: AtomicUsize,
    /// The subscriber responded to the last delivery.
    has_answered: AtomicBool,
    /// The last delivery hung.
    has_hung: AtomicBool,
    /// Held while a delivery waits for the budget. Each subscription thus has at most one delivery
    /// in the node's queue, so subscriptions take turns.
    turn: tokio::sync::Mutex<()>,
}

/// The right to use one connection and the memory for one event, until it is dropped.
pub(crate) struct Permit {
    budget: Arc<DeliveryBudget>,
    claim_id: u64,
    claim: Arc<Claim>,
}

impl SubscriptionUsage {
    /// Records whether the last delivery got a response, and whether it hung.
    pub(crate) fn record_result(&self, has_answered: bool, has_hung: bool) {
        self.has_answered.store(has_answered, Relaxed);
        self.has_hung.store(has_hung, Relaxed);
    }
}

impl Claim {
    /// How many eighths of the budget may be in use, by all subscriptions, once this claim is
    /// granted. This implements the table at the top of the file.
    fn allowed_eighths(&self) -> usize {
        let SubscriptionUsage { in_flight, has_answered, has_hung, .. } = &*self.subscription;
        match (in_flight.load(Relaxed), has_hung.load(Relaxed)) {
            (0, false) => 8 - usize::from(self.key.is_some()),
            _ if has_answered.load(Relaxed) => 6,
            _ => 4,
        }
    }
}

impl DeliveryAccounts {
    /// Grants `claim` if it fits, and returns whether it did.
    fn try_grant(&mut self, claim_id: u64, claim: &Arc<Claim>, limit: Amount) -> bool {
        let is_in_memory = claim.key.is_some_and(|key| self.shared.contains_key(&key));
        let bytes = if is_in_memory { 0 } else { claim.bytes };
        let eighths = claim.allowed_eighths();
        let fits = self.used.connections < limit.connections * eighths / 8
            && (bytes == 0 || self.used.bytes + bytes <= limit.bytes / 8 * eighths);
        if fits {
            self.used =
                Amount { connections: self.used.connections + 1, bytes: self.used.bytes + bytes };
            claim.key.into_iter().for_each(|key| self.shared.entry(key).or_default().0 += 1);
            claim.subscription.in_flight.fetch_add(1, Relaxed);
            let running =
                Running { claim: claim.clone(), since: Instant::now(), is_preempted: false };
            self.running.insert(claim_id, running);
        }
        fits
    }

    /// Removes a waiting or running claim. If it was running, grants the waiting claims that now
    /// fit.
    fn release(&mut self, claim_id: u64, limit: Amount) {
        self.waiting.remove(&claim_id);
        let Some(Running { claim, .. }) = self.running.remove(&claim_id) else { return };
        claim.subscription.in_flight.fetch_sub(1, Relaxed);
        self.used.connections -= 1;
        match claim.key.and_then(|key| self.shared.get_mut(&key)) {
            Some((deliveries, _)) if *deliveries > 1 => *deliveries -= 1,
            _ => {
                claim.key.inspect(|key| _ = self.shared.remove(key));
                self.used.bytes -= claim.bytes;
            }
        }
        let mut from = 0;
        while self.used.connections < limit.connections
            && let Some((&claim_id, claim)) = self.waiting.range(from..).next()
        {
            let claim = claim.clone();
            if self.try_grant(claim_id, &claim, limit) {
                self.waiting.remove(&claim_id);
                claim.granted.notify_one();
            }
            from = claim_id + 1;
        }
    }

    /// Tells the oldest delivery that has run for at least `age` to end. Other deliveries of that
    /// age which share its large event are told too, because they would hold the event in memory.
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
    /// A quarter of `connections` is set aside for idle connections, and an eighth of `bytes` for
    /// read-ahead. The rest is for deliveries in flight.
    pub(crate) fn new(connections: usize, bytes: usize) -> Arc<Self> {
        Arc::new(DeliveryBudget {
            in_flight: Amount {
                connections: connections - connections / 4,
                bytes: bytes - bytes / 8,
            },
            idle: Semaphore::new(connections / 4).into(),
            read_ahead: Arc::default(),
            total: Amount { connections, bytes },
            accounts: Mutex::default(),
        })
    }

    /// Creates a claim and tries to grant it. Returns its permit, and whether it was granted.
    fn new_claim(
        self: &Arc<Self>,
        accounts: &mut DeliveryAccounts,
        subscription: &Arc<SubscriptionUsage>,
        event: EventKey,
        size: usize,
    ) -> (Permit, bool) {
        let claim = Arc::new(Claim {
            subscription: subscription.clone(),
            // Count at most half of the budget, so that the largest event can always be sent.
            bytes: size.min(self.in_flight.bytes / 8 * 4),
            key: (size > limits::SCAN_BYTES).then_some(event),
            granted: Notify::new(),
            preempted: Notify::new(),
        });
        accounts.last_claim_id += 1;
        let claim_id = accounts.last_claim_id;
        let is_running = accounts.try_grant(claim_id, &claim, self.in_flight);
        (Permit { budget: self.clone(), claim_id, claim }, is_running)
    }

    /// Returns a permit for an event of `size` bytes, or `None` if the delivery would have to wait.
    pub(crate) fn try_acquire(
        self: &Arc<Self>,
        subscription: &Arc<SubscriptionUsage>,
        event: EventKey,
        size: usize,
    ) -> Option<Permit> {
        let (permit, is_running) =
            self.new_claim(&mut self.accounts.lock(), subscription, event, size);
        is_running.then_some(permit)
    }

    /// Waits for a permit for an event of `size` bytes. While the subscription has nothing in
    /// flight, this preempts old deliveries.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        subscription: &Arc<SubscriptionUsage>,
        event: EventKey,
        size: usize,
    ) -> Permit {
        let _turn = subscription.turn.lock().await;
        let permit = {
            let mut accounts = self.accounts.lock();
            let (permit, is_running) = self.new_claim(&mut accounts, subscription, event, size);
            if is_running {
                return permit;
            }
            accounts.waiting.insert(permit.claim_id, permit.claim.clone());
            permit
        };
        while timeout(limits::PREEMPT_CHECK_INTERVAL, permit.claim.granted.notified())
            .await
            .is_err()
        {
            if subscription.in_flight.load(Relaxed) == 0 {
                let (normal_age, age_if_hung) = limits::PREEMPT_AFTER;
                self.accounts.lock().preempt(if subscription.has_hung.load(Relaxed) {
                    age_if_hung
                } else {
                    normal_age
                });
            }
        }
        permit
    }

    /// Returns a permit to leave one unused connection open, or `None` if too many are idle.
    pub(crate) fn try_acquire_idle(&self) -> Option<OwnedSemaphorePermit> {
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
        let used = self.accounts.lock().used;
        let Amount { connections, bytes } = self.total;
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
    /// The cell in which all deliveries of a large event share it. `None` for a small event.
    pub(crate) fn shared_event(&self) -> Option<Arc<OnceCell<Event>>> {
        let key = self.claim.key?;
        self.budget.accounts.lock().shared.get(&key).map(|(_, cell)| cell.clone())
    }

    /// Waits until the delivery must end so that another subscription's can begin.
    pub(crate) async fn preempted(&self) {
        self.claim.preempted.notified().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.accounts.lock().release(self.claim_id, self.budget.in_flight);
    }
}

impl std::fmt::Debug for Permit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.claim.bytes)
    }
}

/// Accounts for the events that one subscription has read and is not sending yet. An event that
/// does not fit is dropped from memory, and read again when it is to be sent.
pub(crate) struct ReadAhead {
    /// This subscription's bytes.
    own: usize,
    /// The bytes of all subscriptions, which `limit` bounds.
    total: Arc<AtomicUsize>,
    limit: usize,
}

impl ReadAhead {
    /// Counts `bytes` if they fit both this subscription's limit and the node's. Returns whether
    /// they did.
    pub(crate) fn try_add(&mut self, bytes: usize) -> bool {
        let add = |total: usize| Some(total + bytes).filter(|sum| *sum <= self.limit);
        let fits = self.own + bytes <= limits::READ_AHEAD_BYTES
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

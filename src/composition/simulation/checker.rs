//! Checks the history of a test run against the promises in docs/guarantees.md. Both the simulation
//! and `tests/node/fault_injection`, which runs real processes, compile this file, so it depends on
//! neither.
//!
//! In a run, senders publish numbered events to the topic `kept`, which retains all of them, and to
//! other topics, whose events may expire. Readers read `kept`, and its subscriptions deliver it.

use std::collections::{BTreeMap, BTreeSet};

/// A logical time. Each moment is greater than all that were taken before it.
pub type Moment = u64;

/// An event is sent to the path `number % PATHS`. The path is the event's order key in a
/// subscription with `resource` order.
pub const PATHS: u64 = 4;

/// Everything that the clients and the subscriber observed in one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunHistory {
    pub sends: Vec<SendAttempt>,
    pub reads: Vec<TopicRead>,
    /// The deliveries that the subscriber received, in order of arrival. All are from `kept`.
    pub arrivals: Vec<Arrival>,
    /// For each node, the events that it has at the end of the run, by topic.
    pub copies: Vec<BTreeMap<&'static str, NodeCopy>>,
    /// The offsets of each subscription's dead letters. Only the subscriptions that are keys of
    /// this map have their deliveries checked.
    pub dead_letters: BTreeMap<String, BTreeSet<u64>>,
    /// The milliseconds from the end of the faults to the next acknowledgement. `None` if no
    /// acknowledgement came.
    pub recovery_ms: Option<u64>,
    /// The times at which two nodes had applied the same entries, and had different tables or catalogs.
    pub state_differences: Vec<String>,
}

/// One attempt to publish an event. Only an event with an idempotency key is sent more than once.
#[derive(Clone, Debug, PartialEq)]
pub struct SendAttempt {
    pub topic: &'static str,
    /// Identifies the event, and determines its body.
    pub number: u64,
    pub outcome: SendOutcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SendOutcome {
    Acknowledged {
        offset: u64,
        id: String,
        at: Moment,
    },
    Refused,
    /// The sender cannot tell whether the event was stored.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredEvent {
    pub offset: u64,
    pub id: String,
    /// The number in the event's body. `None` if the body is not one that `body` produces.
    pub number: Option<u64>,
}

/// One successful read of the topic `kept`.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicRead {
    /// True for strong consistency, and false for fleet consistency.
    pub is_strong: bool,
    pub began: Moment,
    pub ended: Moment,
    pub events: Vec<StoredEvent>,
    /// The end of the topic as the read saw it: the offset after the newest event.
    pub next: u64,
}

/// One delivery attempt, as the subscriber received it.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// The subscription's name, `strict` or `resource`, which is also its kind of order.
    pub subscription: String,
    pub event: StoredEvent,
    /// Whether the subscriber answered with success.
    pub accepted: bool,
    /// When the connection was opened or last answered. The request cannot have been sent earlier.
    pub earliest_sent: Moment,
    /// When the request arrived.
    pub at: Moment,
}

/// One node's copy of one topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeCopy {
    /// The offset of the oldest event that has not expired.
    pub first: u64,
    pub events: Vec<StoredEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// A node lacks an acknowledged event, or has another event at its offset.
    Lost,
    /// A node stores an event that was refused, was never sent, or has the wrong offset. Or a read
    /// or a delivery had an event that differs from the stored one.
    Fabricated,
    /// An event is stored at two offsets.
    Duplicate,
    /// Two nodes' copies of a topic, or of the replicated state, differ.
    Disagreement,
    /// An event was neither accepted by the subscriber nor tried and made a dead letter.
    Undelivered,
    /// Events with the same order key were delivered out of order.
    Reordered,
    /// A strong read missed an event that was acknowledged before it began, or a fleet read showed
    /// less than an earlier fleet read.
    StaleRead,
    /// After the faults ended, the cluster took too long to accept an event, or could not be read.
    NoRecovery,
}

/// How soon after the end of the faults the cluster must acknowledge an event.
pub const RECOVERY_MS: u64 = 15_000;

/// The body of the event with this number. Its length varies with the number.
pub fn body(number: u64) -> String {
    format!("{number} ").repeat(1 + (number * number % 97) as usize)
}

/// The inverse of `body`. Returns `None` unless every byte is right.
pub fn number_of(bytes: &[u8]) -> Option<u64> {
    str::from_utf8(bytes)
        .ok()?
        .split(' ')
        .next()?
        .parse()
        .ok()
        .filter(|number| body(*number).as_bytes() == bytes)
}

type Violations = BTreeMap<Violation, String>;

/// Records a violation, unless one of the same kind has been recorded.
fn record_violation(
    violations: &mut Violations,
    violation: Violation,
    details: impl std::fmt::Debug,
) {
    violations.entry(violation).or_insert_with(|| format!("{details:?}"));
}

impl NodeCopy {
    fn at(&self, offset: u64) -> Option<&StoredEvent> {
        self.events.get(offset.checked_sub(self.first)? as usize)
    }
}

impl RunHistory {
    /// Returns a description of the first violation of each kind. It is empty if the run was
    /// correct.
    pub fn check(&self) -> Violations {
        let mut violations = Violations::new();
        if self.recovery_ms.is_none_or(|it| it > RECOVERY_MS) || self.copies.is_empty() {
            record_violation(&mut violations, Violation::NoRecovery, self.recovery_ms);
        }
        if let Some(difference) = self.state_differences.first() {
            record_violation(&mut violations, Violation::Disagreement, difference);
        }
        for (node, copies) in self.copies.iter().enumerate() {
            for (topic, copy) in copies {
                self.check_copy(topic, copy, &mut violations);
                let reference = &self.copies[0][topic];
                // The copies are read one after another while events expire, so they may start at
                // different offsets.
                let differs = |it: &&StoredEvent| {
                    it.offset >= reference.first && reference.at(it.offset) != Some(it)
                };
                if copy.first + copy.events.len() as u64
                    != reference.first + reference.events.len() as u64
                    || copy.events.iter().any(|it| differs(&it))
                {
                    record_violation(
                        &mut violations,
                        Violation::Disagreement,
                        (node, topic, copy.events.iter().find(differs)),
                    );
                }
            }
        }
        if let Some(kept) = self.copies.first().map(|it| &it["kept"]) {
            self.check_reads(kept, &mut violations);
            self.dead_letters
                .iter()
                .for_each(|(name, dead)| self.check_deliveries(name, dead, kept, &mut violations));
        }
        violations
    }

    /// Checks that a node has every acknowledged event exactly once, and no event that was refused
    /// or never sent.
    fn check_copy(&self, topic: &str, copy: &NodeCopy, violations: &mut Violations) {
        let sends = self.sends.iter().filter(|it| it.topic == topic);
        let mut seen = BTreeSet::new();
        let maybe_stored = BTreeSet::from_iter(
            sends.clone().filter(|it| it.outcome != SendOutcome::Refused).map(|it| it.number),
        );
        for (event, offset) in copy.events.iter().zip(copy.first..) {
            if event.offset != offset || event.number.is_none_or(|it| !maybe_stored.contains(&it)) {
                record_violation(violations, Violation::Fabricated, event);
            } else if !seen.insert(event.number) {
                record_violation(violations, Violation::Duplicate, event);
            }
        }
        for send in sends {
            let SendOutcome::Acknowledged { offset, id, .. } = &send.outcome else { continue };
            let has_expired = topic != "kept" && *offset < copy.first;
            if !has_expired
                && copy.at(*offset).is_none_or(|it| (&it.id, it.number) != (id, Some(send.number)))
            {
                record_violation(violations, Violation::Lost, (send, copy.at(*offset)));
            }
        }
    }

    /// Checks that no read was stale, and that each returned the events which are stored.
    fn check_reads(&self, kept: &NodeCopy, violations: &mut Violations) {
        let acknowledged = self.sends.iter().filter_map(|it| match it.outcome {
            SendOutcome::Acknowledged { offset, at, .. } if it.topic == "kept" => {
                Some((at, offset + 1))
            }
            _ => None,
        });
        let shown = self.reads.iter().filter(|it| !it.is_strong).map(|it| (it.ended, it.next));
        // Each list holds `(moment, next)` pairs, sorted and with a running maximum: a read that
        // begins after `moment` must see the topic up to at least `next`.
        let [acknowledged, shown] =
            [Vec::from_iter(acknowledged), shown.collect()].map(|mut lower_bounds| {
                lower_bounds.sort_unstable();
                (1..lower_bounds.len()).for_each(|at| {
                    lower_bounds[at].1 = lower_bounds[at].1.max(lower_bounds[at - 1].1)
                });
                lower_bounds
            });
        for read in &self.reads {
            let lower_bounds = if read.is_strong { &acknowledged } else { &shown };
            if let Some(lower_bound) = lower_bounds
                [..lower_bounds.partition_point(|it| it.0 < read.began)]
                .last()
                .filter(|it| read.next < it.1)
            {
                record_violation(
                    violations,
                    Violation::StaleRead,
                    (read.is_strong, read.began, read.next, lower_bound),
                );
            }
            read.events
                .iter()
                .filter(|it| kept.at(it.offset) != Some(it))
                .for_each(|it| record_violation(violations, Violation::Fabricated, ("read", it)));
        }
    }

    /// Checks that the subscription `name` delivered every event, in the order of its order key.
    fn check_deliveries(
        &self,
        name: &str,
        dead: &BTreeSet<u64>,
        kept: &NodeCopy,
        violations: &mut Violations,
    ) {
        let order_key =
            |event: &StoredEvent| event.number.filter(|_| name != "strict").map(|it| it % PATHS);
        // `predecessor` and `successor` link each offset to its neighbours with the same order key.
        let mut last_of_key = BTreeMap::new();
        let predecessor = BTreeMap::from_iter(
            kept.events
                .iter()
                .filter_map(|it| Some((it.offset, last_of_key.insert(order_key(it), it.offset)?))),
        );
        let successor =
            BTreeMap::from_iter(predecessor.iter().map(|(later, earlier)| (*earlier, *later)));
        // An event is settled once the subscriber has accepted it. A dead letter is settled at its
        // first arrival.
        let mut first_arrival = BTreeMap::new();
        let mut settled = BTreeSet::new();
        for arrival in self.arrivals.iter().filter(|it| it.subscription == name) {
            let offset = arrival.event.offset;
            if kept.at(offset) != Some(&arrival.event) {
                record_violation(violations, Violation::Fabricated, arrival);
            }
            // A request may arrive after its successor only if it could already have been in flight
            // when the successor arrived.
            let is_overtaken = successor
                .get(&offset)
                .and_then(|it| first_arrival.get(it))
                .is_some_and(|it| *it < arrival.earliest_sent);
            if is_overtaken || predecessor.get(&offset).is_some_and(|it| !settled.contains(it)) {
                record_violation(violations, Violation::Reordered, arrival);
            }
            first_arrival.entry(offset).or_insert(arrival.at);
            settled.extend((arrival.accepted || dead.contains(&offset)).then_some(offset));
        }
        kept.events
            .iter()
            .filter(|it| !settled.contains(&it.offset))
            .for_each(|it| record_violation(violations, Violation::Undelivered, (name, it)));
    }
}

//! Judges the history of a run, be that simulated or of real processes. It knows nothing of either.

use std::collections::{BTreeMap, BTreeSet};

/// Each is later than all that were taken before it.
pub type Moment = u64;

/// Events with the same number modulo this go to one path, and so keep their order.
pub const PATHS: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunHistory {
    pub sends: Vec<SendAttempt>,
    pub reads: Vec<TopicRead>,
    /// Of the topic `kept`, in order of arrival.
    pub arrivals: Vec<Arrival>,
    /// What each node has in the end, by topic.
    pub copies: Vec<BTreeMap<&'static str, NodeCopy>>,
    /// By subscription.
    pub dead: BTreeMap<String, BTreeSet<u64>>,
    /// From the end of the faults to the next acknowledgement, in milliseconds.
    pub recovery_ms: Option<u64>,
}

/// One try. Only an event that has an idempotency key is tried twice.
#[derive(Clone, Debug, PartialEq)]
pub struct SendAttempt {
    pub topic: &'static str,
    pub number: u64,
    pub outcome: SendOutcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SendOutcome {
    Acknowledged { offset: u64, id: String, at: Moment },
    Refused,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredEvent {
    pub offset: u64,
    pub id: String,
    /// `None` if its bytes are not those of any number.
    pub number: Option<u64>,
}

/// Of the topic `kept`, to its end.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicRead {
    pub is_strong: bool,
    pub began: Moment,
    pub ended: Moment,
    pub events: Vec<StoredEvent>,
    pub next: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// `strict` or `resource`, which is also its order.
    pub subscription: String,
    pub event: StoredEvent,
    pub accepted: bool,
    /// When its connection was opened or last answered. It was not sent before that.
    pub since: Moment,
    pub at: Moment,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeCopy {
    pub first: u64,
    pub events: Vec<StoredEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Lost,
    MadeUp,
    Duplicate,
    Disagreement,
    Undelivered,
    Reordered,
    StaleRead,
    NoRecovery,
}

pub const RECOVERY_MS: u64 = 15_000;

pub fn body(number: u64) -> String {
    format!("{number} ").repeat(1 + (number * number % 97) as usize)
}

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

fn note(findings: &mut Violations, breach: Violation, what: impl std::fmt::Debug) {
    findings.entry(breach).or_insert_with(|| format!("{what:?}"));
}

impl NodeCopy {
    fn at(&self, offset: u64) -> Option<&StoredEvent> {
        self.events.get(offset.checked_sub(self.first)? as usize)
    }
}

impl RunHistory {
    /// The first of each kind.
    pub fn check(&self) -> Violations {
        let mut findings = Violations::new();
        if self.recovery_ms.is_none_or(|it| it > RECOVERY_MS) || self.copies.is_empty() {
            note(&mut findings, Violation::NoRecovery, self.recovery_ms);
        }
        for (node, copies) in self.copies.iter().enumerate() {
            for (topic, copy) in copies {
                self.check_copy(topic, copy, &mut findings);
                let model = &self.copies[0][topic];
                // Retention goes on while they are read.
                let differs =
                    |it: &&StoredEvent| it.offset >= model.first && model.at(it.offset) != Some(it);
                if copy.first + copy.events.len() as u64 != model.first + model.events.len() as u64
                    || copy.events.iter().any(|it| differs(&it))
                {
                    note(
                        &mut findings,
                        Violation::Disagreement,
                        (node, topic, copy.events.iter().find(differs)),
                    );
                }
            }
        }
        if let Some(kept) = self.copies.first().map(|it| &it["kept"]) {
            self.check_reads(kept, &mut findings);
            self.dead
                .iter()
                .for_each(|(name, dead)| self.check_deliveries(name, dead, kept, &mut findings));
        }
        findings
    }

    fn check_copy(&self, topic: &str, copy: &NodeCopy, findings: &mut Violations) {
        let (sends, mut seen) = (self.sends.iter().filter(|it| it.topic == topic), BTreeSet::new());
        let possible = BTreeSet::from_iter(
            sends.clone().filter(|it| it.outcome != SendOutcome::Refused).map(|it| it.number),
        );
        for (event, offset) in copy.events.iter().zip(copy.first..) {
            if event.offset != offset || event.number.is_none_or(|it| !possible.contains(&it)) {
                note(findings, Violation::MadeUp, event);
            } else if !seen.insert(event.number) {
                note(findings, Violation::Duplicate, event);
            }
        }
        for send in sends {
            let SendOutcome::Acknowledged { offset, id, .. } = &send.outcome else { continue };
            let has_expired = topic != "kept" && *offset < copy.first;
            if !has_expired
                && copy.at(*offset).is_none_or(|it| (&it.id, it.number) != (id, Some(send.number)))
            {
                note(findings, Violation::Lost, (send, copy.at(*offset)));
            }
        }
    }

    fn check_reads(&self, kept: &NodeCopy, findings: &mut Violations) {
        let acknowledged = self.sends.iter().filter_map(|it| match it.outcome {
            SendOutcome::Acknowledged { offset, at, .. } if it.topic == "kept" => {
                Some((at, offset + 1))
            }
            _ => None,
        });
        let shown = self.reads.iter().filter(|it| !it.is_strong).map(|it| (it.ended, it.next));
        let [acknowledged, shown] =
            [Vec::from_iter(acknowledged), shown.collect()].map(|mut marks| {
                marks.sort_unstable();
                (1..marks.len()).for_each(|at| marks[at].1 = marks[at].1.max(marks[at - 1].1));
                marks
            });
        for read in &self.reads {
            let marks = if read.is_strong { &acknowledged } else { &shown };
            if let Some(mark) = marks[..marks.partition_point(|it| it.0 < read.began)]
                .last()
                .filter(|it| read.next < it.1)
            {
                note(findings, Violation::StaleRead, (read.is_strong, read.began, read.next, mark));
            }
            read.events
                .iter()
                .filter(|it| kept.at(it.offset) != Some(it))
                .for_each(|it| note(findings, Violation::MadeUp, ("read", it)));
        }
    }

    fn check_deliveries(
        &self,
        name: &str,
        dead: &BTreeSet<u64>,
        kept: &NodeCopy,
        findings: &mut Violations,
    ) {
        let key =
            |event: &StoredEvent| event.number.filter(|_| name != "strict").map(|it| it % PATHS);
        let mut last = BTreeMap::new();
        let before = BTreeMap::from_iter(
            kept.events.iter().filter_map(|it| Some((it.offset, last.insert(key(it), it.offset)?))),
        );
        let after = BTreeMap::from_iter(before.iter().map(|(later, earlier)| (*earlier, *later)));
        let (mut first_came, mut settled) = (BTreeMap::new(), BTreeSet::new());
        for arrival in self.arrivals.iter().filter(|it| it.subscription == name) {
            let offset = arrival.event.offset;
            if kept.at(offset) != Some(&arrival.event) {
                note(findings, Violation::MadeUp, arrival);
            }
            // Only a request that was on its way may come after its successor.
            let is_overtaken = after
                .get(&offset)
                .and_then(|it| first_came.get(it))
                .is_some_and(|it| *it < arrival.since);
            if is_overtaken || before.get(&offset).is_some_and(|it| !settled.contains(it)) {
                note(findings, Violation::Reordered, arrival);
            }
            first_came.entry(offset).or_insert(arrival.at);
            settled.extend((arrival.accepted || dead.contains(&offset)).then_some(offset));
        }
        kept.events
            .iter()
            .filter(|it| !settled.contains(&it.offset))
            .for_each(|it| note(findings, Violation::Undelivered, (name, it)));
    }
}

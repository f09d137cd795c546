//! The simulation's delayed events and its schedule, in the topic `later`. Clients set, replace and cancel timers, and
//! the checker compares what they were told with what has joined the topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Breaches;
use super::api::read_all;
use super::checker::Moment;
use super::clients::World;
use crate::model::Timestamp;
use crate::topics::Consistency;
use crate::{Delay, ErrorKind, EventId, NewSchedule, NewTopic, Topics};

const TOPIC: &str = "later";
const LONGEST_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct TimerHistory {
    /// A call's position is the number in its event's body.
    pub(super) calls: Vec<TimerCall>,
    /// The number, the id and the time of each delayed event in the topic. The number is `None` for a wrong body.
    pub(super) arrived: Vec<(Option<usize>, EventId, Timestamp)>,
    /// For each run in the topic, its scheduled time and when it was stored.
    pub(super) runs: Vec<(Timestamp, Timestamp)>,
    /// The events that still wait at the end, because a clock was far ahead when they were set.
    waiting: BTreeSet<EventId>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct TimerCall {
    /// A name, or for a cancellation perhaps an id.
    pub(super) target: Option<String>,
    pub(super) is_cancel: bool,
    began: Moment,
    /// `Moment::MAX` if the outcome is unknown.
    ended: Moment,
    pub(super) outcome: CallOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CallOutcome {
    /// The event's id, and the earliest time at which its sender allows it to arrive.
    Set(EventId, Timestamp),
    Cancelled,
    /// The call has changed nothing.
    Refused,
    Unknown,
}

/// Some bodies span several rows.
fn body(number: usize) -> String {
    format!("{number} ").repeat(if number.is_multiple_of(17) { 7000 } else { 5 })
}

pub(super) async fn create(topics: &Topics) -> Option<()> {
    _ = topics.create(NewTopic::named(TOPIC)).await;
    topics
        .schedule(TOPIC, NewSchedule::every("tick", Duration::from_secs(1)).run_all_missed())
        .await
        .ok()
}

impl World {
    pub(super) async fn use_timer(&self, topics: &Topics, alive: &AtomicBool, random: u64) {
        let _sending = std::sync::Arc::clone(&*self.sends_in_flight);
        let (number, call) = {
            let calls = &mut self.timers.lock().calls;
            let recent = calls.iter().rev().find_map(|it| {
                if let CallOutcome::Set(id, _) = it.outcome { Some(id) } else { None }
            });
            let name = Some(format!("timer-{}", (random >> 8) % 5));
            let (is_cancel, target) = match random % 8 {
                0 if recent.is_some() => (true, recent.map(|it| it.to_string())),
                1 => (true, name),
                2..5 => (false, name),
                _ => (false, None),
            };
            calls.push(TimerCall {
                target,
                is_cancel,
                began: self.now(),
                ended: Moment::MAX,
                outcome: CallOutcome::Unknown,
            });
            (calls.len() - 1, calls[calls.len() - 1].clone())
        };
        let length = Duration::from_millis(1 + (random >> 16) % LONGEST_DELAY.as_millis() as u64);
        let earliest = topics.handles.reader.now().plus(length);
        let result = match call.target {
            Some(target) if call.is_cancel => topics
                .cancel_delayed(TOPIC, &target)
                .await
                .map(|it| if it { CallOutcome::Cancelled } else { CallOutcome::Refused }),
            name => {
                let delay = name.into_iter().fold(Delay::until(earliest.into()), Delay::named);
                topics
                    .publish_delayed(TOPIC, body(number), delay)
                    .await
                    .map(|it| CallOutcome::Set(it.id, earliest))
            }
        };
        if alive.load(Relaxed)
            && !result.as_ref().is_err_and(|it| it.kind() == ErrorKind::OutcomeUnknown)
        {
            let call = &mut self.timers.lock().calls[number];
            (call.outcome, call.ended) = (result.unwrap_or(CallOutcome::Refused), self.now());
        }
    }

    /// Reads the topic. Returns `None` while an event is still to come.
    pub(super) async fn read_timers(self, topics: Topics) -> Option<()> {
        let (waiting, _) =
            topics.handles.delayed().list(TOPIC, None, 10_000, Consistency::Strong).await.ok()?;
        let soon = topics.handles.reader.now().plus(2 * LONGEST_DELAY);
        let counted = topics.handles.reader.catalog().topic_named(TOPIC)?.delayed.count;
        (waiting.iter().all(|it| it.waiting.id.created_at() > soon)
            && counted == waiting.len() as u64)
            .then_some(())?;
        let events = read_all(&topics, TOPIC).await?;
        let history = &mut *self.timers.lock();
        history.waiting = waiting.iter().map(|it| it.waiting.id).collect();
        for event in events {
            let text = String::from_utf8_lossy(&event.body()).into_owned();
            match event.record().header("nightdesk-scheduled-for") {
                Some(time) => {
                    history.runs.push((str::from_utf8(time).unwrap().parse().unwrap(), event.time))
                }
                None => {
                    let number = text
                        .split(' ')
                        .next()
                        .and_then(|it| it.parse().ok())
                        .filter(|it| body(*it) == text);
                    history.arrived.push((number, event.id(), event.time));
                }
            }
        }
        Some(())
    }
}

impl TimerHistory {
    pub(super) fn check(&self) -> Breaches {
        let mut breaches = Breaches::new();
        let mut report = |kind, details: &dyn std::fmt::Debug| {
            _ = breaches.entry(kind).or_insert(format!("{details:?}"))
        };
        let mut arrivals = BTreeMap::new();
        for arrival @ (number, _, time) in &self.arrived {
            match number.and_then(|it| self.calls.get(it)).map(|it| it.outcome) {
                None | Some(CallOutcome::Refused | CallOutcome::Cancelled) => {
                    report("fabricated timer", arrival)
                }
                Some(CallOutcome::Set(_, earliest)) if *time < earliest => {
                    report("early timer", arrival)
                }
                _ if arrivals.insert(*number, arrival).is_some() => {
                    report("doubled timer", arrival)
                }
                _ => {}
            }
        }
        for (number, set) in self.calls.iter().enumerate() {
            let CallOutcome::Set(id, _) = set.outcome else { continue };
            let by_id = |it: &TimerCall| it.target == Some(id.to_string());
            // The other calls that may have taken effect after this one.
            let later = Vec::from_iter(self.calls.iter().filter(|it| {
                (by_id(it) || set.target.is_some() && it.target == set.target)
                    && *it != set
                    && it.ended > set.began
                    && it.outcome != CallOutcome::Refused
            }));
            let is_cancelled = |cancel: &&TimerCall| {
                let is_next = set.ended < cancel.began
                    && later.iter().all(|it| it == cancel || it.began > cancel.ended);
                cancel.outcome == CallOutcome::Cancelled && (by_id(cancel) || is_next)
            };
            match self.arrived.iter().any(|it| it.0 == Some(number)) {
                true if later.iter().any(is_cancelled) => report("cancelled timer", set),
                false if later.is_empty() && !self.waiting.contains(&id) => {
                    report("lost timer", set)
                }
                _ => {}
            }
        }
        self.runs
            .iter()
            .filter(|(due, stored)| stored < due)
            .for_each(|it| report("early run", it));
        for pair in self.runs.windows(2) {
            match pair[1].0.since(pair[0].0).as_millis() {
                0 => report("doubled run", &pair),
                // A longer gap comes from a clock that has jumped by more runs than are made up for.
                1001..60_000 => report("lost run", &pair),
                _ => {}
            }
        }
        breaches
    }
}

//! [`DurableMachine`], which runs a `nightdesk-states` machine as a subscription's handler. Each step restores the machine
//! from its snapshot, gives it one input, and takes a new snapshot.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_states::{Clock, Machine, Panic, Registry, Snapshot, Subsystem};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::outbox::StepReply;
use super::{Outbox, Publish, Step, StepFailure, StepResult};
use crate::model::{Event, Invalid, Timestamp, limits};

type Build<S> = dyn Fn(&str, Box<dyn Outbox>) -> S + Send + Sync;
type Decode<M> = dyn Fn(&Event) -> Result<M, String> + Send + Sync;

/// A state machine whose instances, one for each key, are stored in the log. Pass it to
/// [`Node::run_machine`](crate::Node::run_machine).
///
/// An instance's state is the machine's [`Snapshot`], and its label is the path of its active states. Timeouts, timers and
/// scheduled messages are durable. A machine that stops removes its instance. A step may run twice and is committed once, so
/// states must have no effect but through their [`Outbox`], and must not block.
#[must_use]
pub struct DurableMachine<S: Subsystem> {
    registry: Registry<S>,
    build: Box<Build<S>>,
    decode: Box<Decode<S::Message>>,
}

impl<S: Subsystem> DurableMachine<S> {
    /// `registry` lists the states. `build` makes the subsystem for one step, from the instance's key and an outbox. It is
    /// not saved, so keep data in the states. `decode` turns an event into a message, and an event that it refuses becomes a
    /// dead letter.
    pub fn new<E: Display>(
        registry: Registry<S>,
        build: impl Fn(&str, Box<dyn Outbox>) -> S + Send + Sync + 'static,
        decode: impl Fn(&Event) -> Result<S::Message, E> + Send + Sync + 'static,
    ) -> Self {
        DurableMachine {
            registry,
            build: Box::new(build),
            decode: Box::new(move |event| decode(event).map_err(|error| error.to_string())),
        }
    }
}

impl<S: Subsystem> std::fmt::Debug for DurableMachine<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DurableMachine").field("name", &S::NAME).finish_non_exhaustive()
    }
}

/// A `DurableMachine` of any subsystem.
pub(in crate::delivery) trait Handler: Send + Sync {
    fn step(&self, step: &Step) -> Result<StepResult, StepFailure>;

    /// Describes the states in `labels` that the machine lacks, with the number of instances in each.
    fn missing_states(&self, labels: &BTreeMap<String, u64>) -> Vec<String>;
}

/// The time since the Unix epoch. It reads zero while a snapshot is taken or restored, so that the time that a timer has
/// left is its due time.
#[derive(Default)]
struct StepClock(Mutex<Duration>);

impl Clock for StepClock {
    fn now(&self) -> Duration {
        *self.0.lock()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.now()
    }
}

struct CollectingOutbox(Arc<Mutex<StepResult>>);

impl Outbox for CollectingOutbox {
    fn publish(&mut self, event: Publish) {
        self.0.lock().publish.push(event);
    }

    fn reply(&mut self, status: u16, json: serde_json::Value) {
        self.0.lock().reply = Some(StepReply { status, content: Publish::to("").json(&json) });
    }
}

fn bad_state(problem: impl Display) -> StepFailure {
    Invalid::new("state", problem).into()
}

fn panicked(panic: Panic) -> StepFailure {
    Invalid::new("handler", panic).into()
}

impl<S: Subsystem<Message: Serialize + DeserializeOwned>> DurableMachine<S> {
    /// Returns `None` if the machine has stopped.
    fn run(&self, step: &Step, outbox: CollectingOutbox) -> Result<Option<Snapshot>, StepFailure> {
        let message = step
            .timer()
            .is_none()
            .then(|| (self.decode)(&step.input))
            .transpose()
            .map_err(StepFailure::Unfit)?;
        let (subsystem, clock) =
            ((self.build)(&step.key, Box::new(outbox)), Arc::<StepClock>::default());
        let saved = step
            .instance
            .as_ref()
            .map(|it| serde_json::from_str(&it.state))
            .transpose()
            .map_err(bad_state)?;
        let mut machine = match saved {
            Some(saved) => Machine::restore(subsystem, clock.clone(), &self.registry, saved)
                .map_err(bad_state)?,
            None => Machine::new(subsystem, clock.clone()),
        };
        // The timer may have been released by a leader whose clock was ahead of this one's.
        let now =
            if message.is_some() { step.now } else { step.now.max(step.input.id().created_at()) };
        *clock.0.lock() = Duration::from_millis(now.0);
        if step.instance.is_none() {
            machine.start().map_err(panicked)?;
        }
        match message {
            Some(message) => machine.dispatch(nightdesk_states::Event::Message(message)),
            None => machine.fire_due().map(drop),
        }
        .map_err(panicked)?;
        *clock.0.lock() = Duration::ZERO;
        (!machine.is_stopped())
            .then(|| machine.snapshot(&self.registry))
            .transpose()
            .map_err(bad_state)
    }
}

/// The changes that leave the instance with one timer, for whatever in `snapshot` is due first.
fn timers(step: &Step, snapshot: &Snapshot) -> BTreeMap<String, Option<Timestamp>> {
    let running = step
        .instance
        .iter()
        .flat_map(|it| &it.head.timers)
        .filter(|(_, id)| **id != step.input.id());
    let running = BTreeMap::from_iter(running.map(|(name, id)| (name, id.created_at())));
    let mut changes = BTreeMap::from_iter(running.keys().map(|name| (name.to_string(), None)));
    if let Some((name, deadline)) = snapshot.next_timer() {
        let name = name[..name.floor_char_boundary(limits::INSTANCE_NAME_BYTES)]
            .replace(char::is_control, " ");
        let latest = step.now.plus(limits::LONGEST_PERIOD).0;
        let due = Timestamp(deadline.as_nanos().div_ceil(1_000_000).min(latest.into()) as u64);
        // A timer that is already due keeps its place among the inputs.
        match running.get(&name).is_some_and(|it| (due..=due.max(step.now)).contains(it)) {
            true => changes.remove(&name),
            false => changes.insert(name, Some(due)),
        };
    }
    changes
}

impl<S: Subsystem<Message: Serialize + DeserializeOwned>> Handler for DurableMachine<S> {
    fn step(&self, step: &Step) -> Result<StepResult, StepFailure> {
        let collected = Arc::<Mutex<StepResult>>::default();
        // The machine catches a state's panic. This catches one in `build`, `decode` or serde.
        let ran =
            catch_unwind(AssertUnwindSafe(|| self.run(step, CollectingOutbox(collected.clone()))));
        let snapshot = ran.map_err(|payload| {
            panicked(Panic::new(S::NAME, Vec::new(), "a step", Panic::cause_of(payload)))
        })??;
        let mut result = std::mem::take(&mut *collected.lock());
        result.update.state = Some(serde_json::to_string(&snapshot).map_err(bad_state)?);
        if let Some(snapshot) = &snapshot {
            (result.update.label, result.update.timers) =
                (Some(Vec::from_iter(snapshot.path()).join("/")), timers(step, snapshot));
        }
        Ok(result)
    }

    fn missing_states(&self, labels: &BTreeMap<String, u64>) -> Vec<String> {
        let mut missing = BTreeMap::<&str, u64>::new();
        for (label, count) in labels {
            let lacked =
                label.split('/').filter(|it| !it.is_empty() && !self.registry.has_state(it));
            lacked.for_each(|state| *missing.entry(state).or_default() += count);
        }
        missing
            .into_iter()
            .map(|(state, count)| format!("{state} (instances in it: {count})"))
            .collect()
    }
}

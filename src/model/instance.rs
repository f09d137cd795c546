//! An instance of a durable machine, the changes that a step or an operator makes to it, and the events of its timers.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{
    Caller, Entropy, Event, EventId, Invalid, LogIndex, MACHINE_HEADER, Method, Name, Offset,
    Order, RecordBuilder, Timestamp, TopicId, limits, parse_delay,
};

/// What a row costs on disk besides its text, about.
const ROW_OVERHEAD_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(crate) head: InstanceHead,
    /// JSON, exactly as the handler wrote it. It is empty if the instance has no state.
    pub(crate) state: String,
}

/// Everything about an instance but its state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InstanceHead {
    /// The entry that last changed the instance. `apply` sets it.
    pub(crate) version: LogIndex,
    /// It is empty if the instance has no label.
    pub(crate) label: String,
    pub(crate) since: Timestamp,
    pub(crate) state_bytes: usize,
    /// The id of each timer's event, by the timer's name. The time in an id is the due time.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) timers: BTreeMap<String, EventId>,
    /// The offsets of the latest inputs, newest first, each with the time of its step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) steps: Vec<(Offset, Timestamp)>,
}

/// A change as the log carries it. It repeats the old head, so that `apply` need not read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InstanceChange {
    pub(crate) key: String,
    pub(crate) old: Option<InstanceHead>,
    pub(crate) new: Option<Instance>,
}

/// What a handler or an operator asks for. What is `None` or not listed stays as it is.
#[derive(Debug, Default)]
pub(crate) struct InstanceUpdate {
    /// JSON. `null` removes the instance.
    pub(crate) state: Option<String>,
    pub(crate) label: Option<String>,
    /// The due time of each timer to set, and `None` for each one to clear.
    pub(crate) timers: BTreeMap<String, Option<Timestamp>>,
}

fn check_name(field: &str, text: &str) -> Result<(), Invalid> {
    let max = limits::INSTANCE_NAME_BYTES;
    let is_valid = text.len() <= max && !text.contains(char::is_control);
    Invalid::unless(
        is_valid,
        field,
        format_args!("must have at most {max} bytes, and no control character"),
    )
}

/// The key of the instance that `event` is an input of. The error is the reason for a dead letter.
pub(crate) fn instance_key(order: &Order, event: &Event) -> Result<String, Invalid> {
    let key = order.key_text(&event.record()).filter(|it| !it.is_empty());
    let key = key.ok_or_else(|| {
        Invalid::new(
            "key",
            "the event has no key under the subscription's `order`, so it is for no instance",
        )
    })?;
    let key = String::from_utf8(key.into()).map_err(|_| Invalid::new("key", "must be UTF-8"))?;
    check_name("key", &key).map(|()| key)
}

/// The event that joins `topic` when a timer falls due.
pub(crate) fn timer_record(
    topic: TopicId,
    machine: &Name,
    key: &str,
    name: &str,
    id: EventId,
) -> Vec<u8> {
    let mut record = RecordBuilder::new(topic, Caller::ANONYMOUS, Method::Post, "", None);
    record.header(MACHINE_HEADER, machine.as_str().as_bytes());
    record.header("nightdesk-machine-timer", name.as_bytes());
    record.body(key.as_bytes());
    record.finish_timer(id)
}

impl InstanceHead {
    /// What the instance counts against its owner's quota.
    pub(crate) fn bytes(&self, key: &str) -> u64 {
        let timers = self.timers.keys().map(|name| ROW_OVERHEAD_BYTES + key.len() + 2 * name.len());
        (ROW_OVERHEAD_BYTES
            + 2 * (key.len() + self.label.len())
            + self.state_bytes
            + timers.sum::<usize>()) as u64
    }
}

impl InstanceChange {
    /// The bytes that the instance counts before and after the change.
    pub(crate) fn bytes(&self) -> [u64; 2] {
        [self.old.as_ref(), self.new.as_ref().map(|it| &it.head)]
            .map(|head| head.map_or(0, |it| it.bytes(&self.key)))
    }
}

impl InstanceUpdate {
    /// For `deserialize_with`, so that a field that is `null` differs from one that is left out.
    pub(crate) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<T>, D::Error> {
        T::deserialize(from).map(Some)
    }

    /// Takes the fields as they are in a handler's answer.
    pub(crate) fn from_fields(
        state: Option<Box<RawValue>>,
        label: Option<Option<String>>,
        timers: Option<BTreeMap<String, Option<String>>>,
        now: Timestamp,
    ) -> Result<Self, Invalid> {
        let mut update = InstanceUpdate {
            state: state.map(|it| it.get().into()),
            label: label.map(Option::unwrap_or_default),
            ..Self::default()
        };
        for (name, wait) in timers.into_iter().flatten() {
            check_name("timers", &name)?;
            let wait =
                wait.map(|it| parse_delay(&format!("timers.{name}"), &it, now)).transpose()?;
            update.timers.insert(name, wait.map(|it| now.plus(it)));
        }
        Ok(update)
    }

    /// Validates the update, and applies it to `old`. `input` is the event of the step, if this is one.
    pub(crate) fn apply(
        self,
        key: String,
        old: Option<Instance>,
        input: Option<&Event>,
        now: Timestamp,
        entropy: &Entropy,
    ) -> Result<InstanceChange, Invalid> {
        check_name("key", &key)?;
        let mut change = InstanceChange {
            key,
            old: old.as_ref().map(|it| InstanceHead { steps: Vec::new(), ..it.head.clone() }),
            new: None,
        };
        if self.state.as_deref() == Some("null") {
            return Ok(change);
        }
        let Instance { mut head, state } = old.unwrap_or_default();
        let (state, max) = (self.state.unwrap_or(state), limits::INSTANCE_STATE_BYTES);
        Invalid::unless(state.len() <= max, "state", format_args!("is larger than {max} bytes"))?;
        head.state_bytes = state.len();
        if change.old.is_none() || self.label.as_ref().is_some_and(|it| *it != head.label) {
            (head.label, head.since) = (self.label.unwrap_or_default(), now);
            check_name("label", &head.label)?;
        }
        if let Some(input) = input {
            head.timers.retain(|_, id| *id != input.id());
            head.steps.insert(0, (input.offset(), now));
            head.steps.truncate(limits::RECENT_STEPS);
        }
        for (name, due) in self.timers {
            match due {
                Some(due) => {
                    head.timers.insert(name, EventId::new(due.max(now).0 * 1000, entropy()))
                }
                None => head.timers.remove(&name),
            };
        }
        let max = limits::INSTANCE_TIMERS;
        Invalid::unless(
            head.timers.len() <= max,
            "timers",
            format_args!("an instance may have at most {max}"),
        )?;
        let is_empty = state.is_empty() && head.label.is_empty() && head.timers.is_empty();
        change.new = (!is_empty).then_some(Instance { head, state });
        Ok(change)
    }
}

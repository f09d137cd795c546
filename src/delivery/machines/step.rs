//! One step of a machine, whatever its handler: what the handler gets, and how its result becomes part of a report.

use bytes::Bytes;

use super::outbox::{Publish, StepReply};
use crate::catalog::{Catalog, Subscription};
use crate::model::{
    Entropy, Event, EventId, Instance, InstanceChange, InstanceUpdate, Invalid, Timestamp, limits,
};

pub(in crate::delivery) struct Step {
    pub(in crate::delivery) key: String,
    pub(in crate::delivery) instance: Option<Instance>,
    /// An event, or the event of a timer. It lacks the credentials that the handler may not see.
    pub(in crate::delivery) input: Event,
    pub(in crate::delivery) now: Timestamp,
}

#[derive(Default)]
pub(in crate::delivery) struct StepResult {
    pub(super) update: InstanceUpdate,
    pub(super) publish: Vec<Publish>,
    pub(in crate::delivery) reply: Option<StepReply>,
}

/// Why a step has no result. The text is the attempt's error.
#[derive(Debug)]
pub(in crate::delivery) enum StepFailure {
    /// The event can never be an input, so it becomes a dead letter.
    Unfit(String),
    /// The handler has panicked, or its result is invalid. That uses up a retry.
    Invalid(String),
    NoHandler,
}

impl From<Invalid> for StepFailure {
    fn from(invalid: Invalid) -> Self {
        let text = invalid.to_string();
        StepFailure::Invalid(text[..text.floor_char_boundary(limits::WORKER_ERROR_BYTES)].into())
    }
}

/// A step's result, until a save commits it with the acknowledgement of its input.
#[derive(Debug)]
pub(crate) struct PendingStep {
    /// `None` if the instance exists neither before nor after the step.
    pub(in crate::delivery) change: Option<InstanceChange>,
    /// The records of the events to publish.
    pub(in crate::delivery) published: Bytes,
}

impl Step {
    /// The name of the timer that is the input. `None` for an ordinary event, and for a timer that a step has replaced or
    /// cleared since it fell due.
    pub(in crate::delivery) fn timer(&self) -> Option<&str> {
        let id = Some(self.input.id()).filter(|_| self.input.is_machine_timer())?;
        self.instance
            .as_ref()?
            .head
            .timers
            .iter()
            .find(|(_, it)| **it == id)
            .map(|(name, _)| &**name)
    }

    /// Validates `result`. The catalog checks the right to publish again, when it applies the report.
    pub(in crate::delivery) fn finish(
        self,
        result: StepResult,
        catalog: &Catalog,
        machine: &Subscription,
        entropy: &Entropy,
    ) -> Result<PendingStep, Invalid> {
        let change =
            result.update.apply(self.key, self.instance, Some(&self.input), self.now, entropy)?;
        catalog.check_instance_change(machine, &change)?;
        let (count, size) = (limits::STEP_EVENTS, limits::STEP_EVENT_BYTES);
        Invalid::unless(
            result.publish.len() <= count,
            "publish",
            format_args!("must have at most {count} events"),
        )?;
        let mut published = Vec::new();
        for (at, event) in result.publish.iter().enumerate() {
            let record = event.encode(
                catalog,
                machine.id,
                EventId::new(self.now.0 * 1000 + at as u64, entropy()),
            );
            published.extend(
                record.map_err(|it| {
                    Invalid::new(format!("publish[{at}].{}", it.field), it.problem)
                })?,
            );
            Invalid::unless(
                published.len() <= size,
                "publish",
                format_args!("the events are larger than {size} bytes together"),
            )?;
        }
        Ok(PendingStep {
            change: Some(change).filter(|it| it.old.is_some() || it.new.is_some()),
            published: published.into(),
        })
    }
}

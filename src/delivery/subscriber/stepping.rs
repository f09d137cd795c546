//! Makes one attempt at a machine's input: it reads the instance, runs the handler, and checks the result. The actor lets no
//! other step of the same key start until this one is committed, so the instance that it reads is current.

use std::sync::Arc;

use bytes::Bytes;

use super::response::NO_MEMORY;
use super::sender::{Attempt, EventSender};
use super::tracker::PendingAnswer;
use super::{AttemptDetails, AttemptResult};
use crate::budget::Eviction;
use crate::delivery::machines::{Step, StepFailure, StepResult, protocol};
use crate::model::{AttemptRecord, BudgetedBytes, Event, Invalid, instance_key, limits};

const NO_HANDLER: &str = "the leader has no handler for this machine: give the subscription a url, or register the machine on every node";

/// Why an attempt ends without a step.
enum NoStep {
    Failed(StepFailure),
    /// The handler did not answer with a success. The details say how.
    Refused(AttemptResult),
    /// There is nothing to record.
    NotTried(AttemptResult),
}

impl<T: Into<StepFailure>> From<T> for NoStep {
    fn from(failure: T) -> Self {
        NoStep::Failed(failure.into())
    }
}

impl EventSender {
    /// Returns `Err` if the input was not tried.
    pub(super) async fn step(
        &self,
        attempt: &Attempt<'_>,
        input: &Event,
    ) -> Result<(AttemptResult, AttemptDetails), AttemptResult> {
        let record = AttemptRecord {
            event_time: input.time,
            offset: input.offset(),
            at: self.clock.wall().into(),
            ..AttemptRecord::default()
        };
        let mut details = AttemptDetails { record: Some(record), ..AttemptDetails::default() };
        let (result, error) = match self.try_step(attempt, input, &mut details).await {
            Ok(result) | Err(NoStep::Refused(result)) => (result, None),
            Err(NoStep::NotTried(result)) => return Err(result),
            Err(NoStep::Failed(StepFailure::Unfit(why))) => (AttemptResult::Unfit, Some(why)),
            Err(NoStep::Failed(StepFailure::Invalid(why))) => {
                (AttemptResult::InvalidStep, Some(why))
            }
            Err(NoStep::Failed(StepFailure::NoHandler)) => {
                (AttemptResult::NoConnection(NO_HANDLER.into()), Some(NO_HANDLER.into()))
            }
        };
        if let Some((record, error)) = details.record.as_mut().zip(error) {
            record.error =
                Some(error[..error.floor_char_boundary(limits::WORKER_ERROR_BYTES)].into());
        }
        if details.answer.is_none() && self.answers_caller(attempt, input) {
            let status = details.record.as_ref().and_then(|it| it.status);
            details.answer = Some(Box::new(PendingAnswer::new(input, status, None)));
        }
        self.erase_if_needed(input, &mut details);
        Ok((result, details))
    }

    fn answers_caller(&self, attempt: &Attempt<'_>, input: &Event) -> bool {
        attempt.topic.responds_with(&self.spec.name) && !input.is_machine_timer()
    }

    async fn try_step(
        &self,
        attempt: &Attempt<'_>,
        input: &Event,
        details: &mut AttemptDetails,
    ) -> Result<AttemptResult, NoStep> {
        let step = self.read_step(attempt, input).await?;
        // A step that the budget has no room for is tried again soon, at no cost in retries.
        let (eviction, no_memory) =
            (Arc::<Eviction>::default(), NoStep::NotTried(AttemptResult::Withheld));
        let mut memory = self.answer_memory.buffer(eviction.clone());
        memory.resize(2 * step.instance.as_ref().map_or(0, |it| it.state.len()) + 3 * input.size());
        let (status, mut result) = tokio::select! {
            biased;
            () = eviction.happened() => return Err(no_memory),
            handled = self.run_handler(attempt, &step, details) => handled?,
        };
        let reply = result
            .reply
            .take()
            .map(|it| Ok::<_, Invalid>((it.status, it.into_parts()?)))
            .transpose()?;
        let mut pending = {
            let catalog = self.catalog.read();
            let (_, machine) = catalog
                .subscription(self.topic, self.id)
                .ok_or(NoStep::NotTried(AttemptResult::Withheld))?;
            step.finish(result, &catalog, machine, &self.entropy)?
        };
        let (reply_status, content) = reply.unwrap_or((204, Default::default()));
        // The report holds the state as a JSON string, which may be twice as long.
        let state_bytes = pending
            .change
            .iter()
            .flat_map(|it| &it.new)
            .map(|it| 2 * it.state.len())
            .sum::<usize>();
        memory.resize(state_bytes + pending.published.len() + content.1.len());
        if !memory.pin() {
            return Err(no_memory);
        }
        pending.published =
            Bytes::from_owner(BudgetedBytes { data: pending.published, _permit: memory });
        details.step = Some(Box::new(pending));
        details.answer = self
            .answers_caller(attempt, input)
            .then(|| Box::new(PendingAnswer::new(input, Some(reply_status), Some(Ok(content)))));
        Ok(AttemptResult::Answered(status))
    }

    async fn read_step(&self, attempt: &Attempt<'_>, input: &Event) -> Result<Step, NoStep> {
        let key = instance_key(&self.spec.order, input)
            .map_err(|it| StepFailure::Unfit(it.to_string()))?;
        let (wanted, max) = (key.clone(), limits::STEP_INPUT_BYTES);
        if input.body().len() > max {
            return Err(StepFailure::Unfit(format!(
                "the body of a machine's input may have at most {max} bytes"
            ))
            .into());
        }
        let instance = self.tables.read_instances(self.id, move |rows| rows.get(&wanted)).await.map_err(|error| {
            tracing::error!(topic = %self.topic_name, subscription = %self.spec.name, "an instance cannot be read: {error}");
            NoStep::NotTried(AttemptResult::Unreadable)
        })?;
        let input =
            if attempt.gets_credentials { input.clone() } else { input.without_credentials() };
        let step = Step { key, instance, input, now: self.clock.wall().into() };
        if step.input.is_machine_timer() && step.timer().is_none() {
            Err(NoStep::NotTried(AttemptResult::Cancelled))
        } else {
            Ok(step)
        }
    }

    /// Returns the status of the handler's success, and its result.
    async fn run_handler(
        &self,
        attempt: &Attempt<'_>,
        step: &Step,
        details: &mut AttemptDetails,
    ) -> Result<(u16, StepResult), NoStep> {
        if self.spec.url.is_absent() {
            return Ok((
                200,
                self.handlers
                    .step(&(self.topic_name.clone(), self.spec.name.clone()), step)
                    .await?,
            ));
        }
        let request = protocol::request(step)
            .ok_or_else(|| StepFailure::Unfit("the input cannot be sent as it is".into()))?;
        let (result, whole);
        (result, *details, whole) = self.post(attempt, &request, true).await;
        let (status, whole) = match (result, whole) {
            (AttemptResult::Answered(status), Some(whole)) if self.spec.is_success(status) => {
                (status, whole)
            }
            (result, _) => return Err(NoStep::Refused(result)),
        };
        // The answer has the state, which must not outlast its instance in the delivery history.
        details.record.iter_mut().for_each(|it| it.response.clear());
        match whole {
            Ok(_) if status == 204 => Ok((status, StepResult::default())),
            Ok((_, body)) => Ok((status, protocol::parse_answer(&body, step.now)?)),
            Err(why) if why == NO_MEMORY => Err(NoStep::NotTried(AttemptResult::Withheld)),
            Err(why) => Err(Invalid::new("answer", why).into()),
        }
    }
}

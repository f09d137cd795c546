//! Submits an incoming event that has asked for a delay. `catalog/delayed.rs` says how the log carries it.

use super::ingest_state::reserve_memory;
use super::{IncomingEvent, Receipt, Rejection};
use crate::catalog::{EventResult, Lookup};
use crate::model::{EventId, Record, RequestedDelay, limits};

impl IncomingEvent<'_> {
    pub(super) async fn submit_delayed(
        mut self,
        RequestedDelay { due, name }: RequestedDelay,
    ) -> Result<Receipt, Rejection> {
        let (ingest, spec, dedupe) = (self.ingest, self.spec.clone(), self.dedupe());
        ingest.reader.require_current_level("a delay").await?;
        if name.is_none() && due <= ingest.reader.now() {
            let receipt = self.enqueue().await?.await?;
            // A repeat may be of an event that was delayed, whose offset is not known.
            let (offset, due) = if receipt.duplicate {
                (None, receipt.id.created_at())
            } else {
                (receipt.offset, due)
            };
            return Ok(Receipt { offset, due_at: Some(due.into()), ..receipt });
        }
        let id = *self.id.insert(EventId::delayed(due, ingest.ids.next()));
        let (event, permit) = self.into_record(None).await?;
        let event = Record::parse(&event)
            .ok_or(Rejection::Malformed("the event cannot be stored as it is"))?;
        let (mut permit, deadline) =
            (Some(permit), ingest.reader.sources.clock.now() + limits::AVAILABILITY_TIMEOUT);
        loop {
            let lookup = match &name {
                Some(name) => Some(ingest.look_up(event.topic, name).await?),
                None => None,
            };
            let permit = match permit.take() {
                Some(permit) => permit,
                None => reserve_memory(&ingest.large_budget, event.bytes.len() as u64).await?,
            };
            let (id, duplicate) = match ingest
                .commit(Lookup::setting(lookup.as_ref(), &event, dedupe), Some(permit), &spec)
                .await?
            {
                EventResult::Done => (id, false),
                EventResult::Duplicate(first, _) => (first, true),
                EventResult::Stale if ingest.reader.sources.clock.now() < deadline => {
                    ingest.reader.sources.barrier.wait_until_current().await?;
                    continue;
                }
                refusal => return Err(Rejection::from_event_result(refusal, &spec)),
            };
            return Ok(Receipt {
                id,
                offset: None,
                duplicate,
                due_at: Some(id.created_at().into()),
            });
        }
    }
}

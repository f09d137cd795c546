//! Lists and cancels a topic's delayed events.

use super::ingest_state::IngestState;
use super::{CatalogReader, Consistency, Publisher, Rejection};
use crate::catalog::{DelayedRows, EventResult, ListedEvent, Lookup};
use crate::model::{Caller, EventId, TopicId, limits};

impl IngestState {
    /// Reads the delayed event that has this id or name. This node may lag: `apply` corrects for that.
    pub(super) async fn look_up(
        &self,
        topic: TopicId,
        id_or_name: &str,
    ) -> Result<Lookup, Rejection> {
        let (read_at, text, id) =
            (self.reader.catalog().applied_index(), id_or_name.to_owned(), id_or_name.parse().ok());
        let find = move |rows: &mut DelayedRows| match id {
            Some(id) => rows.with_id(id),
            None => rows.named(&text),
        };
        Ok(Lookup {
            read_at,
            name: id.is_none().then(|| id_or_name.into()),
            found: self.tables.read_delayed(topic.into(), find).await?,
        })
    }
}

pub(crate) struct DelayedEvents {
    pub(super) reader: CatalogReader,
    pub(super) publisher: Publisher,
}

impl DelayedEvents {
    /// Up to `limit` events in order of due time from the id `from` on, and the id of the next.
    pub(crate) async fn list(
        &self,
        topic: &str,
        from: Option<EventId>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<(Vec<ListedEvent>, Option<EventId>), Rejection> {
        let (topic, earliest) =
            self.reader.topic(topic, consistency, |it| Ok((it.id, it.delayed.earliest))).await?;
        let Some(from) = earliest.and(earliest.max(from)) else { return Ok(Default::default()) };
        let read = move |rows: &mut DelayedRows| {
            let (mut events, mut next) = (Vec::new(), rows.first(from)?);
            while let Some(event) = next.take_if(|_| events.len() < limit) {
                next = rows.first(event.waiting.id.successor())?;
                events.push(event);
            }
            Ok((events, next.map(|it| it.waiting.id)))
        };
        Ok(self.publisher.0.tables.read_delayed(topic.into(), read).await?)
    }

    /// `Ok` means that the event will never join the topic.
    pub(crate) async fn cancel(
        &self,
        by: Caller,
        topic: &str,
        id_or_name: &str,
    ) -> Result<(), Rejection> {
        let (ingest, clock) = (&self.publisher.0, &self.reader.sources.clock);
        let (deadline, too_late) = (clock.now() + limits::AVAILABILITY_TIMEOUT, || {
            Rejection::NotWaiting(id_or_name.into())
        });
        loop {
            let (id, spec) = self
                .reader
                .topic(topic, Consistency::Strong, |it| Ok((it.id, it.spec.clone())))
                .await?;
            let lookup = Some(ingest.look_up(id, id_or_name).await?)
                .filter(|it| it.found.is_some())
                .ok_or_else(too_late)?;
            match ingest.commit(lookup.cancelling(id, by), None, &spec).await? {
                EventResult::Done => return Ok(()),
                EventResult::NotWaiting => return Err(too_late()),
                EventResult::Stale if clock.now() < deadline => {}
                refusal => return Err(Rejection::from_event_result(refusal, &spec)),
            }
        }
    }
}

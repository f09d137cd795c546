//! Sets and cancels delayed events. Such an event arrives in an *envelope*: a record in a batch of events, whose body
//! is the event's own record. An envelope with no body only cancels. `release.rs` moves events into their topics.
//!
//! To replace or cancel an event, `apply` must know its rows, and it never reads them from disk. So the proposer
//! reads them, and puts what it has found in the envelope. That holds unless a row has changed since, and the open
//! chunk has every change since the last seal. An envelope whose read is older than that seal is `Stale`.

use serde::{Deserialize, Serialize};

use super::{
    Catalog, CatalogUpdate, DelayQueue, DelayedSummary, EventResult, WaitingEvent, to_json,
};
use crate::model::{
    Caller, Dedupe, EventId, LogIndex, Method, Record, RecordBuilder, Right, Timestamp, TopicId,
};

/// The event that an envelope replaces or cancels, as its proposer has read it. It is the envelope's path, as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Lookup {
    /// The last entry that was applied before the read.
    pub(crate) read_at: LogIndex,
    /// `None` if the event was looked up by its id.
    pub(crate) name: Option<String>,
    pub(crate) found: Option<WaitingEvent>,
}

impl Lookup {
    /// An envelope that sets `event`. It needs a lookup only if the event has a name.
    pub(crate) fn setting(
        lookup: Option<&Lookup>,
        event: &Record,
        dedupe: Option<Dedupe>,
    ) -> Vec<u8> {
        let mut envelope = Lookup::envelope(lookup, event.topic, event.caller);
        envelope.reserve_body(event.bytes.len());
        envelope.body(event.bytes);
        envelope.finish_envelope(event.id, dedupe)
    }

    pub(crate) fn cancelling(&self, topic: TopicId, by: Caller) -> Vec<u8> {
        Lookup::envelope(Some(self), topic, by).finish_envelope(EventId::new(0, 0), None)
    }

    fn envelope(lookup: Option<&Lookup>, topic: TopicId, caller: Caller) -> RecordBuilder {
        let path = lookup.map(to_json).unwrap_or_default();
        RecordBuilder::new(topic, caller, Method::Post, &String::from_utf8_lossy(&path), None)
    }
}

impl Catalog {
    /// Whether the open chunk has every change of rows since the entry `read_at`.
    pub(super) fn knows_changes_since(&self, read_at: LogIndex) -> bool {
        read_at.next() >= self.open.first
    }

    /// The event that `envelope` replaces or cancels now, and the name that it was looked up by.
    fn resolve(
        &self,
        envelope: &Record,
    ) -> Result<(Option<WaitingEvent>, Option<String>), EventResult> {
        if envelope.path.is_empty() {
            return Ok((None, None));
        }
        let lookup = serde_json::from_slice::<Lookup>(envelope.path).ok();
        let Lookup { name, found, .. } =
            lookup.filter(|it| self.knows_changes_since(it.read_at)).ok_or(EventResult::Stale)?;
        let changed =
            name.as_ref().and_then(|it| self.open.rows.event_named(envelope.topic.into(), it));
        Ok((
            changed
                .unwrap_or(found)
                .filter(|it| !self.open.rows.has_removed(envelope.topic.into(), it.id)),
            name,
        ))
    }

    /// The envelope's sender must have been authorized.
    pub(super) fn set_delayed(
        &mut self,
        envelope: &Record,
        at: LogIndex,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<(), EventResult> {
        let (old, name) = self.resolve(envelope)?;
        let (topic, new) =
            (envelope.topic, WaitingEvent { id: envelope.id, size: envelope.body.len(), name });
        if !self.charge_quota(
            topic,
            new.size.saturating_sub(old.as_ref().map_or(0, |it| it.size)) as u64,
        ) {
            return Err(EventResult::OverQuota);
        }
        if let Some(old) = old {
            self.refund_quota(topic, old.size.saturating_sub(new.size) as u64);
            self.remove_delayed(topic.into(), &old, at);
        }
        self.add_delayed(topic.into(), &new, envelope.body, at, updates);
        Ok(())
    }

    pub(super) fn add_delayed(
        &mut self,
        queue: DelayQueue,
        new: &WaitingEvent,
        record: &[u8],
        at: LogIndex,
        updates: &mut Vec<CatalogUpdate>,
    ) {
        new.add_rows(queue, record, &mut self.open.rows);
        let lower = |bound: Option<EventId>| Some(bound.map_or(new.id, |it| it.min(new.id)));
        self.update_delayed(queue, at, |it| {
            updates.extend((lower(it.earliest) != it.earliest).then_some(CatalogUpdate::TimerSet));
            (it.earliest, it.earliest_added) = (lower(it.earliest), lower(it.earliest_added));
            (it.count, it.bytes, it.has_had_rows) =
                (it.count + 1, it.bytes + new.size as u64, true);
        });
    }

    /// Whoever may publish to the topic or manage it may cancel.
    pub(super) fn cancel_delayed(
        &mut self,
        envelope: &Record,
        at: LogIndex,
    ) -> Result<EventResult, EventResult> {
        let topic = &self.topic(envelope.topic).ok_or(EventResult::NoTopic)?.spec;
        let principal = self.principal(envelope.caller, self.now);
        if envelope.caller != Caller::HOST
            && !principal
                .is_some_and(|it| it.may(Right::Publish, topic) || it.may(Right::Manage, topic))
        {
            return Err(EventResult::Unauthorized);
        }
        let old = self.resolve(envelope)?.0.ok_or(EventResult::NotWaiting)?;
        self.refund_quota(envelope.topic, old.size as u64);
        self.remove_delayed(envelope.topic.into(), &old, at);
        Ok(EventResult::Done)
    }

    pub(super) fn remove_delayed(&mut self, queue: DelayQueue, event: &WaitingEvent, at: LogIndex) {
        event.remove_rows(queue, &mut self.open.rows);
        // A timer's row has nothing that its instance lacks, and the removal of that is noted.
        if queue.machine.is_none() {
            self.compaction.note_removed_rows(at, self.now);
            self.update_delayed(queue, at, |it| {
                (it.count, it.bytes) =
                    (it.count.saturating_sub(1), it.bytes.saturating_sub(event.size as u64));
            });
        }
    }

    pub(crate) fn delayed_summary(&self, queue: DelayQueue) -> Option<DelayedSummary> {
        match queue.machine {
            Some(id) => Some(self.subscription(queue.topic, id)?.1.machine.as_ref()?.timers),
            None => Some(self.topic(queue.topic)?.delayed),
        }
    }

    /// Changes a queue's summary, and keeps `delay_queues` in step with it.
    pub(super) fn update_delayed(
        &mut self,
        queue: DelayQueue,
        at: LogIndex,
        change: impl FnOnce(&mut DelayedSummary),
    ) {
        let Some(topic) = self.topics.get_mut(&queue.topic) else { return };
        self.past.save(at, topic);
        let summary = match queue.machine {
            Some(id) => topic
                .subscriptions
                .with_id_mut(id)
                .and_then(|it| Some(&mut it.machine.as_mut()?.timers)),
            None => Some(&mut topic.delayed),
        };
        let Some(summary) = summary else { return };
        let before = summary.earliest;
        change(summary);
        summary.earliest.take_if(|_| summary.count == 0);
        if before != summary.earliest {
            before.inspect(|it| _ = self.delay_queues.remove(&(it.created_at(), queue)));
            self.delay_queues.extend(summary.earliest.map(|it| (it.created_at(), queue)));
        }
    }

    /// The queues that may have an event which is due at `time`, each with its earliest due time.
    pub(crate) fn due_queues(
        &self,
        time: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, DelayQueue)> {
        self.delay_queues.iter().copied().take_while(move |(due, _)| *due <= time)
    }
}

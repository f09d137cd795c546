//! Reading the record of deliveries.

use std::collections::BTreeMap;

use super::{CatalogReader, Consistency, EventReader, Rejection};
use crate::catalog::{Subscription, SubscriptionAction};
use crate::model::{AttemptRecord, Caller, Event, EventId, Name, Offset, SubscriptionId, TopicId};
use crate::storage::{EventStore, PageRequest};

/// What has become of one event at one subscription.
pub(crate) struct DeliveryOutcome {
    pub(crate) subscription: Name,
    pub(crate) state: &'static str,
    /// Oldest first.
    pub(crate) attempts: Vec<AttemptRecord>,
}

/// `None` if it is finished, and not among the dead letters. With `true`, it has yet to be judged by the filter.
fn open_state(it: &Subscription, event: &Event) -> Option<(&'static str, bool)> {
    let (progress, offset) = (&it.progress, event.offset());
    let is_asked_for = |(_, errand): &(_, SubscriptionAction)| match errand {
        SubscriptionAction::Replay(runs) => runs.iter().any(|run| run.contains(&offset)),
        other => *other == SubscriptionAction::ReplayDead && progress.dead.contains(offset),
    };
    let is_unread = offset >= progress.cursor && !progress.finished_ahead.contains(&offset);
    let is_replayed = it.errands.iter().any(is_asked_for)
        || progress.replay.iter().any(|run| run.contains(&offset));
    if progress.unfinished.contains_key(&offset) {
        Some(("pending", false))
    } else if is_unread || is_replayed || progress.blocked_key_of(event).is_some() {
        Some(("pending", true))
    } else {
        progress.dead.contains(offset).then_some(("dead", false))
    }
}

/// Reads what has become of events at their subscriptions.
pub(crate) struct DeliveryHistory {
    pub(super) reader: CatalogReader,
    pub(super) events: EventStore,
}

impl DeliveryHistory {
    async fn attempts(
        &self,
        topic: TopicId,
        event: &Event,
        only: Option<SubscriptionId>,
    ) -> Result<BTreeMap<SubscriptionId, Vec<AttemptRecord>>, Rejection> {
        let (mut all, moment) =
            (BTreeMap::<_, Vec<AttemptRecord>>::new(), EventId::new(event.time.0 * 1000, 0));
        let wanted = |id| only.is_none_or(|only| AttemptRecord::subscription_of(id) == only);
        for journal in topic.journals() {
            for offset in self.events.made_with(journal, moment, wanted).await? {
                let page = self.events.page(journal, PageRequest::only(offset)).await?;
                for record in
                    page.iter().flat_map(|it| &it.events).filter(|it| it.offset() == offset)
                {
                    let attempts: Vec<AttemptRecord> =
                        serde_json::from_slice(&record.body()).unwrap_or_default();
                    let own = attempts.into_iter().filter(|it| it.offset == event.offset());
                    all.entry(AttemptRecord::subscription_of(record.id())).or_default().extend(own);
                }
            }
        }
        Ok(all)
    }

    /// At each subscription that has had the event, or will.
    pub(crate) async fn deliveries(
        &self,
        by: Caller,
        topic: &str,
        which: &str,
    ) -> Result<Vec<DeliveryOutcome>, Rejection> {
        let events = EventReader { reader: self.reader.clone(), events: self.events.clone() };
        let event = events.event(topic, which).await?;
        // The states first, so that none is newer than its attempts.

        let id = self.reader.topic_id(topic, Consistency::Local).await?;
        let states = self.reader.look(|catalog| {
            let (who, topic) = (
                self.reader.who(by, catalog)?,
                catalog.topic(id).ok_or_else(|| Rejection::NoTopic(topic.into()))?,
            );
            let has_credentials = event.headers().any(|(name, _)| Event::is_credential(name));
            let standing = |it: &Subscription| {
                // A scoped token can restrict a subscription that was sent credentials before.
                let was_sent_them = has_credentials
                    && (it.gets_credentials(topic) || it.restricted && who.scope.is_some());
                let shows_response = it.shows_secrets_to(&who, topic)
                    && (!was_sent_them || who.gets_credentials(&topic.spec));
                // A filter that may not see them must not confirm a guess at them here either.
                let is_blind = it.spec.reads_credentials() && !it.gets_credentials(topic);
                (it.id, it.spec.clone(), it.start, open_state(it, &event), shows_response, is_blind)
            };
            Ok(Vec::from_iter(
                topic
                    .subscriptions
                    .values()
                    .filter(|it| it.is_visible_to(&who, topic))
                    .map(standing),
            ))
        });
        let states = states.await?;
        let mut all = self.attempts(id, &event, None).await?;
        let deliveries =
            states.into_iter().filter_map(|(id, spec, start, open, shows_response, is_blind)| {
                let event = if is_blind { event.without_credentials() } else { event.clone() };
                let mut attempts = all.remove(&id).unwrap_or_default();
                // A subscriber may repeat the request's headers or URL in its response.
                for attempt in
                    attempts.iter_mut().filter(|it| !shows_response && !it.response.is_empty())
                {
                    attempt.response = crate::model::Secret::MASK.into();
                }
                let state = match (open, attempts.last()) {
                    (Some((state, unjudged)), _) if !unjudged || spec.passes_filter(&event) => {
                        state
                    }
                    (_, Some(last)) if last.error.is_some() => "dead",
                    (_, Some(_)) => "delivered",
                    // Its record has expired.
                    (_, None) if event.offset() >= start && spec.passes_filter(&event) => {
                        "delivered"
                    }
                    (_, None) => return None,
                };
                Some(DeliveryOutcome { subscription: spec.name.clone(), state, attempts })
            });
        Ok(deliveries.collect())
    }

    /// What `view` makes of each with its attempts, and where the next page starts.
    pub(crate) async fn dead_letters<T>(
        &self,
        topic: &str,
        name: &str,
        from: Offset,
        limit: usize,
        view: impl Fn(&Event, &[AttemptRecord]) -> T,
    ) -> Result<(Vec<T>, Option<Offset>), Rejection> {
        let listed = self.reader.subscription(topic, name, Consistency::Strong, |topic, it| {
            (
                topic.id,
                it.id,
                Vec::from_iter(it.progress.dead.starting_at(from.max(topic.first)).take(limit + 1)),
            )
        });
        let ((topic, id, offsets), mut letters) = (listed.await?, Vec::new());
        for offset in offsets.iter().take(limit) {
            let page = self.events.page(topic, PageRequest::only(*offset)).await?;
            for event in page.iter().flat_map(|it| &it.events).filter(|it| it.offset() == *offset) {
                letters.push(view(
                    event,
                    &self.attempts(topic, event, Some(id)).await?.remove(&id).unwrap_or_default(),
                ));
            }
        }
        Ok((letters, offsets.get(limit).copied()))
    }
}

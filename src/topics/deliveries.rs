//! Reads the delivery history for the HTTP API: an event's state and attempts at each subscription,
//! and a subscription's dead letters (the events that it has stopped retrying). States come from
//! the subscriptions' progress in the catalog. Attempts come from the topic's *journals*, which are
//! hidden topics that hold them.

use std::collections::BTreeMap;

use super::{CatalogReader, Consistency, EventReader, Rejection};
use crate::catalog::{Subscription, SubscriptionAction};
use crate::model::{AttemptRecord, Caller, Event, EventId, Name, Offset, SubscriptionId, TopicId};
use crate::storage::{EventStore, PageRequest};

/// The delivery of one event by one subscription.
pub(crate) struct DeliveryOutcome {
    pub(crate) subscription: Name,
    /// `pending`, `delivered` or `dead`.
    pub(crate) state: &'static str,
    /// Oldest first.
    pub(crate) attempts: Vec<AttemptRecord>,
}

/// Returns `pending` or `dead` if the subscription's progress shows the event in that state, and
/// otherwise `None`. The flag is true if the subscription has yet to apply its filter to the event,
/// which is then pending only if it passes.
fn state_in_progress(subscription: &Subscription, event: &Event) -> Option<(&'static str, bool)> {
    let progress = &subscription.progress;
    let offset = event.offset();
    let requests_replay = |(_, action): &(_, SubscriptionAction)| match action {
        SubscriptionAction::Replay(runs) => runs.iter().any(|run| run.contains(&offset)),
        other => *other == SubscriptionAction::ReplayDead && progress.dead.contains(offset),
    };
    let is_unread = offset >= progress.cursor && !progress.finished_ahead.contains(&offset);
    let is_replayed = subscription.actions.iter().any(requests_replay)
        || progress.replay.iter().any(|run| run.contains(&offset));
    if progress.unfinished.contains_key(&offset) {
        Some(("pending", false))
    } else if is_unread || is_replayed || progress.blocked_key_of(event).is_some() {
        Some(("pending", true))
    } else {
        progress.dead.contains(offset).then_some(("dead", false))
    }
}

/// Reads the states and attempts of deliveries.
pub(crate) struct DeliveryHistory {
    pub(super) reader: CatalogReader,
    pub(super) events: EventStore,
}

impl DeliveryHistory {
    /// The stored attempts for `event`, by subscription. `only` restricts them to one subscription.
    async fn attempts(
        &self,
        topic: TopicId,
        event: &Event,
        only: Option<SubscriptionId>,
    ) -> Result<BTreeMap<SubscriptionId, Vec<AttemptRecord>>, Rejection> {
        let mut by_subscription = BTreeMap::<_, Vec<AttemptRecord>>::new();
        // A journal record's id consists of its events' time and the subscription's id.
        let time_id = EventId::new(event.time.0 * 1000, 0);
        let wanted = |id| only.is_none_or(|only| AttemptRecord::subscription_of(id) == only);
        for journal in topic.journals() {
            for offset in self.events.find_in_same_millisecond(journal, time_id, wanted).await? {
                let page = self.events.page(journal, PageRequest::only(offset)).await?;
                for record in
                    page.iter().flat_map(|it| &it.events).filter(|it| it.offset() == offset)
                {
                    let attempts: Vec<AttemptRecord> =
                        serde_json::from_slice(&record.body()).unwrap_or_default();
                    let of_event = attempts.into_iter().filter(|it| it.offset == event.offset());
                    by_subscription
                        .entry(AttemptRecord::subscription_of(record.id()))
                        .or_default()
                        .extend(of_event);
                }
            }
        }
        Ok(by_subscription)
    }

    /// The outcome at each subscription that `by` may see, and that has handled the event or will.
    /// `offset_or_id` selects the event.
    pub(crate) async fn deliveries(
        &self,
        by: Caller,
        topic: &str,
        offset_or_id: &str,
    ) -> Result<Vec<DeliveryOutcome>, Rejection> {
        let events = EventReader { reader: self.reader.clone(), events: self.events.clone() };
        let event = events.event(topic, offset_or_id).await?;
        // Read the states before the attempts, so that no state lacks the attempt that caused it.
        let id = self.reader.topic_id(topic, Consistency::Local).await?;
        let states = self.reader.lookup(|catalog| {
            let who = self.reader.principal(by, catalog)?;
            let topic = catalog.topic(id).ok_or_else(|| Rejection::NoTopic(topic.into()))?;
            let has_credentials = event.headers().any(|(name, _)| Event::is_credential(name));
            let describe = |it: &Subscription| {
                // Any subscription may have been sent the credentials at the time, because owners
                // and `share_credentials` can change.
                let shows_response = it.shows_secrets_to(&who, topic)
                    && (!has_credentials || who.gets_credentials(&topic.spec));
                // If the subscription's filter may not see credentials, evaluate it without them
                // here too. Otherwise the result could confirm a guess at them.
                let hides_credentials = it.spec.reads_credentials() && !it.gets_credentials(topic);
                (
                    it.id,
                    it.spec.clone(),
                    it.start,
                    state_in_progress(it, &event),
                    shows_response,
                    hides_credentials,
                )
            };
            Ok(Vec::from_iter(
                topic
                    .subscriptions
                    .values()
                    .filter(|it| it.is_visible_to(&who, topic))
                    .map(describe),
            ))
        });
        let states = states.await?;
        let mut by_subscription = self.attempts(id, &event, None).await?;
        let deliveries = states.into_iter().filter_map(
            |(id, spec, start, progress_state, shows_response, hides_credentials)| {
                let event =
                    if hides_credentials { event.without_credentials() } else { event.clone() };
                let mut attempts = by_subscription.remove(&id).unwrap_or_default();
                // A subscriber may repeat the request's headers or URL in its response.
                for attempt in
                    attempts.iter_mut().filter(|it| !shows_response && !it.response.is_empty())
                {
                    attempt.response = crate::model::Secret::MASK.into();
                }
                let state = match (progress_state, attempts.last()) {
                    (Some((state, needs_filter)), _)
                        if !needs_filter || spec.passes_filter(&event) =>
                    {
                        state
                    }
                    (_, Some(last)) if last.error.is_some() => "dead",
                    (_, Some(_)) => "delivered",
                    // The attempts have expired from the journal.
                    (_, None) if event.offset() >= start && spec.passes_filter(&event) => {
                        "delivered"
                    }
                    (_, None) => return None,
                };
                Some(DeliveryOutcome { subscription: spec.name.clone(), state, attempts })
            },
        );
        Ok(deliveries.collect())
    }

    /// Returns up to `limit` dead letters, starting at `from`, each mapped by `view` with its
    /// attempts. Also returns the offset at which the next page starts, if there is one.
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
        let (topic, id, offsets) = listed.await?;
        let mut letters = Vec::new();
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

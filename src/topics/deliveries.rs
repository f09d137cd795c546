//! Reads the delivery history for the HTTP API: an event's state and attempts at each subscription,
//! and a subscription's dead letters (the events that it has stopped retrying). States come from
//! the subscriptions' progress in the catalog and in the tables. Attempts come from the topic's *journals*, which are
//! hidden topics that hold them.

use std::collections::BTreeMap;

use super::{CatalogReader, Consistency, EventReader, Rejection};
use crate::catalog::{Catalog, Subscription, SubscriptionAction};
use crate::model::{AttemptRecord, Caller, Event, EventId, Name, Offset, SubscriptionId, TopicId};
use crate::storage::{EventStore, PageRequest, TableStore};

/// The delivery of one event by one subscription.
pub(crate) struct DeliveryOutcome {
    pub(crate) subscription: Name,
    /// `pending`, `delivered` or `dead`.
    pub(crate) state: &'static str,
    /// Oldest first.
    pub(crate) attempts: Vec<AttemptRecord>,
}

/// What one subscription's progress in memory says about one event.
struct KnownState {
    id: SubscriptionId,
    name: Name,
    /// The subscription has yet to send the event, for the first time or again.
    is_pending: bool,
    is_dead: bool,
    /// If the event is a dead letter, it is about to be replayed.
    replays_dead: bool,
    /// The version of the subscription's rows, if any of them may concern the event.
    rows_version: Option<u64>,
    /// The filter that was in force when the subscription read the event let it through.
    was_wanted: bool,
    shows_response: bool,
}

impl KnownState {
    /// `event` must lack its credentials if the subscription's filter may not see them.
    fn new(subscription: &Subscription, event: &Event, shows_response: bool) -> Self {
        let Subscription { progress, spec, actions, .. } = subscription;
        let offset = event.offset();
        let is_requested = actions.iter().any(|(_, action)| {
            matches!(action, SubscriptionAction::Replay(runs) if runs.iter().any(|run| run.contains(&offset)))
        });
        let is_replayed = is_requested || progress.replay.iter().any(|run| run.contains(&offset));
        let is_candidate = subscription
            .candidates
            .as_ref()
            .is_none_or(|it| it.count_within(offset..offset.plus(1)) > 0);
        let is_unread =
            offset >= progress.cursor && is_candidate && !progress.finished_ahead.contains(&offset);
        let will_be_read = is_unread || is_replayed || progress.blocked_key_of(event).is_some();
        let filter = subscription.former_filters.filter_at(offset, &spec.filter);
        let parked = &progress.parked;
        KnownState {
            id: subscription.id,
            name: spec.name.clone(),
            is_pending: progress.unfinished.contains_key(&offset)
                || will_be_read && spec.passes_filter(event),
            is_dead: progress.dead.contains(offset),
            replays_dead: (actions.iter().any(|(_, it)| *it == SubscriptionAction::ReplayDead)
                || parked
                    .dead_replay
                    .as_ref()
                    .is_some_and(|(offsets, _)| offsets.contains(&offset)))
                && spec.passes_filter(event),
            rows_version: parked.may_have_rows_before(offset.plus(1)).then_some(parked.version),
            was_wanted: offset >= subscription.start
                && filter.is_some_and(|filter| filter.as_ref().is_none_or(|it| it.matches(event))),
            shows_response,
        }
    }
}

/// Whether retention may have removed attempts of `event` from the topic's journals.
fn may_have_lost_attempts(catalog: &Catalog, topic: TopicId, event: &Event) -> bool {
    let mut journals = topic.journals().into_iter().filter_map(|it| catalog.topic(it));
    journals.any(|it| it.first > Offset(0) && (it.first == it.next || it.oldest >= event.time))
}

/// Reads the states and attempts of deliveries.
pub(crate) struct DeliveryHistory {
    pub(super) reader: CatalogReader,
    pub(super) events: EventStore,
    pub(super) tables: TableStore,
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
        let id = self.reader.topic_id(topic, Consistency::Local).await?;
        let known_states = |only: Option<SubscriptionId>, catalog: &Catalog| {
            let who = self.reader.principal(by, catalog)?;
            let topic = catalog.topic(id).ok_or_else(|| Rejection::NoTopic(topic.into()))?;
            let has_credentials = event.headers().any(|(name, _)| Event::is_credential(name));
            let without_credentials =
                if has_credentials { event.without_credentials() } else { event.clone() };
            let describe = |it: &Subscription| {
                // Any subscription may have been sent the credentials at the time, because owners
                // and `share_credentials` can change.
                let shows_response = it.shows_secrets_to(&who, topic)
                    && (!has_credentials || who.gets_credentials(&topic.spec));
                // If the subscription's filter may not see credentials, evaluate it without them
                // here too. Otherwise the result could confirm a guess at them.
                KnownState::new(
                    it,
                    if it.gets_credentials(topic) { &event } else { &without_credentials },
                    shows_response,
                )
            };
            let chosen = match only {
                Some(id) => Vec::from_iter(topic.subscriptions.with_id(id)),
                None => topic.subscriptions.by_name("").collect(),
            };
            Ok(Vec::from_iter(
                chosen.into_iter().filter(|it| it.is_visible_to(&who, topic)).map(describe),
            ))
        };
        // Read the states before the attempts, so that no state lacks the attempt that caused it.
        let mut states = self.reader.lookup(|catalog| known_states(None, catalog)).await?;
        for state in states
            .iter_mut()
            .filter(|it| it.rows_version.is_some() && !it.is_pending && !it.is_dead)
        {
            let offsets = event.offset()..event.offset().plus(1);
            let read = self.tables.read(state.id, move |rows| {
                Ok((
                    !rows.by_offset(offsets.clone(), 1)?.is_empty(),
                    !rows.dead_letters(offsets.clone(), 1)?.is_empty(),
                ))
            });
            let (is_parked, is_dead) = read.await?;
            // The event may have left the tables since its state in memory was read.
            let later = known_states(Some(state.id), &self.reader.catalog())?.pop();
            let later = later.filter(|it| it.rows_version != state.rows_version);
            state.is_pending = is_parked || later.as_ref().is_some_and(|it| it.is_pending);
            state.is_dead = is_dead || later.is_some_and(|it| it.is_dead);
        }
        let mut by_subscription = self.attempts(id, &event, None).await?;
        let may_lack_attempts = may_have_lost_attempts(&self.reader.catalog(), id, &event);
        let deliveries = states.into_iter().filter_map(|known| {
            let mut attempts = by_subscription.remove(&known.id).unwrap_or_default();
            // A subscriber may repeat the request's headers or URL in its response.
            for attempt in
                attempts.iter_mut().filter(|it| !known.shows_response && !it.response.is_empty())
            {
                attempt.response = crate::model::Secret::MASK.into();
            }
            let state = match attempts.last() {
                _ if known.is_pending || known.is_dead && known.replays_dead => "pending",
                _ if known.is_dead => "dead",
                Some(last) if last.error.is_some() => "dead",
                Some(_) => "delivered",
                None if may_lack_attempts && known.was_wanted => "delivered",
                None => return None,
            };
            Some(DeliveryOutcome { subscription: known.name, state, attempts })
        });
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
            let from = from.max(topic.first);
            (
                topic.id,
                it.id,
                from,
                Vec::from_iter(it.progress.dead.starting_at(from).take(limit + 1)),
            )
        });
        // Dead letters move from memory to the tables, so this order of reading misses none.
        let (topic, id, from, mut offsets) = listed.await?;
        offsets.extend(
            self.tables
                .read(id, move |rows| rows.dead_letters(from..Offset(u64::MAX), limit + 1))
                .await?,
        );
        offsets.sort_unstable();
        offsets.dedup();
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

//! Reads the delivery history for the HTTP API: an event's state and attempts at each subscription. States come
//! from the subscriptions' progress in the catalog and in the tables. Attempts come from the topic's *journals*,
//! which are hidden topics that hold them.

use std::collections::BTreeMap;

use super::waiting::{WaitingFor, first_with_key, own_wait};
use super::{CatalogReader, Consistency, EventReader, Rejection};
use crate::catalog::{Catalog, ParkedEvent, Subscription, SubscriptionAction, UnfinishedEvent};
use crate::model::{
    Answer, AttemptRecord, Caller, Event, EventId, Name, Offset, SubscriptionId, Timestamp, TopicId,
};
use crate::storage::{EventStore, PageRequest, TableStore};

/// The delivery of one event by one subscription.
pub(crate) struct DeliveryOutcome {
    pub(crate) subscription: Name,
    /// `pending`, `delivered`, `dead`, `filtered`, `rejected`, `cancelled` or `expired`.
    pub(crate) state: &'static str,
    /// `None` unless it is pending.
    pub(crate) waiting_for: Option<WaitingFor>,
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
    /// Whether the filter that was in force when the subscription read the event let it through. `None` if the
    /// event is from before the subscription, or that is no longer known.
    was_wanted: Option<bool>,
    is_cancelled: bool,
    /// What holds up the whole subscription.
    common_wait: Option<WaitingFor>,
    /// The event's state, or for an unread event only its order key.
    event: UnfinishedEvent,
    /// The oldest pending event with that key.
    first_of_key: Option<Offset>,
    /// How far times in its rows are ahead of the wall clock, and whether any row has an order key.
    time_shift: std::time::Duration,
    has_keyed_rows: bool,
    /// The time from which the caller may read its subscriber's responses, if at all.
    shows_responses_from: Option<Timestamp>,
}

impl KnownState {
    /// `event` must lack its credentials if the subscription's filter may not see them.
    fn new(
        subscription: &Subscription,
        event: &Event,
        shows_responses_from: Option<Timestamp>,
    ) -> Self {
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
        let is_cancelled = progress.cancelled.contains(offset);
        let is_unread = offset >= progress.cursor
            && is_candidate
            && !is_cancelled
            && !progress.finished_ahead.contains(&offset);
        let will_be_read =
            is_unread || is_replayed || !is_cancelled && progress.blocked_key_of(event).is_some();
        let is_pending = progress.unfinished.contains_key(&offset)
            || will_be_read && !event.is_erased() && spec.passes_filter(event);
        let unread = || UnfinishedEvent {
            key: is_pending.then(|| spec.order.key_of(event)).flatten(),
            ..UnfinishedEvent::default()
        };
        let state = progress.unfinished.get(&offset).copied().unwrap_or_else(unread);
        let parked = &progress.parked;
        KnownState {
            id: subscription.id,
            name: spec.name.clone(),
            is_pending,
            is_dead: progress.dead.contains(offset),
            replays_dead: (actions.iter().any(|(_, it)| *it == SubscriptionAction::ReplayDead)
                || parked
                    .dead_replay
                    .as_ref()
                    .is_some_and(|(offsets, _)| offsets.contains(&offset)))
                && spec.passes_filter(event),
            rows_version: parked.may_have_rows_before(offset.plus(1)).then_some(parked.version),
            was_wanted: match event.is_erased() {
                _ if offset < subscription.start => None,
                // What an erased event was like is no longer known, so only its cancellation shows that it was wanted.
                true => (is_cancelled || spec.filter.is_none()).then_some(true),
                false => subscription.filter_passes(event),
            },
            is_cancelled,
            common_wait: match subscription.halt_reason() {
                Some(_) => Some(WaitingFor::Pause),
                None => progress.standing.down.then_some(WaitingFor::Subscriber),
            },
            event: state,
            first_of_key: state.key.and_then(|key| first_with_key(progress, key)),
            time_shift: std::time::Duration::from_millis(parked.time_shift_ms),
            has_keyed_rows: parked.keyed > 0,
            shows_responses_from,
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
    pub(super) async fn attempts(
        &self,
        topic: TopicId,
        event: &Event,
        only: Option<SubscriptionId>,
    ) -> Result<BTreeMap<SubscriptionId, Vec<AttemptRecord>>, Rejection> {
        let mut by_subscription = BTreeMap::<_, Vec<AttemptRecord>>::new();
        // A journal record's id consists of its events' time and the subscription's id.
        let time_id = EventId::new(event.time.0 * 1000, 0);
        let wanted = |id| {
            !Answer::has_id(id)
                && only.is_none_or(|only| AttemptRecord::subscription_of(id) == only)
        };
        for journal in topic.journals() {
            for offset in self.events.find_in_same_millisecond(journal, time_id, wanted).await? {
                let page = self.events.page(journal, PageRequest::only(offset)).await?;
                for record in
                    page.iter().flat_map(|it| &it.events).filter(|it| it.offset() == offset)
                {
                    let attempts: Vec<AttemptRecord> =
                        serde_json::from_slice(&record.body()).unwrap_or_default();
                    let of_event = attempts.into_iter().filter(|it| it.offset == event.offset());
                    // A compaction removes the responses to an erased event only later.
                    let of_event = of_event.map(|it| {
                        if event.is_erased() {
                            AttemptRecord { response: String::new(), ..it }
                        } else {
                            it
                        }
                    });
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
        let event = match events.event_seen_by(by, topic, offset_or_id).await {
            Err(missing @ Rejection::NoEvent(_)) => {
                return self.expired_deliveries(by, topic, offset_or_id)?.ok_or(missing);
            }
            event => event?,
        };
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
                    shows_response.then_some(if who.is_admin() {
                        Timestamp::default()
                    } else {
                        it.handed_over_at
                    }),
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
        self.outcomes(id, &event, known_states).await
    }

    /// The state of the event at the subscription that the topic's `respond` names, if it has one there.
    pub(super) async fn state_at_responder(
        &self,
        topic: TopicId,
        event: &Event,
    ) -> Result<Option<&'static str>, Rejection> {
        let known_states = |_, catalog: &Catalog| {
            let responder = catalog.topic(topic).and_then(|it| it.responder());
            Ok(Vec::from_iter(responder.map(|it| KnownState::new(it, event, None))))
        };
        Ok(self.outcomes(topic, event, known_states).await?.pop().map(|it| it.state))
    }

    /// Completes what `known_states` finds in the catalog, for one subscription or for all, with the tables and the
    /// attempts.
    async fn outcomes(
        &self,
        id: TopicId,
        event: &Event,
        known_states: impl Fn(Option<SubscriptionId>, &Catalog) -> Result<Vec<KnownState>, Rejection>,
    ) -> Result<Vec<DeliveryOutcome>, Rejection> {
        // Read the states before the attempts, so that no state lacks the attempt that caused it.
        let mut states = self.reader.lookup(|catalog| known_states(None, catalog)).await?;
        for state in states
            .iter_mut()
            .filter(|it| it.rows_version.is_some() && !it.is_pending && !it.is_dead)
        {
            let offsets = event.offset()..event.offset().plus(1);
            let read = self.tables.read(state.id, move |rows| {
                Ok((
                    rows.by_offset(offsets.clone(), 1)?.pop(),
                    !rows.dead_letters(offsets.clone(), 1)?.is_empty(),
                ))
            });
            let (parked, is_dead) = read.await?;
            if let Some(ParkedEvent { event, .. }) = parked {
                state.event = UnfinishedEvent {
                    due: event.due.map(|it| it.minus(state.time_shift)),
                    ..event
                };
                let catalog = self.reader.catalog();
                let progress = catalog.subscription(id, state.id).map(|(_, it)| &it.progress);
                state.first_of_key =
                    progress.zip(event.key).and_then(|(it, key)| first_with_key(it, key));
            }
            // The event may have left the tables since its state in memory was read.
            let later = known_states(Some(state.id), &self.reader.catalog())?.pop();
            let later = later.filter(|it| it.rows_version != state.rows_version);
            state.is_pending = parked.is_some() || later.as_ref().is_some_and(|it| it.is_pending);
            state.is_dead = is_dead || later.is_some_and(|it| it.is_dead);
        }
        for state in states
            .iter_mut()
            .filter(|it| it.is_pending && it.has_keyed_rows && it.first_of_key.is_none())
        {
            let Some(key) = state.event.key else { continue };
            let first =
                self.tables.read(state.id, move |rows| rows.with_key(key, Offset(0), 1)).await?;
            state.first_of_key = first.first().map(|it| it.offset);
        }
        let now = self.reader.now();
        let mut by_subscription = self.attempts(id, event, None).await?;
        let may_lack_attempts = may_have_lost_attempts(&self.reader.catalog(), id, event);
        let has_tables = self.reader.catalog().has_tables();
        let deliveries = states.into_iter().filter_map(|known| {
            let mut attempts = by_subscription.remove(&known.id).unwrap_or_default();
            // A subscriber may repeat the request's headers or URL in its response.
            for attempt in attempts.iter_mut().filter(|it| {
                known.shows_responses_from.is_none_or(|from| it.at < from)
                    && !it.response.is_empty()
            }) {
                attempt.response = crate::model::Secret::MASK.into();
            }
            let state = match attempts.last() {
                _ if known.is_pending || known.is_dead && known.replays_dead => "pending",
                _ if known.is_dead => "dead",
                Some(last) if last.is_rejection => "rejected",
                Some(last) if last.error.is_none() => "delivered",
                // Only a cancellation ends a failed delivery in another way, once dead letters have no limit.
                Some(_) if has_tables => "cancelled",
                Some(_) => "dead",
                None if !known.was_wanted? => "filtered",
                None if known.is_cancelled || event.is_erased() => "cancelled",
                None if may_lack_attempts => "delivered",
                None => return None,
            };
            let wait = || {
                known.common_wait.unwrap_or_else(|| {
                    own_wait(event.offset(), &known.event, known.first_of_key, now)
                })
            };
            Some(DeliveryOutcome {
                subscription: known.name,
                state,
                waiting_for: (state == "pending").then(wait),
                attempts,
            })
        });
        Ok(deliveries.collect())
    }

    /// The subscriptions that `by` may see, and that lost the event at `offset` to retention. `None` if there are none.
    fn expired_deliveries(
        &self,
        by: Caller,
        topic: &str,
        offset: &str,
    ) -> Result<Option<Vec<DeliveryOutcome>>, Rejection> {
        let Ok(offset) = offset.parse().map(Offset) else { return Ok(None) };
        let catalog = self.reader.catalog();
        let (who, topic) =
            (self.reader.principal(by, &catalog)?, self.reader.find_topic(&catalog, topic)?);
        let lost = topic
            .subscriptions
            .by_name("")
            .filter(|it| it.progress.expired.contains(offset) && it.is_visible_to(&who, topic));
        let outcome = |it: &Subscription| DeliveryOutcome {
            subscription: it.spec.name.clone(),
            state: "expired",
            waiting_for: None,
            attempts: Vec::new(),
        };
        Ok(Some(Vec::from_iter(lost.map(outcome))).filter(|it| !it.is_empty()))
    }
}

//! Reads one subscription's events and sends them, within the node's budget for deliveries.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_actors::Scope;
use nightdesk_states::Clock;

use super::pool::ConnectionPool;
use super::tracker::OutgoingEvent;
use super::{
    AttemptDetails, AttemptResult, DeliveryResources, Subscriber, SubscriptionSnapshot, request,
};
use crate::budget::{DeliveryBudget, Permit, SubscriptionUsage};
use crate::consensus::ClusterStatus;
use crate::model::{
    AttemptRecord, Event, Name, Offset, SubscriptionId, SubscriptionSpec, Timestamp, TopicId,
    limits,
};
use crate::signatures::WebhookKey;
use crate::storage::{CatalogView, EventStore, PageRequest};

const PREEMPTED: &str = "no answer before other subscriptions needed the node's delivery_connections or delivery_memory";

pub(super) struct EventSender {
    catalog: CatalogView,
    events: EventStore,
    cluster: ClusterStatus,
    clock: Arc<dyn Clock>,
    topic: TopicId,
    topic_name: Name,
    id: SubscriptionId,
    spec: Arc<SubscriptionSpec>,
    keys: Vec<(WebhookKey, Timestamp)>,
    client: ConnectionPool,
    budget: Arc<DeliveryBudget>,
    share: Arc<SubscriptionUsage>,
}

/// Seconds, or a date.
fn wait_of(retry_after: &http::HeaderValue, now: SystemTime) -> Option<Duration> {
    let text = retry_after.to_str().ok()?;
    let wait = text
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(now).ok());
    wait.map(|wait| wait.min(limits::MAX_RETRY_AFTER))
}

impl EventSender {
    pub(super) fn new(
        scope: &Scope<Subscriber>,
        brief: &SubscriptionSnapshot,
        means: DeliveryResources,
    ) -> Self {
        let DeliveryResources { catalog, events, cluster, connectors, budget, .. } = means;
        let keys = brief
            .secrets
            .iter()
            .filter_map(|(secret, until)| Some((WebhookKey::parse(secret)?, *until)));
        EventSender {
            catalog,
            events,
            cluster,
            clock: scope.clock(),
            topic: brief.topic,
            topic_name: brief.topic_name.clone(),
            id: brief.id,
            spec: brief.spec.clone(),
            keys: keys.collect(),
            client: ConnectionPool::new(
                scope,
                brief.spec.clone(),
                brief.guarded,
                connectors,
                budget.clone(),
            ),
            budget,
            share: Arc::default(),
        }
    }

    /// `None` if they cannot be read now.
    async fn read(&self, wanted: PageRequest) -> Option<Vec<Event>> {
        let page = self.events.page(self.topic, wanted).await;
        let report = |error: &_| tracing::error!(topic = %self.topic_name, "events cannot be delivered: {error}");
        Some(page.inspect_err(report).ok()??.events)
    }

    /// A large event is read once for all who have a permit for it.
    async fn read_one(&self, offset: Offset, permit: &Permit) -> Result<Event, AttemptResult> {
        let read = async || {
            let event =
                self.read(PageRequest::only(offset)).await.ok_or(AttemptResult::Unreadable)?.pop();
            event.filter(|it| it.offset() == offset).ok_or(AttemptResult::Expired)
        };
        match permit.shared_event() {
            Some(shared) => shared.get_or_try_init(read).await.cloned(),
            None => read().await,
        }
    }

    /// A page of small events, or one large event with the permit for its memory.
    pub(super) async fn scan(&self, wanted: PageRequest) -> Option<(Vec<Event>, Option<Permit>)> {
        let (mut events, permit) = self.read_page(wanted).await?;
        // Its right to them may have ended since the filter or order was set.
        if self.spec.reads_credentials() && !self.gets_credentials() {
            events = events.iter().map(Event::without_credentials).collect();
        }
        Some((events, permit))
    }

    fn gets_credentials(&self) -> bool {
        let catalog = self.catalog.read();
        let own = catalog
            .topic(self.topic)
            .and_then(|topic| Some((topic, topic.subscription_by_id(self.id)?)));
        own.is_some_and(|(topic, it)| it.gets_credentials(topic))
    }

    async fn read_page(&self, wanted: PageRequest) -> Option<(Vec<Event>, Option<Permit>)> {
        let size = self.events.size_of(self.topic, wanted.from).await;
        if let Some(size) = size.filter(|size| *size > limits::SCAN_BYTES) {
            let permit = self.budget.acquire(&self.share, (self.topic, wanted.from), size).await;
            return match self.read_one(wanted.from, &permit).await {
                Ok(event) => Some((vec![event], Some(permit))),
                // The page then starts later, which tells the states of it.
                Err(AttemptResult::Expired) => Some((self.read(wanted).await?, Some(permit))),
                Err(_) => None,
            };
        }
        match self.read(wanted).await {
            // The events before a damaged one still go.
            None => self.read(PageRequest::only(wanted.from)).await,
            page => page,
        }
        .map(|events| (events, None))
    }

    /// The error is for a try that made no request.
    pub(super) async fn send(
        &self,
        parcel: OutgoingEvent,
    ) -> Result<(AttemptResult, AttemptDetails), AttemptResult> {
        let OutgoingEvent { offset, attempt, size, mut event } = parcel;
        let (key, mut has_waited) = ((self.topic, offset), false);
        let permit = match self.budget.try_acquire(&self.share, key, size) {
            Some(permit) => permit,
            None => {
                (event, has_waited) = (None, true);
                Box::pin(self.budget.acquire(&self.share, key, size)).await
            }
        };
        let event = match event.filter(|_| size <= limits::SCAN_BYTES) {
            Some(event) => event,
            None => Box::pin(self.read_one(offset, &permit)).await?,
        };
        if self.cluster.has_lapsed() {
            return Err(AttemptResult::Withheld);
        }
        // The provider's secrets and the owner's rights may have changed since the actor started.
        let (topic, gets_credentials) = {
            let catalog = self.catalog.read();
            let topic = catalog.topic(self.topic).ok_or(AttemptResult::Expired)?;
            let own = topic.subscriptions.get(&self.spec.name).filter(|it| it.id == self.id);
            let own = own
                .filter(|it| !has_waited || it.halt_reason().is_none())
                .ok_or(AttemptResult::Withheld)?;
            (topic.spec.clone(), own.gets_credentials(topic))
        };
        let credentials_withheld =
            !gets_credentials && event.headers().any(|(name, _)| Event::is_credential(name));
        let (at, began) = (self.clock.wall().into(), self.clock.now());
        let heard = match request::build(
            &topic,
            &self.spec,
            &self.keys,
            &event,
            gets_credentials,
            attempt,
            at,
        ) {
            Ok(request) => tokio::select! {
                biased;
                heard = self.client.send(request) => heard,
                () = permit.preempted() => Err(AttemptResult::Broken(PREEMPTED.into())),
            },
            Err(error) => {
                Err(AttemptResult::Broken(format!("no request can be made of it: {error}")))
            }
        };
        let patience = limits::PREEMPT_AFTER.0.min(self.spec.timeout.length());
        self.share
            .record_result(heard.is_ok(), heard.is_err() && self.clock.now() - began >= patience);
        let duration_ms = (self.clock.now() - began).as_millis() as u64;
        let mut record = AttemptRecord {
            event_time: event.time,
            offset,
            at,
            duration_ms,
            ..AttemptRecord::default()
        };
        let retry_after =
            heard.as_ref().ok().and_then(|it| wait_of(it.retry_after.as_ref()?, self.clock.wall()));
        let attempt = heard.map_or_else(
            |failure| failure,
            |heard| {
                (record.status, record.response) =
                    (Some(heard.status), String::from_utf8_lossy(&heard.start).into());
                AttemptResult::Answered(heard.status)
            },
        );
        record.error = match &attempt {
            AttemptResult::Answered(status) => {
                (!self.spec.is_success(*status)).then(|| format!("the answer was {status}"))
            }
            AttemptResult::NoConnection(why) | AttemptResult::Broken(why) => Some(why.clone()),
            _ => None,
        };
        Ok((attempt, AttemptDetails { retry_after, record: Some(record), credentials_withheld }))
    }
}

#[cfg(test)]
#[test]
fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
    let waits = ["7", "Thu, 01 Jan 1970 00:01:00 GMT", "99999999", "soon"]
        .map(|text| wait_of(&text.parse().unwrap(), SystemTime::UNIX_EPOCH).map(|it| it.as_secs()));
    assert_eq!(waits, [Some(7), Some(60), Some(86_400), None]);
}

//! Reads one subscription's events from storage, and makes single attempts to deliver them. Each
//! attempt holds a permit from the node's budget of connections and memory for deliveries. An event
//! is *large* if it is over `limits::SCAN_BYTES`; all subscriptions share one copy of such an
//! event. `HttpDeliveryClient` runs these methods as tasks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_actors::Scope;
use nightdesk_states::Clock;

use super::response::{self, SubscriberResponse, WholeResponse};
use super::tracker::{FoundRows, OutgoingEvent, PendingAnswer, Scan};
use super::{AttemptDetails, AttemptResult, DeliveryResources, Subscriber, SubscriptionSnapshot};
use crate::budget::{BufferBudget, DeliveryBudget, Permit, SubscriptionUsage};
use crate::catalog::{ParkedRows, ParkedSummary};
use crate::consensus::ClusterStatus;
use crate::delivery::machines::Handlers;
use crate::delivery::outbound::{ConnectionPool, SendError, request};
use crate::model::{
    AttemptRecord, Event, Name, Offset, SubscriptionId, SubscriptionSpec, Timestamp, TopicId,
    Verdict, limits,
};
use crate::model::{Entropy, TopicSpec};
use crate::signatures::WebhookKey;
use crate::storage::{CatalogView, EventStore, PageRequest, TableStore};

/// The error of an attempt that was cancelled to free the budget for another subscription.
const PREEMPTED: &str = "no answer before other subscriptions needed the node's delivery_connections or delivery_memory";

pub(super) struct EventSender {
    pub(super) catalog: CatalogView,
    events: EventStore,
    pub(super) tables: TableStore,
    cluster: ClusterStatus,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) topic: TopicId,
    pub(super) topic_name: Name,
    pub(super) id: SubscriptionId,
    pub(super) spec: Arc<SubscriptionSpec>,
    /// The signing keys, each with the time at which it stops signing.
    keys: Vec<(WebhookKey, Timestamp)>,
    pool: ConnectionPool,
    budget: Arc<DeliveryBudget>,
    /// This subscription's use of `budget`.
    usage: Arc<SubscriptionUsage>,
    pub(super) answer_memory: Arc<BufferBudget>,
    pub(super) meters: Arc<super::DeliveryMeters>,
    pub(super) handlers: Handlers,
    pub(super) entropy: Entropy,
}

/// An attempt that may go ahead, with what the catalog said when it began.
pub(super) struct Attempt<'a> {
    pub(super) topic: &'a TopicSpec,
    permit: &'a Permit,
    number: u32,
    pub(super) gets_credentials: bool,
}

/// Parses a `Retry-After` header, which holds seconds or a date. The wait is capped.
fn parse_retry_after(retry_after: &http::HeaderValue, now: SystemTime) -> Option<Duration> {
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
        snapshot: &SubscriptionSnapshot,
        resources: DeliveryResources,
    ) -> Self {
        let DeliveryResources {
            catalog,
            events,
            tables,
            cluster,
            connectors,
            budget,
            meters,
            answer_memory,
            handlers,
            entropy,
            ..
        } = resources;
        let tasks = scope.clone();
        EventSender {
            catalog,
            events,
            tables,
            cluster,
            clock: scope.clock(),
            topic: snapshot.topic,
            topic_name: snapshot.topic_name.clone(),
            id: snapshot.id,
            spec: snapshot.spec.clone(),
            keys: request::signing_keys(&snapshot.secrets),
            answer_memory,
            pool: ConnectionPool::new(
                Arc::new(move |name, task| tasks.spawn(name, task)),
                snapshot.spec.clone(),
                snapshot.guarded,
                &connectors,
                budget.clone(),
            ),
            budget,
            usage: Arc::default(),
            meters,
            handlers,
            entropy,
        }
    }

    /// Returns `None` if the events cannot be read now.
    async fn read(&self, page_request: PageRequest) -> Option<Vec<Event>> {
        let page = self.events.page(self.topic, page_request).await;
        let log_error = |error: &_| tracing::error!(topic = %self.topic_name, "events cannot be delivered: {error}");
        Some(page.inspect_err(log_error).ok()??.events)
    }

    /// Reads one event. A large event is read only once for all deliveries that hold a permit for
    /// it.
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

    /// Reads a page of small events, or one large event with the permit for its memory. Returns
    /// `None` if the read fails.
    pub(super) async fn scan(
        &self,
        page_request: PageRequest,
    ) -> Option<(Vec<Event>, Option<Permit>)> {
        let (mut events, permit) = self.read_page(page_request).await?;
        // The filter or order reads a sender's credential, but the subscription may have lost the
        // right to see credentials since it was configured.
        if self.spec.reads_credentials() && !self.gets_credentials() {
            events = events.iter().map(Event::without_credentials).collect();
        }
        Some((events, permit))
    }

    /// Whether the subscription may currently see senders' `Authorization` and `Cookie` headers.
    fn gets_credentials(&self) -> bool {
        let catalog = self.catalog.read();
        catalog
            .subscription(self.topic, self.id)
            .is_some_and(|(topic, it)| it.gets_credentials(topic))
    }

    fn committed_summary(&self) -> ParkedSummary {
        let catalog = self.catalog.read();
        catalog
            .subscription(self.topic, self.id)
            .map(|(_, it)| it.progress.parked.clone())
            .unwrap_or_default()
    }

    /// Reads the rows that concern a scan's events. A healthy subscription has none to read.
    pub(super) async fn rows_for(&self, scan: Scan, events: &[Event]) -> Result<FoundRows, String> {
        let summary = self.committed_summary();
        if summary.keyed > 0 || summary.version > 0 && scan.is_replay() {
            return self.read_rows(scan.rows_for(events, &self.spec.order)).await;
        }
        Ok(FoundRows::default().at_version(summary.version))
    }

    /// The error is for the subscription's owner, so it names no file.
    pub(super) async fn read_rows(
        &self,
        job: impl Fn(&mut ParkedRows) -> std::io::Result<FoundRows> + Send + Sync + 'static,
    ) -> Result<FoundRows, String> {
        let found = self.tables.read(self.id, job).await.map_err(|error| {
            tracing::error!(topic = %self.topic_name, subscription = %self.spec.name, "retries cannot be delivered: {error}");
            "the leader cannot read this subscription's retries and dead letters; see its log"
        });
        Ok(found?.at_version(self.committed_summary().version))
    }

    async fn read_page(&self, page_request: PageRequest) -> Option<(Vec<Event>, Option<Permit>)> {
        let size = self.events.record_size(self.topic, page_request.from).await;
        if let Some(size) = size.filter(|size| *size > limits::SCAN_BYTES) {
            let permit =
                self.budget.acquire(&self.usage, (self.topic, page_request.from), size).await;
            return match self.read_one(page_request.from, &permit).await {
                Ok(event) => Some((vec![event], Some(permit))),
                // Return a page that starts later, which tells the states about the expiry.
                Err(AttemptResult::Expired) => Some((self.read(page_request).await?, Some(permit))),
                Err(_) => None,
            };
        }
        match self.read(page_request).await {
            // The page may include a damaged event. Read the first event alone, so that the events
            // before the damage are still delivered.
            None => self.read(PageRequest::only(page_request.from)).await,
            page => page,
        }
        .map(|events| (events, None))
    }

    /// Makes one attempt to deliver the event. Returns `Err` if the event was not tried, so that
    /// there is nothing to add to its delivery history.
    pub(super) async fn send(
        &self,
        outgoing: OutgoingEvent,
    ) -> Result<(AttemptResult, AttemptDetails), AttemptResult> {
        let OutgoingEvent { offset, attempt, size, mut event } = outgoing;
        let key = (self.topic, offset);
        let mut has_waited = false;
        let permit = match self.budget.try_acquire(&self.usage, key, size) {
            Some(permit) => permit,
            None => {
                // Drop the cached event, since no budget would count it during the wait.
                (event, has_waited) = (None, true);
                Box::pin(self.budget.acquire(&self.usage, key, size)).await
            }
        };
        let event = match event.filter(|_| size <= limits::SCAN_BYTES) {
            Some(event) => event,
            None => Box::pin(self.read_one(offset, &permit)).await?,
        };
        // If this leader's lease has ended, a new leader may already be delivering.
        if self.cluster.lacks_leader_lease() {
            return Err(AttemptResult::Withheld);
        }
        // The provider's secrets and the owner's rights may have changed since the actor started.
        let (topic, gets_credentials) = {
            let catalog = self.catalog.read();
            let topic = catalog.topic(self.topic).ok_or(AttemptResult::Expired)?;
            if event.is_erased() || topic.erased.contains_key(&offset) {
                return Err(AttemptResult::Cancelled);
            }
            let subscription = topic.subscriptions.with_id(self.id);
            let subscription = subscription
                .filter(|it| !has_waited || it.halt_reason().is_none())
                .ok_or(AttemptResult::Withheld)?;
            if subscription.is_withheld_from_owner(topic, &event) {
                return Err(AttemptResult::Cancelled);
            }
            (topic.spec.clone(), subscription.gets_credentials(topic))
        };
        let credentials_withheld =
            !gets_credentials && event.headers().any(|(name, _)| Event::is_credential(name));
        let began = self.clock.now();
        let attempt = Attempt { topic: &topic, permit: &permit, number: attempt, gets_credentials };
        let (result, details) = match self.spec.is_machine() {
            true => Box::pin(self.step(&attempt, &event)).await?,
            false => self.deliver(&attempt, &event).await,
        };
        if let Some(record) = &details.record {
            let took = self.clock.now() - began;
            self.meters.record(
                record.status,
                took,
                record.error.is_none().then(|| record.at.since(event.time) + took),
            );
        }
        Ok((result, AttemptDetails { credentials_withheld, ..details }))
    }

    async fn deliver(
        &self,
        attempt: &Attempt<'_>,
        event: &Event,
    ) -> (AttemptResult, AttemptDetails) {
        let responds = attempt.topic.responds_with(&self.spec.name);
        let (result, mut details, whole) = self.post(attempt, event, responds).await;
        let status = details.record.as_ref().and_then(|it| it.status);
        details.answer = responds.then(|| Box::new(PendingAnswer::new(event, status, whole)));
        self.erase_if_needed(event, &mut details);
        (result, details)
    }

    /// A response may quote the event, which may have been erased during the attempt.
    pub(super) fn erase_if_needed(&self, event: &Event, details: &mut AttemptDetails) {
        let may_quote =
            details.answer.is_some() || details.record.iter().any(|it| !it.response.is_empty());
        if may_quote
            && self
                .catalog
                .read()
                .topic(self.topic)
                .is_some_and(|it| it.erased.contains_key(&event.offset()))
        {
            details.record.iter_mut().for_each(|it| it.response.clear());
            details.answer.iter_mut().for_each(|it| it.erase());
        }
    }

    /// Sends `event` to the subscription's URL. With `keeps_response`, it also returns the whole response.
    pub(super) async fn post(
        &self,
        attempt: &Attempt<'_>,
        event: &Event,
        keeps_response: bool,
    ) -> (AttemptResult, AttemptDetails, Option<WholeResponse>) {
        let (at, began): (Timestamp, _) = (self.clock.wall().into(), self.clock.now());
        let build = || {
            request::build(
                attempt.topic,
                &self.spec,
                &self.keys,
                event,
                attempt.gets_credentials,
                attempt.number,
                at,
            )
        };
        let call = async {
            let exchange = self.pool.send(build).await?;
            Ok(response::read(exchange, keeps_response.then_some(&self.answer_memory)).await)
        };
        let mut response: Result<SubscriberResponse, SendError> = tokio::select! {
            biased;
            response = call => response,
            () = attempt.permit.preempted() => Err(SendError::NoResponse(PREEMPTED.into())),
        };
        // From here on, a preemption costs the connection, and not the status.
        if let Some(exchange) = response.as_mut().ok().and_then(|it| it.finished.take()) {
            tokio::select! {
                biased;
                () = self.pool.reuse(exchange) => {}
                () = attempt.permit.preempted() => {}
            }
        }
        let took = self.clock.now() - began;
        // The budget gives less to a subscription whose last attempt hung.
        let hang_threshold = limits::PREEMPT_AFTER.0.min(self.spec.timeout.length());
        self.usage.record_result(response.is_ok(), response.is_err() && took >= hang_threshold);
        let duration_ms = took.as_millis() as u64;
        let mut record = AttemptRecord {
            event_time: event.time,
            offset: event.offset(),
            at,
            duration_ms,
            ..AttemptRecord::default()
        };
        let retry_after = response
            .as_ref()
            .ok()
            .and_then(|it| parse_retry_after(it.retry_after.as_ref()?, self.clock.wall()));
        let (result, whole) = match response {
            Ok(response) => {
                (record.status, record.response) =
                    (Some(response.status), String::from_utf8_lossy(&response.body_start).into());
                (AttemptResult::Answered(response.status), response.whole)
            }
            Err(SendError::NoConnection(why)) => (AttemptResult::NoConnection(why), None),
            Err(SendError::NoResponse(why)) => (AttemptResult::NoResponse(why), None),
        };
        record.error = match &result {
            AttemptResult::Answered(status) => {
                (!self.spec.is_success(*status)).then(|| format!("the answer was {status}"))
            }
            AttemptResult::NoConnection(why) | AttemptResult::NoResponse(why) => Some(why.clone()),
            _ => None,
        };
        let responds = keeps_response && !self.spec.is_machine();
        record.is_rejection =
            record.status.is_some_and(|it| self.spec.verdict(it, responds) == Verdict::Reject);
        (
            result,
            AttemptDetails { retry_after, record: Some(record), ..AttemptDetails::default() },
            whole,
        )
    }
}

#[cfg(test)]
#[test]
fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
    let waits = ["7", "Thu, 01 Jan 1970 00:01:00 GMT", "99999999", "soon"].map(|text| {
        parse_retry_after(&text.parse().unwrap(), SystemTime::UNIX_EPOCH).map(|it| it.as_secs())
    });
    assert_eq!(waits, [Some(7), Some(60), Some(86_400), None]);
}

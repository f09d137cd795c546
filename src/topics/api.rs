//! [`Topics`], the public asynchronous API through which the program that embeds a node creates
//! topics and subscriptions, publishes events and reads them.

use std::time::Duration;

use super::{Consistency, EventSource, Receipt, TopicHandles};
use crate::catalog::Precondition;
use crate::consensus::ClusterStatus;
use crate::error::Error;
use crate::model::{
    Accept, Caller, Invalid, Name, Offset, Order, Page, Secret, Sign, Start, SubscriptionKind,
    SubscriptionSpec, TopicSpec, limits,
};
use crate::storage::PageRequest;

/// A handle to a node's topics. It is cheap to clone, and needs no token.
#[derive(Clone)]
pub struct Topics {
    pub(crate) handles: TopicHandles,
    pub(super) cluster: ClusterStatus,
}

/// The settings of a topic to create. The defaults are those of the HTTP API: senders need a token,
/// and events are retained for a week.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
    open: bool,
    retention: Option<Duration>,
    responder: Option<String>,
}

/// The settings of a subscription to create. By default it starts with the topic's next event, and
/// its deliveries are not signed.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewSubscription {
    name: String,
    kind: SubscriptionKind,
    url: Option<String>,
    order: Order,
    concurrency: Option<u32>,
    start: Start,
    secret: Option<Secret>,
}

impl NewTopic {
    /// A topic with this name, which may have up to 128 letters, digits, dots, hyphens and
    /// underscores.
    pub fn named(name: impl Into<String>) -> Self {
        NewTopic { name: name.into(), open: false, retention: None, responder: None }
    }

    /// Lets anyone send events over HTTP, without a token.
    pub fn open(self) -> Self {
        NewTopic { open: true, ..self }
    }

    /// Gives callers the answers of this subscription, as the setting `respond` does.
    pub fn respond_with(self, subscription: impl Into<String>) -> Self {
        NewTopic { responder: Some(subscription.into()), ..self }
    }

    /// Sets how long the topic retains its events.
    pub fn retention(self, retention: Duration) -> Self {
        NewTopic { retention: Some(retention), ..self }
    }
}

impl NewSubscription {
    /// Delivers to an `http` or `https` URL.
    pub fn new(name: impl Into<String>, url: impl Into<String>) -> Self {
        NewSubscription { kind: SubscriptionKind::Push, url: Some(url.into()), ..Self::pull(name) }
    }

    /// Keeps the events for workers, which ask for them with `Node::worker` or over HTTP.
    pub fn pull(name: impl Into<String>) -> Self {
        NewSubscription {
            name: name.into(),
            kind: SubscriptionKind::Pull,
            url: None,
            order: Order::default(),
            concurrency: None,
            start: Start::Latest,
            secret: None,
        }
    }

    /// A durable machine that the program runs with `Node::run_machine`. Call one of the `keyed_by` methods, which says
    /// what instance an event is for.
    pub fn machine(name: impl Into<String>) -> Self {
        NewSubscription { kind: SubscriptionKind::Machine, ..Self::pull(name) }
    }

    /// Makes the first `segments` segments of an event's path its order key. With 2, `/orders/42/pay` has the key `/orders/42`.
    pub fn keyed_by_path(self, segments: usize) -> Self {
        NewSubscription { order: Order::Path { segments }, ..self }
    }

    /// Makes the value of this header an event's order key.
    pub fn keyed_by_header(self, name: impl Into<String>) -> Self {
        NewSubscription { order: Order::Header { name: name.into() }, ..self }
    }

    /// Makes the value at this JSON pointer in an event's body its order key.
    pub fn keyed_by_json(self, pointer: impl Into<String>) -> Self {
        NewSubscription { order: Order::Json { pointer: pointer.into() }, ..self }
    }

    /// Sets how many deliveries or steps may be in flight at once. The default is 32.
    pub fn concurrency(self, concurrency: u32) -> Self {
        NewSubscription { concurrency: Some(concurrency), ..self }
    }

    /// Signs deliveries as the Standard Webhooks specification describes. `secret` is `whsec_`
    /// followed by 16 to 64 bytes in base64.
    pub fn signed_with(self, secret: impl Into<String>) -> Self {
        NewSubscription { secret: Some(Secret(secret.into())), ..self }
    }

    /// Starts with the event at `offset`, or with the oldest event if that one has expired.
    pub fn starting_at(self, offset: Offset) -> Self {
        NewSubscription { start: Start::Offset(offset), ..self }
    }
}

pub(super) fn parse_name(field: &str, text: &str) -> Result<Name, Invalid> {
    text.parse().map_err(|problem: String| Invalid::new(field, problem))
}

impl Topics {
    /// Creates a topic. If the name is taken, the error's kind is
    /// [`Conflict`](crate::ErrorKind::Conflict).
    pub async fn create(&self, topic: NewTopic) -> Result<(), Error> {
        let mut spec = TopicSpec::new(parse_name("name", &topic.name)?);
        spec.accept.kind = if topic.open { Accept::Open {} } else { Accept::Token {} };
        spec.retention = topic.retention.map_or(spec.retention, Into::into);
        let respond = topic
            .responder
            .map(|it| serde_json::from_value(serde_json::json!({ "subscription": it })));
        spec.respond = respond.transpose().map_err(|error| Invalid::new("respond", error))?;
        Ok(self
            .handles
            .topic_admin()
            .put_topic(Caller::HOST, spec, Precondition::Nothing)
            .await
            .map(drop)?)
    }

    /// Removes a topic, with its events and subscriptions.
    pub async fn delete(&self, topic: &str) -> Result<(), Error> {
        Ok(self
            .handles
            .topic_admin()
            .delete_topic(Caller::HOST, parse_name("topic", topic)?, Precondition::Anything)
            .await?)
    }

    /// Creates a subscription, which delivers the topic's events to a URL, to workers or to a machine.
    pub async fn subscribe(&self, topic: &str, subscription: NewSubscription) -> Result<(), Error> {
        let url = subscription
            .url
            .map(|it| it.parse())
            .transpose()
            .map_err(|problem: String| Invalid::new("url", problem))?;

        let mut spec =
            SubscriptionSpec::new(parse_name("name", &subscription.name)?, url.unwrap_or_default());
        (spec.kind, spec.order) = (subscription.kind, subscription.order);
        spec.concurrency = subscription.concurrency.unwrap_or(spec.concurrency);
        spec.start = subscription.start;
        if subscription.secret.is_some() {
            spec.sign = Some(Sign::StandardWebhooks {});
        }
        Ok(self
            .handles
            .subscription_admin()
            .put_subscription(
                Caller::HOST,
                parse_name("topic", topic)?,
                super::SubscriptionWrite { secret: subscription.secret, ..spec.into() },
                Precondition::Nothing,
            )
            .await
            .map(drop)?)
    }

    /// Stores a POST of `body`, with no path and no headers.
    pub async fn publish(&self, topic: &str, body: impl AsRef<[u8]>) -> Result<Receipt, Error> {
        let mut request = http::Request::new(body);
        *request.method_mut() = http::Method::POST;
        self.publish_request(topic, request).await
    }

    /// Stores a request as if it had been sent to `/in/{topic}`. The request's path becomes the
    /// event's path, except that `/` means no path.
    pub async fn publish_request(
        &self,
        topic: &str,
        request: http::Request<impl AsRef<[u8]>>,
    ) -> Result<Receipt, Error> {
        let (head, body) = request.into_parts();
        let path = match head.uri.path() {
            "/" | "" => "",
            path if path.starts_with('/') => path,
            _ => return Err(Invalid::new("path", "must start with a slash").into()),
        };
        let mut incoming =
            self.handles.publisher.admit(topic, path, &head, EventSource::Host).await?;
        let body = body.as_ref();
        incoming.declare_body_len(body.len() as u64)?;
        incoming.append_body(body).await?;
        Ok(incoming.submit().await?)
    }

    /// Reads up to `limit` events, starting at `from`. The read sees every event that was
    /// acknowledged before the call. A page also ends at 500 events or 4 MiB.
    pub async fn read(&self, topic: &str, from: Offset, limit: usize) -> Result<Page, Error> {
        self.page(topic, from, limit, async {}).await
    }

    /// Like [`read`](Self::read), but waits until there is an event or the node stops.
    pub async fn wait(&self, topic: &str, from: Offset, limit: usize) -> Result<Page, Error> {
        let page = self.page(topic, from, limit, self.cluster.wait_until_stopped()).await?;
        if page.events.is_empty() {
            // This fails once the node has stopped, which ends a caller's loop around `wait`.
            self.handles.reader.catch_up_for(Consistency::Strong).await?;
        }
        Ok(page)
    }

    /// Reads a page. If it would be empty, waits for an event until `stop_waiting` completes.
    async fn page(
        &self,
        topic: &str,
        from: Offset,
        limit: usize,
        stop_waiting: impl Future<Output = ()>,
    ) -> Result<Page, Error> {
        let request =
            PageRequest { from, events: limit.min(limits::PAGE_EVENTS), bytes: limits::PAGE_BYTES };
        Ok(self.handles.events().page(topic, Consistency::Strong, request, stop_waiting).await?)
    }
}

impl std::fmt::Debug for Topics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Topics").finish_non_exhaustive()
    }
}

//! The public, asynchronous handle to topics, for the program that the subsystem runs in.

use std::time::Duration;

use super::{Consistency, EventSource, Receipt, TopicHandles};
use crate::catalog::Precondition;
use crate::consensus::ClusterStatus;
use crate::error::Error;
use crate::model::{
    Accept, Caller, Invalid, Name, Offset, Page, Secret, Sign, Start, SubscriptionSpec, TopicSpec,
    limits,
};
use crate::storage::PageRequest;

/// The way to a node's topics. It is cheap to clone, and needs no token.
#[derive(Clone)]
pub struct Topics {
    pub(crate) handles: TopicHandles,
    pub(super) cluster: ClusterStatus,
}

/// A topic to be made. It has the API's defaults: a token is needed, and events are kept for a week.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
    open: bool,
    retention: Option<Duration>,
}

/// A subscription to be made. It starts with the next event, and is not signed.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewSubscription {
    name: String,
    url: String,
    start: Start,
    secret: Option<Secret>,
}

impl NewTopic {
    /// A name has up to 128 letters, digits, dots, hyphens and underscores.
    pub fn named(name: impl Into<String>) -> Self {
        NewTopic { name: name.into(), open: false, retention: None }
    }

    /// Takes events over HTTP from anyone.
    pub fn open(self) -> Self {
        NewTopic { open: true, ..self }
    }

    /// How long its events are kept.
    pub fn retention(self, retention: Duration) -> Self {
        NewTopic { retention: Some(retention), ..self }
    }
}

impl NewSubscription {
    /// Delivers to an `http` or `https` URL.
    pub fn new(name: impl Into<String>, url: impl Into<String>) -> Self {
        NewSubscription { name: name.into(), url: url.into(), start: Start::Latest, secret: None }
    }

    /// Signs to Standard Webhooks, with a secret that is `whsec_` and 16 to 64 bytes in base64.
    pub fn signed_with(self, secret: impl Into<String>) -> Self {
        NewSubscription { secret: Some(Secret(secret.into())), ..self }
    }

    /// Starts with this event, or with the oldest if that one has expired.
    pub fn starting_at(self, offset: Offset) -> Self {
        NewSubscription { start: Start::Offset(offset), ..self }
    }
}

fn name(field: &str, text: &str) -> Result<Name, Invalid> {
    text.parse().map_err(|problem: String| Invalid::new(field, problem))
}

impl Topics {
    /// Makes a topic. If there is one of that name, the error's kind is
    /// [`Conflict`](crate::ErrorKind::Conflict).
    pub async fn create(&self, topic: NewTopic) -> Result<(), Error> {
        let mut spec = TopicSpec::new(name("name", &topic.name)?);
        spec.accept = if topic.open { Accept::Open {} } else { Accept::Token {} };
        spec.retention = topic.retention.map_or(spec.retention, Into::into);
        Ok(self
            .handles
            .topic_admin()
            .put_topic(Caller::HOST, spec, Precondition::Nothing)
            .await
            .map(drop)?)
    }

    /// Removes a topic, with its events and subscriptions.
    pub async fn delete(&self, topic: &str) -> Result<(), Error> {
        Ok(self.handles.topic_admin().delete_topic(Caller::HOST, name("topic", topic)?).await?)
    }

    /// Makes a subscription.
    pub async fn subscribe(&self, topic: &str, subscription: NewSubscription) -> Result<(), Error> {
        let url =
            subscription.url.parse().map_err(|problem: String| Invalid::new("url", problem))?;
        let mut spec = SubscriptionSpec::new(name("name", &subscription.name)?, url);
        spec.start = subscription.start;
        if subscription.secret.is_some() {
            spec.sign = Some(Sign::StandardWebhooks {});
        }
        Ok(self
            .handles
            .subscription_admin()
            .put_subscription(
                Caller::HOST,
                name("topic", topic)?,
                spec,
                subscription.secret,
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

    /// Stores a request as `/in/{topic}` would. Its path is the event's, and `/` stands for none.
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
        let mut intake =
            self.handles.publisher.admit(topic, path, &head, EventSource::Host).await?;
        let body = body.as_ref();
        intake.expect(body.len() as u64)?;
        intake.add(body).await?;
        Ok(intake.submit().await?)
    }

    /// Up to `limit` events from `from` on, with all that were acknowledged before the call. A page
    /// also ends at 500 events or 4 MiB.
    pub async fn read(&self, topic: &str, from: Offset, limit: usize) -> Result<Page, Error> {
        self.page(topic, from, limit, async {}).await
    }

    /// As [`read`](Self::read), but it waits until there is an event, or the node stops.
    pub async fn wait(&self, topic: &str, from: Offset, limit: usize) -> Result<Page, Error> {
        let page = self.page(topic, from, limit, self.cluster.ended()).await?;
        if page.events.is_empty() {
            // So that a loop around this call ends with the node.
            self.handles.reader.reach(Consistency::Strong).await?;
        }
        Ok(page)
    }

    async fn page(
        &self,
        topic: &str,
        from: Offset,
        limit: usize,
        patience: impl Future<Output = ()>,
    ) -> Result<Page, Error> {
        let wanted =
            PageRequest { from, events: limit.min(limits::PAGE_EVENTS), bytes: limits::PAGE_BYTES };
        Ok(self.handles.events().page(topic, Consistency::Strong, wanted, patience).await?)
    }
}

impl std::fmt::Debug for Topics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Topics").finish_non_exhaustive()
    }
}

//! Passes a caller's GET, HEAD or OPTIONS to the subscription that the topic's `respond` names, and streams the
//! response back. Nothing is stored. A read holds a permit of the node's delivery budget until its response ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONTENT_LENGTH;
use http::{Method, Response, StatusCode};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{timeout, timeout_at};

use super::{ConnectionPool, Connectors, Exchange, SendError, Spawner, request};
use crate::budget::{DeliveryBudget, Permit, SubscriptionUsage};
use crate::catalog::Subscription;
use crate::model::{Event, LogIndex, SubscriptionId, Timestamp, TopicId, end_to_end, limits};
use crate::signatures::WebhookKey;
use crate::storage::CatalogView;

pub(crate) enum ReadError {
    /// The subscription's filter excludes the request's path or headers.
    Filtered,
    /// The node's budget for deliveries is used up.
    Overloaded,
    /// The service has not answered, for this reason.
    Failed(String),
}

pub(crate) struct ReadForwarder {
    catalog: CatalogView,
    connectors: Connectors,
    budget: Arc<DeliveryBudget>,
    spawn: Spawner,
    services: Mutex<BTreeMap<TopicId, Arc<Service>>>,
}

/// The connections to one topic's service.
struct Service {
    /// The subscription's id and revision, and whether it is guarded. If one changes, the service is replaced.
    version: (SubscriptionId, LogIndex, bool),
    keys: Vec<(WebhookKey, Timestamp)>,
    pool: ConnectionPool,
    usage: Arc<SubscriptionUsage>,
}

impl ReadForwarder {
    pub(crate) fn new(
        catalog: CatalogView,
        connectors: Connectors,
        budget: Arc<DeliveryBudget>,
        spawn: Spawner,
    ) -> Self {
        ReadForwarder { catalog, connectors, budget, spawn, services: Mutex::default() }
    }

    fn service(
        &self,
        topic: TopicId,
        subscription: &Subscription,
        is_in_use: impl Fn(TopicId) -> bool,
    ) -> Arc<Service> {
        let Subscription { id, revision, guarded, spec, .. } = subscription;
        let (version, mut services) = ((*id, *revision, *guarded), self.services.lock());
        if let Some(service) = services.get(&topic).filter(|it| it.version == version) {
            return service.clone();
        }
        let service = Arc::new(Service {
            version,
            keys: request::signing_keys(&subscription.secrets()),
            pool: ConnectionPool::new(
                self.spawn.clone(),
                spec.clone(),
                *guarded,
                &self.connectors,
                self.budget.clone(),
            ),
            usage: Arc::default(),
        });
        services.retain(|topic, _| is_in_use(*topic));
        services.insert(topic, service.clone());
        service
    }

    /// `read` is the request in the form of an event, apart from its `method`.
    pub(crate) async fn forward(
        &self,
        method: &Method,
        read: Event,
    ) -> Result<Response<Body>, ReadError> {
        let id = read.record().topic;
        let (service, topic, spec, gets_credentials) = {
            let catalog = self.catalog.read();
            let found = catalog.topic(id).and_then(|topic| Some((topic, topic.responder()?)));
            let (topic, subscription) = found.ok_or(ReadError::Failed(
                "the subscription that `respond` names does not exist".into(),
            ))?;
            if subscription.owner.is_none()
                && (subscription.guarded || subscription.halt_reason().is_some())
            {
                return Err(ReadError::Failed(
                    "the subscription that `respond` names has lost its owner".into(),
                ));
            }
            let service = self.service(id, subscription, |it| {
                catalog.topic(it).is_some_and(|it| it.spec.respond.is_some())
            });
            (
                service,
                topic.spec.clone(),
                subscription.spec.clone(),
                subscription.gets_credentials(topic),
            )
        };
        let read = if gets_credentials { read } else { read.without_credentials() };
        if spec.filter.as_ref().is_some_and(|it| !it.matches_path_and_headers(&read.record())) {
            return Err(ReadError::Filtered);
        }
        let permit =
            self.budget.acquire(&service.usage, (id, read.offset()), limits::READ_BUFFER_BYTES);
        let permit = timeout(limits::AVAILABILITY_TIMEOUT, permit)
            .await
            .map_err(|_| ReadError::Overloaded)?;
        let build = || {
            request::build(&topic, &spec, &service.keys, &read, gets_credentials, 1, read.time)
                .map(|it| request::into_read(it, method))
        };
        let sent = tokio::select! {
            biased;
            sent = service.pool.send(build) => sent,
            () = permit.preempted() => return Err(ReadError::Overloaded),
        };
        service.usage.record_result(sent.is_ok(), false);
        let exchange =
            sent.map_err(|(SendError::NoConnection(why) | SendError::NoResponse(why))| {
                ReadError::Failed(why)
            })?;
        self.relay(service, exchange, permit).await
    }

    async fn relay(
        &self,
        service: Arc<Service>,
        mut exchange: Exchange,
        permit: Permit,
    ) -> Result<Response<Body>, ReadError> {
        let mut response = Response::new(Body::empty());
        *response.status_mut() =
            StatusCode::from_u16(exchange.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let headers =
            end_to_end(&exchange.headers).map(|(name, value)| (name.clone(), value.clone()));
        *response.headers_mut() = headers.collect();
        let Some(len) = exchange.declared_len() else {
            *response.body_mut() = self.stream(service, exchange, permit)?;
            return Ok(response);
        };
        // The response to a HEAD has this header, though it has no body.
        response
            .headers_mut()
            .extend(exchange.headers.get(CONTENT_LENGTH).map(|it| (CONTENT_LENGTH, it.clone())));
        if len > limits::UNCOUNTED_BYTES as u64 {
            *response.body_mut() = self.stream(service, exchange, permit)?;
            return Ok(response);
        }
        let mut whole = Vec::new();
        while let Some(piece) = next_piece_in_time(&mut exchange).await? {
            whole.extend(piece);
        }
        service.pool.reuse(exchange).await;
        *response.body_mut() = whole.into();
        Ok(response)
    }

    /// A task copies the body, so that the permit is released even if the caller stops reading.
    fn stream(
        &self,
        service: Arc<Service>,
        mut exchange: Exchange,
        permit: Permit,
    ) -> Result<Body, ReadError> {
        if exchange.is_malformed() {
            return Err(ReadError::Failed("the head of the response is malformed".into()));
        }
        let (pieces, receiver) = mpsc::channel::<Option<Bytes>>(1);
        let copy = async move {
            let copied = async {
                loop {
                    let piece = tokio::select! {
                        piece = exchange.next_piece() => piece.ok()?,
                        () = pieces.closed() => return None,
                    };
                    let is_end = piece.is_none();
                    let sent = pieces.send_timeout(piece, limits::BODY_STALL_TIMEOUT).await;
                    if is_end {
                        return Some(());
                    }
                    sent.ok()?;
                }
            };
            let is_complete = tokio::select! {
                biased;
                copied = copied => copied.is_some(),
                () = permit.preempted() => false,
            };
            if is_complete {
                service.pool.reuse(exchange).await;
            }
        };
        (self.spawn)("read", copy.boxed());
        // A body that ends with no `None` must not look complete to the caller.
        let body = futures_util::stream::unfold(receiver, async |mut receiver| {
            match receiver.recv().await {
                Some(piece) => Some((Ok(piece?), receiver)),
                None => Some((
                    Err(std::io::Error::other("the service's response was cut short")),
                    receiver,
                )),
            }
        });
        Ok(Body::from_stream(body))
    }
}

async fn next_piece_in_time(exchange: &mut Exchange) -> Result<Option<Bytes>, ReadError> {
    let piece = timeout_at(exchange.deadline, exchange.next_piece()).await;
    piece
        .unwrap_or_else(|_| Err("the body of the response came too late".into()))
        .map_err(ReadError::Failed)
}

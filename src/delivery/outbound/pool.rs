//! A pool of HTTP/1.1 connections to one subscriber. Nightdesk has its own pool for two reasons. It never opens
//! more connections than there are requests, and it distinguishes a failure to connect from a failure to respond.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};

use super::connection::PooledConnection;
use super::connector::{Connectors, DialError, Dialer};
use super::tap::status_in;
use crate::budget::DeliveryBudget;
use crate::model::{SubscriptionSpec, limits};

/// Runs a named task in the scope of the pool's owner.
pub(crate) type Spawner = Arc<dyn Fn(&'static str, BoxFuture<'static, ()>) + Send + Sync>;

/// Why there is no response. Each holds a description.
pub(in crate::delivery) enum SendError {
    NoConnection(String),
    NoResponse(String),
}

/// A response whose body is still to be read. Dropping it closes its connection.
pub(in crate::delivery) struct Exchange {
    pub(in crate::delivery) status: u16,
    pub(in crate::delivery) headers: HeaderMap,
    /// When the subscription's timeout ends.
    pub(in crate::delivery) deadline: Instant,
    /// `None` if only the status could be read, because the head is malformed.
    body: Option<(Incoming, PooledConnection)>,
}

pub(in crate::delivery) struct ConnectionPool {
    dialer: Dialer,
    /// The idle connections, newest last. Each has the time of its last use, and its permit from
    /// the node's budget of idle connections.
    idle: Arc<Mutex<Vec<(PooledConnection, Instant, OwnedSemaphorePermit)>>>,
    budget: Arc<DeliveryBudget>,
}

impl Exchange {
    /// The next piece of the body, or `None` at its end.
    pub(in crate::delivery) async fn next_piece(&mut self) -> Result<Option<Bytes>, String> {
        let (body, connection) =
            self.body.as_mut().ok_or("the head of the response is malformed")?;
        let frame = connection.driver.run_until(body.frame()).await;
        let frame = frame.transpose().map_err(|error| error_chain(&error))?;
        Ok(frame.map(|it| it.into_data().unwrap_or_default()))
    }

    pub(super) fn is_malformed(&self) -> bool {
        self.body.is_none()
    }

    /// The body's length, if the head declares it.
    pub(in crate::delivery) fn declared_len(&self) -> Option<u64> {
        self.body.as_ref()?.0.size_hint().exact()
    }
}

impl ConnectionPool {
    /// Also starts a task that closes connections which have been idle for too long.
    pub(in crate::delivery) fn new(
        spawn: Spawner,
        spec: Arc<SubscriptionSpec>,
        guarded: bool,
        connectors: &Connectors,
        budget: Arc<DeliveryBudget>,
    ) -> Self {
        let pool = ConnectionPool {
            dialer: connectors.dialer(spec, guarded),
            idle: Arc::default(),
            budget,
        };
        let idle = Arc::downgrade(&pool.idle);
        let close_old = async move {
            loop {
                tokio::time::sleep(limits::IDLE_SUBSCRIBER_CONNECTION_TIMEOUT).await;
                let Some(idle) = idle.upgrade() else { return };
                idle.lock().retain(|(_, last_used, _)| {
                    last_used.elapsed() < limits::IDLE_SUBSCRIBER_CONNECTION_TIMEOUT
                });
            }
        };
        spawn("idle connections", close_old.boxed());
        pool
    }

    /// Sends the request that `build` makes on an idle connection, or else on a new one. The server may have closed an
    /// idle connection. So if that one ends with no byte of a response, the request is sent once more,
    /// on a new connection.
    pub(in crate::delivery) async fn send(
        &self,
        build: impl Fn() -> http::Result<Request<Full<Bytes>>>,
    ) -> Result<Exchange, SendError> {
        let attempt_timeout = self.dialer.spec.timeout.length();
        let deadline = Instant::now() + attempt_timeout;
        let mut reused = self.idle.lock().pop().map(|(connection, ..)| connection);
        loop {
            let request = build().and_then(|it| self.addressed(it));
            let request = request.map_err(|error| {
                SendError::NoResponse(format!("no request can be made of it: {error}"))
            })?;
            let is_new = reused.is_none();
            let mut connection = match reused.take() {
                Some(connection) => connection,
                None => {
                    timeout(attempt_timeout.min(limits::CONNECT_TIMEOUT), Box::pin(self.connect()))
                        .await
                        .map_err(|_| SendError::NoConnection("no connection in time".into()))?
                        .map_err(|error| SendError::NoConnection(error_chain(&*error)))?
                }
            };
            connection.tap.lock().response_start.clear();
            let response = connection.sender.try_send_request(request);
            let result = timeout_at(deadline, connection.driver.run_until(response)).await;
            let result = result.map_err(|_| {
                SendError::NoResponse(format!("no answer within {attempt_timeout:?}"))
            })?;
            let (status, headers, body) = match result {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    (head.status.as_u16(), head.headers, Some((body, connection)))
                }
                Err(mut error) => {
                    let start = &connection.tap.lock().response_start;
                    let was_sent = error.take_message().is_none();
                    match status_in(start).filter(|_| was_sent) {
                        Some(status) => (status, HeaderMap::new(), None),
                        None if !is_new && (start.is_empty() || !was_sent) => continue,
                        None if was_sent => {
                            return Err(SendError::NoResponse(error_chain(&error.into_error())));
                        }
                        None => {
                            return Err(SendError::NoConnection(error_chain(&error.into_error())));
                        }
                    }
                }
            };
            if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED
                && self.dialer.forwarding_proxy().is_some()
            {
                return Err(SendError::NoConnection("the delivery_proxy answered 407".into()));
            }
            return Ok(Exchange { status, headers, deadline, body });
        }
    }

    /// A proxy that forwards a request needs its whole URL.
    fn addressed(&self, mut request: Request<Full<Bytes>>) -> http::Result<Request<Full<Bytes>>> {
        if let Some(proxy) = self.dialer.forwarding_proxy() {
            *request.uri_mut() =
                format!("{}{}", self.dialer.spec.url.origin(), request.uri()).try_into()?;
            request
                .headers_mut()
                .extend(proxy.authorization.clone().map(|it| (PROXY_AUTHORIZATION, it)));
        }
        Ok(request)
    }

    async fn connect(&self) -> Result<PooledConnection, DialError> {
        Ok(PooledConnection::new(self.dialer.connect().await?).await?)
    }

    /// Keeps the connection of a response that has been read to its end, if the budget allows.
    ///
    /// A subscriber may respond before it has read the request, and nothing writes to an idle connection. So this first
    /// waits until the request has been written.
    pub(in crate::delivery) async fn reuse(&self, exchange: Exchange) {
        let Some((_, mut connection)) = exchange.body else { return };
        let is_success = self.dialer.spec.is_success(exchange.status);
        let deadline =
            if is_success { exchange.deadline } else { Instant::now() + limits::RESPONSE_WAIT };
        let ready = timeout_at(deadline, connection.finish_request());
        if ready.await == Ok(true)
            && let Some(permit) = self.budget.try_acquire_idle()
        {
            self.idle.lock().push((connection, Instant::now(), permit));
        }
    }
}

/// Joins the messages of an error and of all its sources.
fn error_chain(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

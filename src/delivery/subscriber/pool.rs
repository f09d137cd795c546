//! A pool of HTTP/1.1 connections to one subscriber, through which `EventSender` sends requests.
//! Nightdesk has its own pool for two reasons. It never opens more connections than there are
//! requests, and it distinguishes a failure to connect from a failure to respond.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::select;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use nightdesk_actors::Scope;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::connector::{Connectors, DialError};
use super::{AttemptResult, Subscriber};
use crate::budget::DeliveryBudget;
use crate::model::{SubscriptionSpec, limits};

struct PooledConnection {
    sender: SendRequest<Full<Bytes>>,
    /// Dropping this closes the socket at once. Otherwise hyper would first send the rest of a
    /// request that has timed out, which could then arrive after the next event.
    _close_on_drop: oneshot::Sender<()>,
}

pub(super) struct SubscriberResponse {
    pub(super) status: u16,
    pub(super) retry_after: Option<http::HeaderValue>,
    /// The first bytes of the body, for the delivery history.
    pub(super) body_start: Vec<u8>,
}

pub(super) struct ConnectionPool {
    scope: Scope<Subscriber>,
    spec: Arc<SubscriptionSpec>,
    /// The subscription may reach only public addresses, and networks that the operator allows.
    guarded: bool,
    connectors: Connectors,
    /// The idle connections, newest last. Each has the time of its last use, and its permit from
    /// the node's budget of idle connections.
    idle: Arc<Mutex<Vec<(PooledConnection, Instant, OwnedSemaphorePermit)>>>,
    budget: Arc<DeliveryBudget>,
}

impl ConnectionPool {
    /// Also starts a task that closes connections which have been idle for too long.
    pub(super) fn new(
        scope: &Scope<Subscriber>,
        spec: Arc<SubscriptionSpec>,
        guarded: bool,
        connectors: Connectors,
        budget: Arc<DeliveryBudget>,
    ) -> Self {
        let pool = ConnectionPool {
            scope: scope.clone(),
            spec,
            guarded,
            connectors,
            idle: Arc::default(),
            budget,
        };
        let idle = pool.idle.clone();
        scope.spawn("idle connections", async move {
            loop {
                tokio::time::sleep(limits::IDLE_SUBSCRIBER_CONNECTION_TIMEOUT).await;
                idle.lock().retain(|(_, last_used, _)| {
                    last_used.elapsed() < limits::IDLE_SUBSCRIBER_CONNECTION_TIMEOUT
                });
            }
        });
        pool
    }

    /// Sends the request on an idle connection, or else on a new one. If an idle connection turns
    /// out to be closed before the request is written, another is tried. The error is
    /// `NoConnection` or `NoResponse`.
    pub(super) async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> Result<SubscriberResponse, AttemptResult> {
        let attempt_timeout = self.spec.timeout.length();
        let deadline = Instant::now() + attempt_timeout;
        let is_large = request.body().size_hint().lower() > limits::SCAN_BYTES as u64;
        loop {
            let reused = self.idle.lock().pop();
            let (mut connection, is_new) = match reused {
                Some((connection, ..)) => (connection, false),
                None => {
                    match timeout(
                        attempt_timeout.min(limits::CONNECT_TIMEOUT),
                        Box::pin(self.connect()),
                    )
                    .await
                    {
                        Ok(Ok(connection)) => (connection, true),
                        Ok(Err(error)) => {
                            return Err(AttemptResult::NoConnection(error_chain(&*error)));
                        }
                        Err(_) => {
                            return Err(AttemptResult::NoConnection(
                                "no connection in time".into(),
                            ));
                        }
                    }
                }
            };
            // Discard an idle connection that is closed, or is still busy with its last request.
            if !is_new
                && !matches!(
                    timeout(limits::RESPONSE_WAIT, connection.sender.ready()).await,
                    Ok(Ok(()))
                )
            {
                continue;
            }
            match timeout_at(deadline, connection.sender.try_send_request(request)).await {
                Ok(Ok(response)) => {
                    let status = response.status().as_u16();
                    let (subscriber_response, is_reusable) = read_response(response).await;
                    if is_reusable
                        && (!is_large
                            || self.finish_sending_body(&mut connection, status, deadline).await)
                        && let Some(permit) = self.budget.try_acquire_idle()
                    {
                        self.idle.lock().push((connection, Instant::now(), permit));
                    }
                    return Ok(subscriber_response);
                }
                Ok(Err(mut error)) => match error.take_message() {
                    Some(unsent) if !is_new => request = unsent,
                    Some(_) => {
                        return Err(AttemptResult::NoConnection(error_chain(&error.into_error())));
                    }
                    None => {
                        return Err(AttemptResult::NoResponse(error_chain(&error.into_error())));
                    }
                },
                Err(_) => {
                    return Err(AttemptResult::NoResponse(format!(
                        "no answer within {attempt_timeout:?}"
                    )));
                }
            }
        }
    }

    async fn connect(&self) -> Result<PooledConnection, DialError> {
        let stream = self.connectors.connect(&self.spec, self.guarded).await?;
        let (sender, driver) = Builder::new()
            .title_case_headers(true)
            // Otherwise hyper may copy the body, which many deliveries share.
            .writev(true)
            .handshake(hyper_util::rt::TokioIo::new(stream))
            .await?;
        let (_close_on_drop, dropped) = oneshot::channel();
        // The driver's result can be ignored, because hyper reports its errors to the request.
        self.scope.spawn("connection", select(driver, dropped).map(drop));
        Ok(PooledConnection { sender, _close_on_drop })
    }

    /// Waits until the request's body has been written, and returns false if that takes too long. A
    /// subscriber may respond before it has read the body. An idle connection must not go on
    /// holding a large body, because no budget would count that memory.
    async fn finish_sending_body(
        &self,
        connection: &mut PooledConnection,
        status: u16,
        deadline: Instant,
    ) -> bool {
        let send_deadline = if self.spec.is_success(status) {
            deadline
        } else {
            Instant::now() + limits::RESPONSE_WAIT
        };
        matches!(timeout_at(send_deadline, connection.sender.ready()).await, Ok(Ok(())))
    }
}

/// Reads a response, and returns whether its connection can be reused. Only the status decides the
/// attempt's result. The body is read, within a size and a time limit, for the delivery history and
/// to free the connection.
async fn read_response(response: Response<Incoming>) -> (SubscriberResponse, bool) {
    let (mut head, mut body) = response.into_parts();
    let mut body_start = Vec::new();
    let mut bytes_read = 0;
    let drained = async {
        while bytes_read <= limits::RESPONSE_BYTES {
            let Some(frame) = body.frame().await else { return Some(()) };
            let piece = frame.ok()?.into_data().unwrap_or_default();
            body_start
                .extend(piece.iter().take(limits::RECORDED_RESPONSE_BYTES - body_start.len()));
            bytes_read += piece.len();
        }
        None
    };
    let is_reusable = timeout(limits::RESPONSE_WAIT, drained).await == Ok(Some(()));
    let retry_after = head.headers.remove(http::header::RETRY_AFTER);
    (SubscriberResponse { status: head.status.as_u16(), retry_after, body_start }, is_reusable)
}

/// Joins the messages of an error and of all its sources.
fn error_chain(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

//! Connections to one subscriber. A pool of our own never opens more than there are requests, and
//! tells a failure to connect from a failure to answer.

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
    /// Dropping it closes the socket at once. hyper would first send the rest of a request that
    /// has timed out, which could then arrive after its successor.
    _open: oneshot::Sender<()>,
}

pub(super) struct SubscriberResponse {
    pub(super) status: u16,
    pub(super) retry_after: Option<http::HeaderValue>,
    /// Of the body.
    pub(super) start: Vec<u8>,
}

pub(super) struct ConnectionPool {
    scope: Scope<Subscriber>,
    spec: Arc<SubscriptionSpec>,
    guarded: bool,
    connectors: Connectors,
    /// With the time of its last use, newest last.
    idle: Arc<Mutex<Vec<(PooledConnection, Instant, OwnedSemaphorePermit)>>>,
    budget: Arc<DeliveryBudget>,
}

impl ConnectionPool {
    pub(super) fn new(
        scope: &Scope<Subscriber>,
        spec: Arc<SubscriptionSpec>,
        guarded: bool,
        connectors: Connectors,
        budget: Arc<DeliveryBudget>,
    ) -> Self {
        let client = ConnectionPool {
            scope: scope.clone(),
            spec,
            guarded,
            connectors,
            idle: Arc::default(),
            budget,
        };
        let idle = client.idle.clone();
        scope.spawn("idle connections", async move {
            loop {
                tokio::time::sleep(limits::IDLE_SUBSCRIBER_CONNECTION_TIMEOUT).await;
                idle.lock().retain(|(_, used, _)| {
                    used.elapsed() < limits::IDLE_SUBSCRIBER_CONNECTION_TIMEOUT
                });
            }
        });
        client
    }

    pub(super) async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> Result<SubscriberResponse, AttemptResult> {
        let patience = self.spec.timeout.length();
        let deadline = Instant::now() + patience;
        let is_large = request.body().size_hint().lower() > limits::SCAN_BYTES as u64;
        loop {
            let old = self.idle.lock().pop();
            let (mut connection, is_new) = match old {
                Some((connection, ..)) => (connection, false),
                None => {
                    match timeout(patience.min(limits::CONNECT_TIMEOUT), Box::pin(self.connect()))
                        .await
                    {
                        Ok(Ok(connection)) => (connection, true),
                        Ok(Err(error)) => return Err(AttemptResult::NoConnection(causes(&*error))),
                        Err(_) => {
                            return Err(AttemptResult::NoConnection(
                                "no connection in time".into(),
                            ));
                        }
                    }
                }
            };
            // One that is still busy with its last request is dropped, as a closed one is.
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
                    let (heard, is_reusable) = hear(response).await;
                    if is_reusable
                        && (!is_large || self.has_sent_all(&mut connection, status, deadline).await)
                        && let Some(permit) = self.budget.try_acquire_idle()
                    {
                        self.idle.lock().push((connection, Instant::now(), permit));
                    }
                    return Ok(heard);
                }
                Ok(Err(mut error)) => match error.take_message() {
                    Some(unsent) if !is_new => request = unsent,
                    Some(_) => {
                        return Err(AttemptResult::NoConnection(causes(&error.into_error())));
                    }
                    None => return Err(AttemptResult::Broken(causes(&error.into_error()))),
                },
                Err(_) => {
                    return Err(AttemptResult::Broken(format!("no answer within {patience:?}")));
                }
            }
        }
    }

    async fn connect(&self) -> Result<PooledConnection, DialError> {
        let stream = self.connectors.connect(&self.spec, self.guarded).await?;
        let (sender, driver) = Builder::new()
            .title_case_headers(true)
            // Or else hyper may copy the body, which many deliveries share.
            .writev(true)
            .handshake(hyper_util::rt::TokioIo::new(stream))
            .await?;
        let (_open, dropped) = oneshot::channel();
        // Its errors reach the request that is under way.
        self.scope.spawn("connection", select(driver, dropped).map(drop));
        Ok(PooledConnection { sender, _open })
    }

    /// A subscriber may answer before it has read the body. An idle connection must not go on
    /// holding a large one, since no budget would count it.
    async fn has_sent_all(
        &self,
        connection: &mut PooledConnection,
        status: u16,
        deadline: Instant,
    ) -> bool {
        let wanted_by = if self.spec.is_success(status) {
            deadline
        } else {
            Instant::now() + limits::RESPONSE_WAIT
        };
        matches!(timeout_at(wanted_by, connection.sender.ready()).await, Ok(Ok(())))
    }
}

/// The status is the answer. The body is read for the record, and so that the connection can be
/// used again, which the second value says.
async fn hear(response: Response<Incoming>) -> (SubscriberResponse, bool) {
    let ((mut head, mut body), mut start, mut read) = (response.into_parts(), Vec::new(), 0);
    let drained = async {
        while read <= limits::RESPONSE_BYTES {
            let Some(frame) = body.frame().await else { return Some(()) };
            let piece = frame.ok()?.into_data().unwrap_or_default();
            start.extend(piece.iter().take(limits::RECORDED_RESPONSE_BYTES - start.len()));
            read += piece.len();
        }
        None
    };
    let is_reusable = timeout(limits::RESPONSE_WAIT, drained).await == Ok(Some(()));
    let retry_after = head.headers.remove(http::header::RETRY_AFTER);
    (SubscriberResponse { status: head.status.as_u16(), retry_after, start }, is_reusable)
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

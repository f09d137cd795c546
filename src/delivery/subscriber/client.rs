//! Connections to one subscriber. A pool of our own never opens more than there are requests, and
//! tells a failure to connect from a failure to answer.

use std::error::Error;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::select;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};

use nightdesk_actors::Scope;
use parking_lot::Mutex;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::connector::{Connectors, Failure};
use super::{Attempt, Subscriber};
use crate::model::{SubscriptionSpec, limits};

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Dropping it closes the socket at once. hyper would first send the rest of a request that
    /// has timed out, which could then arrive after its successor.
    _open: oneshot::Sender<()>,
}

pub(super) struct Heard {
    pub(super) status: u16,
    pub(super) retry_after: Option<http::HeaderValue>,
    /// Of the body.
    pub(super) start: Vec<u8>,
}

pub(super) struct Client {
    scope: Scope<Subscriber>,
    spec: Arc<SubscriptionSpec>,
    guarded: bool,
    connectors: Connectors,
    /// With the time of its last use, newest last.
    idle: Arc<Mutex<Vec<(Connection, Instant)>>>,
}

impl Client {
    pub(super) fn new(
        scope: &Scope<Subscriber>,
        spec: Arc<SubscriptionSpec>,
        guarded: bool,
        connectors: Connectors,
    ) -> Self {
        let client =
            Client { scope: scope.clone(), spec, guarded, connectors, idle: Arc::default() };
        let idle = client.idle.clone();
        scope.spawn("idle connections", async move {
            loop {
                tokio::time::sleep(limits::IDLE_SUBSCRIBER_CONNECTION).await;
                idle.lock().retain(|(_, used)| used.elapsed() < limits::IDLE_SUBSCRIBER_CONNECTION);
            }
        });
        client
    }

    pub(super) async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Heard, Attempt> {
        let patience = self.spec.timeout.length();
        let deadline = Instant::now() + patience;
        loop {
            let old = self.idle.lock().pop();
            let (mut connection, is_new) = match old {
                Some((connection, _)) => (connection, false),
                None => {
                    match timeout(patience.min(limits::CONNECT), Box::pin(self.connect())).await {
                        Ok(Ok(connection)) => (connection, true),
                        Ok(Err(error)) => return Err(Attempt::NoConnection(causes(&*error))),
                        Err(_) => {
                            return Err(Attempt::NoConnection("no connection in time".into()));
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
                Ok(Ok(response)) => return Ok(self.finish(response, connection).await),
                Ok(Err(mut error)) => match error.take_message() {
                    Some(unsent) if !is_new => request = unsent,
                    Some(_) => return Err(Attempt::NoConnection(causes(&error.into_error()))),
                    None => return Err(Attempt::Broken(causes(&error.into_error()))),
                },
                Err(_) => return Err(Attempt::Broken(format!("no answer within {patience:?}"))),
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let stream = self.connectors.connect(&self.spec, self.guarded).await?;
        let (sender, driver) = Builder::new()
            .title_case_headers(true)
            .handshake(hyper_util::rt::TokioIo::new(stream))
            .await?;
        let (_open, dropped) = oneshot::channel();
        // Its errors reach the request that is under way.
        self.scope.spawn("connection", select(driver, dropped).map(drop));
        Ok(Connection { sender, _open })
    }

    /// The status is the answer. The body is read for the record, and so that the connection can be used again.
    async fn finish(&self, response: Response<Incoming>, connection: Connection) -> Heard {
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
        if let Ok(Some(())) = timeout(limits::RESPONSE_WAIT, drained).await {
            self.idle.lock().push((connection, Instant::now()));
        }
        Heard {
            status: head.status.as_u16(),
            retry_after: head.headers.remove(http::header::RETRY_AFTER),
            start,
        }
    }
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

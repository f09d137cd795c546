//! Connections to one subscriber. A pool of our own never opens more than there are requests, and
//! tells a failure to connect from a failure to answer.

use std::error::Error;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use nightdesk_actors::Scope;
use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};
use tower_service::Service;

use super::{Attempt, Subscriber};
use crate::model::limits;

type Failure = Box<dyn Error + Send + Sync>;

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Dropping it closes the socket at once. hyper would first send the rest of a request that
    /// has timed out, which could then arrive after its successor.
    _open: oneshot::Sender<()>,
}

/// One for `http` and one for `https`, which alone reads the system's authorities.
#[derive(Clone, Default)]
pub(crate) struct Connectors(Arc<[OnceLock<HttpsConnector<HttpConnector>>; 2]>);

impl Connectors {
    fn for_uri(&self, uri: &Uri) -> HttpsConnector<HttpConnector> {
        let secure = uri.scheme_str() == Some("https");
        let make = || {
            let mut roots = RootCertStore::empty();
            if secure {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            #[allow(
                deprecated,
                reason = "ring lacks post-quantum key exchange, and is far quicker to build"
            )]
            let tls = ClientConfig::builder_with_provider(
                rustls::crypto::ring::default_provider().into(),
            );
            let tls =
                tls.with_safe_default_protocol_versions().expect("ring has the default versions");
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            let tls = HttpsConnectorBuilder::new()
                .with_tls_config(tls.with_root_certificates(roots).with_no_client_auth());
            tls.https_or_http().enable_http1().wrap_connector(tcp)
        };
        self.0[usize::from(secure)].get_or_init(make).clone()
    }
}

pub(super) struct Client {
    scope: Scope<Subscriber>,
    uri: Uri,
    connectors: Connectors,
    /// With the time of its last use, newest last.
    idle: Arc<Mutex<Vec<(Connection, Instant)>>>,
}

impl Client {
    pub(super) fn new(scope: &Scope<Subscriber>, uri: Uri, connectors: Connectors) -> Self {
        let client = Client { scope: scope.clone(), uri, connectors, idle: Arc::default() };
        let idle = client.idle.clone();
        scope.spawn("idle connections", async move {
            loop {
                tokio::time::sleep(limits::IDLE_SUBSCRIBER_CONNECTION).await;
                idle.lock().retain(|(_, used)| used.elapsed() < limits::IDLE_SUBSCRIBER_CONNECTION);
            }
        });
        client
    }

    pub(super) async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
        patience: Duration,
    ) -> Attempt {
        let deadline = Instant::now() + patience;
        loop {
            let old = self.idle.lock().pop();
            let (mut connection, is_new) = match old {
                Some((connection, _)) => (connection, false),
                None => {
                    match timeout(patience.min(limits::CONNECT), Box::pin(self.connect())).await {
                        Ok(Ok(connection)) => (connection, true),
                        Ok(Err(error)) => return Attempt::NoConnection(causes(&*error)),
                        Err(_) => return Attempt::NoConnection("no connection in time".into()),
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
                Ok(Ok(response)) => return self.finish(response, connection).await,
                Ok(Err(mut error)) => match error.take_message() {
                    Some(unsent) if !is_new => request = unsent,
                    Some(_) => return Attempt::NoConnection(causes(&error.into_error())),
                    None => return Attempt::Broken(causes(&error.into_error())),
                },
                Err(_) => return Attempt::Broken(format!("no answer within {patience:?}")),
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let stream = self.connectors.for_uri(&self.uri).call(self.uri.clone()).await?;
        let (sender, driver) = Builder::new().title_case_headers(true).handshake(stream).await?;
        let (_open, dropped) = oneshot::channel();
        // Its errors reach the request that is under way.
        self.scope.spawn("connection", async move { _ = select(pin!(driver), dropped).await });
        Ok(Connection { sender, _open })
    }

    /// The status is the answer. The body is read only so that the connection can be used again.
    async fn finish(&self, response: Response<Incoming>, connection: Connection) -> Attempt {
        let (status, mut body) = (
            response.status().as_u16(),
            http_body_util::Limited::new(response.into_body(), limits::RESPONSE_BYTES),
        );
        let drained = async {
            while body.frame().await.transpose()?.is_some() {}
            Ok::<(), Failure>(())
        };
        if let Ok(Ok(())) = timeout(limits::RESPONSE_WAIT, drained).await {
            self.idle.lock().push((connection, Instant::now()));
        }
        Attempt::Answered(status)
    }
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

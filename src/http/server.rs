//! Connections: the states' partner.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nightdesk_actors::Scope;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tower_service::Service;

use super::{Drained, Http, Port, Site, api, ingest};
use crate::model::limits;

/// Out of descriptors, say. Trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Server {
    scope: Scope<Http>,
    listener: Option<TcpListener>,
    routes: Arc<Routes>,
    drain: watch::Sender<bool>,
    room: Arc<Semaphore>,
}

struct Routes {
    site: Site,
    api: Router,
}

impl Server {
    pub(super) fn new(
        scope: &Scope<Http>,
        listener: Option<TcpListener>,
        site: Site,
        drain: watch::Sender<bool>,
    ) -> Self {
        let routes = Routes { api: api::router(site.clone()), site }.into();
        Server {
            scope: scope.clone(),
            listener,
            routes,
            drain,
            room: Semaphore::new(limits::CONNECTIONS).into(),
        }
    }
}

impl Port for Server {
    fn serve(&mut self) {
        let Some(listener) = self.listener.take() else { return };
        let (scope, routes, room) = (self.scope.clone(), self.routes.clone(), self.room.clone());
        self.scope.spawn("listener", async move {
            let accept = async {
                while let Ok(seat) = room.clone().acquire_owned().await {
                    match listener.accept().await {
                        Ok((stream, peer)) => {
                            let routes = routes.clone();
                            scope.spawn("connection", async move {
                                routes
                                    .converse(stream, &peer.ip().to_canonical().to_string())
                                    .await;
                                drop(seat);
                            });
                        }
                        Err(error) => {
                            tracing::warn!("a connection was not accepted: {error}");
                            tokio::time::sleep(ACCEPT_PAUSE).await;
                        }
                    }
                }
            };
            tokio::select! {
                () = accept => {}
                () = routes.site.until_draining() => {}
            }
        });
    }

    fn drain(&self) {
        self.drain.send_replace(true);
        let room = self.room.clone();
        self.scope.spawn_for("drain", async move {
            let _ = room.acquire_many(limits::CONNECTIONS as u32).await;
            Drained
        });
    }
}

impl Routes {
    async fn converse(&self, mut stream: TcpStream, peer: &str) {
        let _ = stream.set_nodelay(true);
        let refused = AtomicBool::new(false);
        let service = service_fn(|request| async {
            let response = self.answer(request, peer).await;
            refused.store(!response.status().is_success(), Relaxed);
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(limits::IDLE_CONNECTION);
        // Some senders close their half as soon as the request is out.
        http.half_close(true).max_buf_size(limits::HEAD_BYTES);
        let unparsed = {
            let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            let ended = tokio::select! {
                biased;
                ended = connection.as_mut() => ended,
                () = self.site.until_draining() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            };
            ended.is_err_and(|error| error.is_parse())
        };
        // Closing with bytes unread would reset the connection, and take the answer with it.
        if unparsed || refused.load(Relaxed) {
            let mut sink = tokio::io::sink();
            tokio::select! {
                _ = tokio::time::timeout(limits::LINGER, tokio::io::copy(&mut stream, &mut sink)) => {}
                () = self.site.until_draining() => {}
            }
        }
    }

    async fn answer(&self, request: http::Request<Incoming>, peer: &str) -> Response {
        if request.uri().path().starts_with(ingest::PREFIX) {
            // Not through the router: an event needs none of it, and pays for all.
            ingest::take(&self.site.desk, request, peer).await
        } else {
            let Ok(response) = self.api.clone().call(request).await;
            response
        }
    }
}

//! Serves one client's TCP connection, which `server.rs` has accepted. It does the TLS handshake,
//! runs HTTP/1.1 or HTTP/2, and routes each request to `front` (topics and answers), the WebSocket endpoint
//! (`/ws`) or the API.
//!
//! A connection ends early if it is evicted (the node needs its buffers' memory), if it is idle
//! while a new connection needs a slot of `max_connections`, or if the node is draining (stopping).

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nightdesk_actors::Scope;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tower_service::Service;

use super::connection_info::{ClientStream, ConnectionInfo};
use super::metered::MeteredStream;
use super::problem::Problem;
use super::{AppState, Http, front, socket};
use crate::model::{BudgetedBytes, limits};
use crate::planted;
use crate::topics::Rejection;

/// Serves connections and routes their requests. All connections share one.
pub(super) struct ConnectionHandler {
    pub(super) app: AppState,
    /// Every route except those of `front` and `/ws`.
    pub(super) api: Router,
}

/// Lets hyper spawn its HTTP/2 request tasks in the subsystem's scope.
#[derive(Clone)]
struct ScopeExecutor(Scope<Http>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for ScopeExecutor {
    fn execute(&self, task: F) {
        self.0.spawn("request", task);
    }
}

impl ConnectionHandler {
    /// Serves a connection until it ends. `_permits` are its file descriptor and its slot, which it
    /// holds until then.
    pub(super) async fn serve_connection(
        self: Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        _permits: [OwnedSemaphorePermit; 2],
    ) {
        let _ = stream.set_nodelay(true);
        let config = &self.app.config;
        let info =
            Arc::new(ConnectionInfo::new(peer, config.tls.is_some(), &config.trusted_proxies));
        tokio::select! {
            biased;
            () = info.evicted() => {}
            () = self.choose_protocol(stream, info.clone()) => {}
        }
    }

    /// Does the TLS handshake if there is one, and then serves the HTTP version that the client
    /// uses.
    async fn choose_protocol(self: &Arc<Self>, stream: TcpStream, info: Arc<ConnectionInfo>) {
        let config = &self.app.config;
        let metered = |stream| MeteredStream::new(stream, info.clone(), &config.request_memory);
        // Boxed, so that a connection takes the memory of its own protocol only.
        if let Some(tls) = &config.tls {
            let now = self.app.clock.wall();
            let Some(acceptor) =
                stream.local_addr().ok().and_then(|local| tls.acceptor(local.ip(), now))
            else {
                return;
            };
            let handshake =
                Box::pin(timeout(limits::TLS_HANDSHAKE_TIMEOUT, acceptor.accept(metered(stream))));
            let Some(Ok(Ok(stream))) = self.unless_asked_to_close(&info, handshake).await else {
                return;
            };
            let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            self.serve_stream(Box::new(stream), is_h2, info).await;
        } else {
            let mut preface = [0; 3];
            if let Some(Ok(Ok(_))) = self
                .unless_asked_to_close(
                    &info,
                    timeout(limits::IDLE_CONNECTION_TIMEOUT, stream.peek(&mut preface)),
                )
                .await
            {
                // An HTTP/2 connection without TLS begins with "PRI * HTTP/2.0".
                self.serve_stream(metered(stream), &preface == b"PRI", info).await;
            }
        }
    }

    /// Serves HTTP, and then the WebSocket if an HTTP/1.1 request has asked for the upgrade.
    async fn serve_stream(
        self: &Arc<Self>,
        mut stream: impl ClientStream,
        is_h2: bool,
        info: Arc<ConnectionInfo>,
    ) {
        if is_h2 {
            return Box::pin(self.serve_http2(stream, info)).await;
        }
        Box::pin(self.serve_http1(&mut stream, &info)).await;
        let upgrade = info.pending_upgrade.lock().take();
        if let Some(upgrade) = upgrade {
            Box::pin(socket::serve(&self.app, &info, &mut stream, *upgrade)).await;
        }
    }

    /// Runs `work`, unless the node wants this connection closed first. Returns `None` if the node
    /// begins to stop, or if it needs a slot and this connection has been idle for `GRACE_PERIOD`.
    async fn unless_asked_to_close<T>(
        &self,
        info: &ConnectionInfo,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut draining = self.app.draining.clone();
        let asked_to_close = async {
            while !*draining.borrow_and_update()
                && draining.changed().await.is_ok()
                && info.idle_for() < limits::GRACE_PERIOD
            {}
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = asked_to_close => None,
        }
    }

    /// Runs hyper's `connection` to its end. If the node begins to stop, calls `shut_down` and lets
    /// the requests in progress finish. Returns `None` if the connection was idle and the node
    /// needed its slot.
    async fn drive<C: Future>(
        &self,
        info: &ConnectionInfo,
        mut connection: Pin<&mut C>,
        shut_down: fn(Pin<&mut C>),
    ) -> Option<C::Output> {
        let ended = self.unless_asked_to_close(info, connection.as_mut()).await;
        if ended.is_some() || !*self.app.draining.borrow() {
            return ended;
        }
        shut_down(connection.as_mut());
        Some(connection.await)
    }

    async fn serve_http1(&self, mut stream: &mut impl ClientStream, info: &ConnectionInfo) {
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.respond(request, info).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(limits::IDLE_CONNECTION_TIMEOUT);
        // Some senders shut down their half of the connection as soon as they have sent the
        // request.
        http.half_close(true).max_buf_size(limits::HEAD_BYTES);
        let Some(ended) = self
            .drive(info, pin!(http.serve_connection(TokioIo::new(&mut stream), service)), |it| {
                it.graceful_shutdown()
            })
            .await
        else {
            return;
        };
        // Discard the rest of a rejected request. Closing with bytes unread would reset the
        // connection, and the client could lose the error response.
        if ended.is_err_and(|error| error.is_parse()) || info.last_response_failed.load(Relaxed) {
            self.unless_asked_to_close(
                info,
                timeout(limits::CLOSE_LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())),
            )
            .await;
        }
    }

    async fn serve_http2(self: &Arc<Self>, stream: impl ClientStream, info: Arc<ConnectionInfo>) {
        let service = service_fn(|request| {
            let routes = self.clone();
            let info = info.clone();
            async move {
                let Ok(_slot) = routes.app.slots.try_acquire() else {
                    return Ok::<_, Infallible>(
                        Problem::from(Rejection::Overloaded).into_response(),
                    );
                };
                Ok(routes.respond(request, &info).await)
            }
        });
        let mut http = http2::Builder::new(ScopeExecutor(self.app.scope.clone()));
        http.timer(TokioTimer::new()).keep_alive_interval(limits::IDLE_CONNECTION_TIMEOUT);
        http.max_concurrent_streams(limits::HTTP2_STREAMS)
            .max_header_list_size(limits::HEAD_BYTES as u32);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        let idle = async {
            while let Some(left) = limits::IDLE_CONNECTION_TIMEOUT.checked_sub(info.idle_for()) {
                sleep(left).await;
            }
        };
        tokio::select! {
            _ = self.drive(&info, connection.as_mut(), |it| it.graceful_shutdown()) => return,
            () = idle => connection.as_mut().graceful_shutdown(),
        }
        self.unless_asked_to_close(&info, connection).await;
    }

    /// Handles one request. A panic in its handler becomes a 500 response.
    async fn respond(&self, request: http::Request<Incoming>, info: &ConnectionInfo) -> Response {
        info.touch();
        let result = self.app.scope.catch("request", self.route(request, info)).await;
        let response = result.unwrap_or_else(|_| {
            let problem = "the node has failed on this request, and its log says why; \
                what was asked may or may not have been done";
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, problem).into_response()
        });
        info.last_response_failed.store(response.status().as_u16() >= 300, Relaxed);
        response
    }

    /// Counts a response's body against `response_memory` until its last byte has been written. A
    /// small body is not counted, and a stream is counted piece by piece.
    fn count_against_budget(&self, response: Response, info: &ConnectionInfo) -> Response {
        let size = match response.body().size_hint().exact() {
            Some(size) if size > limits::UNCOUNTED_BYTES as u64 => size,
            None if response.extensions().get::<front::FromSubscriber>().is_some() => {
                return self.count_pieces(response, info);
            }
            _ => return response,
        };
        let mut buffer = self.app.config.response_memory.buffer(info.write_eviction.clone());
        buffer.resize(size as usize);
        let mut buffer = Some(buffer);
        let mut attach_buffer =
            move |data| Bytes::from_owner(BudgetedBytes { data, _permit: buffer.take() });
        let (mut head, body) = response.into_parts();
        // hyper cannot set this header, because the `map_frame` wrapper hides the body's size.
        head.headers.insert(http::header::CONTENT_LENGTH, size.into());
        let body = body.map_frame(move |frame| frame.map_data(&mut attach_buffer));
        Response::from_parts(head, axum::body::Body::new(body))
    }

    fn count_pieces(&self, response: Response, info: &ConnectionInfo) -> Response {
        let (budget, eviction) =
            (self.app.config.response_memory.clone(), info.write_eviction.clone());
        let count = move |data: Bytes| {
            let mut buffer = budget.buffer(eviction.clone());
            // A piece keeps the whole buffer that it was read into.
            buffer.resize(data.len().max(limits::READ_BUFFER_BYTES));
            Bytes::from_owner(BudgetedBytes { data, _permit: buffer })
        };
        response
            .map(|body| axum::body::Body::new(body.map_frame(move |frame| frame.map_data(&count))))
    }

    async fn route(&self, mut request: http::Request<Incoming>, info: &ConnectionInfo) -> Response {
        planted::trigger(planted::Place::Request, request.uri().path().as_bytes());
        // Events bypass the axum router. They need none of its features, and it costs time.
        if let Some(route) = front::Route::of(&self.app, &request) {
            self.count_against_budget(front::handle(&self.app, route, request, info).await, info)
        } else if request.uri().path() == socket::PATH {
            let _pending = info.begin_response();
            match Box::pin(socket::handshake(&self.app, request.into_parts().0)).await {
                Ok((response, upgrade)) => {
                    *info.pending_upgrade.lock() = Some(upgrade.into());
                    response
                }
                Err(problem) => problem.into_response(),
            }
        } else {
            // A request with a body still depends on its client, so it may count as idle.
            let _pending = request.body().is_end_stream().then(|| info.begin_response());
            let client = info.request_origin(request.headers(), &self.app.config.trusted_proxies);
            request.extensions_mut().insert(client);
            // HTTP/2 drops the handler of a client that has gone.
            let hang_up = info.hang_up.get().filter(|_| request.version() < http::Version::HTTP_2);
            request.extensions_mut().insert(hang_up.cloned().unwrap_or_default());
            let Ok(response) = self.api.clone().call(request).await;
            self.count_against_budget(response, info)
        }
    }
}

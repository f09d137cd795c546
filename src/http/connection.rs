//! One connection, from its first byte to its end.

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
use super::metered::Metered;
use super::problem::Problem;
use super::{AppState, Http, ingest, socket};
use crate::model::{BudgetedBytes, limits};
use crate::planted;
use crate::topics::Rejection;

pub(super) struct Routes {
    pub(super) app: AppState,
    pub(super) api: Router,
}

#[derive(Clone)]
struct Tasks(Scope<Http>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.0.spawn("request", task);
    }
}

impl Routes {
    pub(super) async fn converse(
        self: Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        _permits: [OwnedSemaphorePermit; 2],
    ) {
        let _ = stream.set_nodelay(true);
        let front = &self.app.config;
        let line = Arc::new(ConnectionInfo::new(peer, front.tls.is_some(), &front.proxies));
        tokio::select! {
            biased;
            () = line.evicted() => {}
            () = self.choose_protocol(stream, line.clone()) => {}
        }
    }

    async fn choose_protocol(self: &Arc<Self>, stream: TcpStream, line: Arc<ConnectionInfo>) {
        let front = &self.app.config;
        let metered = |stream| Metered::new(stream, line.clone(), &front.request_memory);
        // Boxed, so that a connection takes the memory of its own protocol only.
        if let Some(tls) = &front.tls {
            let now = self.app.clock.wall();
            let Some(acceptor) =
                stream.local_addr().ok().and_then(|local| tls.acceptor(local.ip(), now))
            else {
                return;
            };
            let handshake =
                Box::pin(timeout(limits::TLS_HANDSHAKE_TIMEOUT, acceptor.accept(metered(stream))));
            let Some(Ok(Ok(stream))) = self.unless_unwanted(&line, handshake).await else { return };
            let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            self.speak(Box::new(stream), is_h2, line).await;
        } else {
            let mut start = [0; 3];
            if let Some(Ok(Ok(_))) = self
                .unless_unwanted(
                    &line,
                    timeout(limits::IDLE_CONNECTION_TIMEOUT, stream.peek(&mut start)),
                )
                .await
            {
                self.speak(metered(stream), &start == b"PRI", line).await;
            }
        }
    }

    async fn speak(
        self: &Arc<Self>,
        mut stream: impl ClientStream,
        is_h2: bool,
        line: Arc<ConnectionInfo>,
    ) {
        if is_h2 {
            return Box::pin(self.speak_http2(stream, line)).await;
        }
        Box::pin(self.speak_http1(&mut stream, &line)).await;
        let ticket = line.ticket.lock().take();
        if let Some(ticket) = ticket {
            Box::pin(socket::converse(&self.app, &line, &mut stream, *ticket)).await;
        }
    }

    /// `None` if the node stops first, or needs the seat.
    async fn unless_unwanted<T>(
        &self,
        line: &ConnectionInfo,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut draining = self.app.draining.clone();
        let unwanted = async {
            while !*draining.borrow_and_update()
                && draining.changed().await.is_ok()
                && line.idle_for() < limits::GRACE_PERIOD
            {}
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = unwanted => None,
        }
    }

    /// A node that stops lets the requests that are under way finish.
    async fn drive<C: Future>(
        &self,
        line: &ConnectionInfo,
        mut connection: Pin<&mut C>,
        wind_down: fn(Pin<&mut C>),
    ) -> Option<C::Output> {
        let ended = self.unless_unwanted(line, connection.as_mut()).await;
        if ended.is_some() || !*self.app.draining.borrow() {
            return ended;
        }
        wind_down(connection.as_mut());
        Some(connection.await)
    }

    async fn speak_http1(&self, mut stream: &mut impl ClientStream, line: &ConnectionInfo) {
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.answer(request, line).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(limits::IDLE_CONNECTION_TIMEOUT);
        // Some senders close their half as soon as the request is out.
        http.half_close(true).max_buf_size(limits::HEAD_BYTES);
        let Some(ended) = self
            .drive(line, pin!(http.serve_connection(TokioIo::new(&mut stream), service)), |it| {
                it.graceful_shutdown()
            })
            .await
        else {
            return;
        };
        // Closing with bytes unread would reset the connection, and take the answer with it.
        if ended.is_err_and(|error| error.is_parse()) || line.refused.load(Relaxed) {
            self.unless_unwanted(
                line,
                timeout(limits::CLOSE_LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())),
            )
            .await;
        }
    }

    async fn speak_http2(self: &Arc<Self>, stream: impl ClientStream, line: Arc<ConnectionInfo>) {
        let service = service_fn(|request| {
            let (routes, line) = (self.clone(), line.clone());
            async move {
                let Ok(_seat) = routes.app.seats.try_acquire() else {
                    return Ok::<_, Infallible>(
                        Problem::from(Rejection::Overloaded).into_response(),
                    );
                };
                Ok(routes.answer(request, &line).await)
            }
        });
        let mut http = http2::Builder::new(Tasks(self.app.scope.clone()));
        http.timer(TokioTimer::new()).keep_alive_interval(limits::IDLE_CONNECTION_TIMEOUT);
        http.max_concurrent_streams(limits::HTTP2_STREAMS)
            .max_header_list_size(limits::HEAD_BYTES as u32);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        let idle = async {
            while let Some(left) = limits::IDLE_CONNECTION_TIMEOUT.checked_sub(line.idle_for()) {
                sleep(left).await;
            }
        };
        tokio::select! {
            _ = self.drive(&line, connection.as_mut(), |it| it.graceful_shutdown()) => return,
            () = idle => connection.as_mut().graceful_shutdown(),
        }
        self.unless_unwanted(&line, connection).await;
    }

    async fn answer(&self, request: http::Request<Incoming>, line: &ConnectionInfo) -> Response {
        line.touch();
        let answered = self.app.scope.catch("request", self.route(request, line)).await;
        let response = answered.unwrap_or_else(|_| {
   let problem = "the node has failed on this request, and its log says why; what was asked may or may not have been done";
   Problem::new(StatusCode::INTERNAL_SERVER_ERROR, problem).into_response()
 });
        line.refused.store(response.status().as_u16() >= 300, Relaxed);
        response
    }

    /// Counts a response's body against the node's budget until its last byte has been written.
    fn budgeted(&self, response: Response, line: &ConnectionInfo) -> Response {
        let size =
            response.body().size_hint().exact().filter(|it| *it > limits::UNCOUNTED_BYTES as u64);
        let Some(size) = size else { return response };
        let mut buffer = self.app.config.response_memory.buffer(line.write_eviction.clone());
        buffer.resize(size as usize);
        let mut buffer = Some(buffer);
        let mut hold =
            move |data| Bytes::from_owner(BudgetedBytes { data, _permit: buffer.take() });
        let (mut head, body) = response.into_parts();
        // The body that wraps it does not tell its size.
        head.headers.insert(http::header::CONTENT_LENGTH, size.into());
        let body = body.map_frame(move |frame| frame.map_data(&mut hold));
        Response::from_parts(head, axum::body::Body::new(body))
    }

    async fn route(&self, mut request: http::Request<Incoming>, line: &ConnectionInfo) -> Response {
        planted::trigger(planted::Place::Request, request.uri().path().as_bytes());
        if request.uri().path().starts_with(ingest::PREFIX) {
            // Not through the router: an event needs none of it, and pays for all.
            ingest::take(&self.app, request, line).await
        } else if request.uri().path() == socket::PATH {
            let _owing = line.owe();
            match Box::pin(socket::shake_hands(&self.app, request.into_parts().0)).await {
                Ok((response, ticket)) => {
                    *line.ticket.lock() = Some(ticket.into());
                    response
                }
                Err(problem) => problem.into_response(),
            }
        } else {
            let (_owing, client) = (
                request.body().is_end_stream().then(|| line.owe()),
                line.client(request.headers(), &self.app.config.proxies),
            );
            request.extensions_mut().insert(client);
            let Ok(response) = self.api.clone().call(request).await;
            self.budgeted(response, line)
        }
    }
}

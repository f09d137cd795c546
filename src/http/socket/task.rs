//! Answers the WebSocket handshake, and then runs one WebSocket connection. A single task reads
//! frames, drives the protocol's state machine (`market/protocol/`), polls its jobs (credential
//! checks and followed topics), and writes the frames that are queued in its outbox.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use http::StatusCode;
use nightdesk_actors::Attended;
use nightdesk_states::Event;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::job::JobResult;
use super::outbox::SocketOutbox;
use super::services::{SocketJobs, SocketServices};
use crate::http::AppState;
use crate::http::connection_info::{ClientStream, ConnectionInfo};
use crate::http::problem::Problem;
use crate::http::socket_shared::PendingUpgrade;
use crate::market::protocol::{FrameContext, ProtocolMessage, SocketProtocol, parse};
use crate::market::{ErrorCode, FrameError, GrantStatus, Outgoing, SocketGrant};
use crate::model::{Secret, limits};
use crate::topics::Rejection;

pub(in crate::http) const PATH: &str = "/ws";
/// The initial size of the read buffer. It is small, because each idle connection has one.
const READ_BUFFER_BYTES: usize = 2048;
/// How much is written before the connection is read again.
const BURST_BYTES: usize = 64 << 10;

/// Checks a WebSocket handshake, and the credential in it if there is one. Returns the 101
/// response, and what the connection needs once that has been sent.
pub(in crate::http) async fn handshake(
    app: &AppState,
    head: http::request::Parts,
) -> Result<(Response, PendingUpgrade), Problem> {
    let token = crate::http::credential::credential(&head)
        .map(|it| Secret(String::from_utf8_lossy(it).into()));
    let has_authorization = head.headers.contains_key(http::header::AUTHORIZATION);
    let response = create_response_with_body(&http::Request::from_parts(head, ()), Body::empty)
        .map_err(|error| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                format!("this route needs a WebSocket handshake over HTTP/1.1: {error}"),
            )
        })?;
    let _slot = app.sockets.slots.clone().try_acquire_owned().map_err(|_| Rejection::Overloaded)?;
    let authenticated = match token {
        None => None,
        token => match app.sockets.authenticator.authenticate(token).await {
            Ok(authenticated) => Some(authenticated),
            // Ignore a cookie that fails. A browser sends an expired cookie by itself, and the page
            // may still authenticate with an `auth` frame.
            Err(_) if !has_authorization => None,
            Err(FrameError { code: ErrorCode::Unauthorized, detail, .. }) => {
                return Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
            }
            Err(error) => return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, error.detail)),
        },
    };
    Ok((response, PendingUpgrade { authenticated, _slot }))
}

struct SocketTask<'a, S> {
    app: &'a AppState,
    info: &'a ConnectionInfo,
    websocket: WebSocketStream<&'a mut S>,
    machine: Attended<SocketProtocol>,
    outbox: Arc<SocketOutbox>,
    /// The client's identity and rights, once it has authenticated.
    grant: Option<SocketGrant>,
}

/// Runs a WebSocket connection until it ends.
pub(in crate::http) async fn serve(
    app: &AppState,
    info: &ConnectionInfo,
    stream: &mut impl ClientStream,
    PendingUpgrade { authenticated, _slot }: PendingUpgrade,
) {
    info.become_socket();
    let max_bytes = Some(limits::SOCKET_FRAME_READ_BYTES);
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(BURST_BYTES / 4)
        .max_message_size(max_bytes)
        .max_frame_size(max_bytes);
    let shared = &app.sockets;
    let outbox = Arc::new(SocketOutbox::default());
    let jobs = SocketJobs::default();
    let grant = authenticated.as_ref().map(|it| it.grant.clone());
    let services = Box::new(SocketServices { shared: shared.clone(), jobs: jobs.clone() });
    let machine = app.scope.attend(SocketProtocol {
        client_id: shared.next_client_id.fetch_add(1, Relaxed),
        outbox: outbox.clone(),
        io: services,
        rate: shared.rate,
        authenticated,
    });
    let mut socket = SocketTask {
        app,
        info,
        websocket: WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await,
        machine,
        outbox,
        grant,
    };
    socket.run(&jobs).await;
    socket.machine.dispatch(Event::Stop);
    socket.outbox.discard();
    // Discard the client's remaining bytes. Closing with bytes unread would reset the connection,
    // and the client could lose the close frame.
    let stream = socket.websocket.into_inner();
    let linger = async {
        tokio::io::AsyncWriteExt::shutdown(stream).await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    };
    tokio::select! {
        _ = Box::pin(timeout(limits::CLOSE_LINGER, linger)) => {}
        () = app.until_draining() => {}
    }
}

impl<S: ClientStream> SocketTask<'_, S> {
    fn dispatch(&mut self, message: ProtocolMessage) {
        self.machine.dispatch(Event::Message(message));
    }

    /// The connection's main loop. It returns when the connection has ended. The `Option` only
    /// allows the use of `?`, and its value has no meaning.
    async fn run(&mut self, jobs: &SocketJobs) -> Option<()> {
        let app = self.app;
        let outbox = self.outbox.clone();
        let in_flight = Arc::new(Semaphore::new(limits::SOCKET_IN_FLIGHT));
        let mut draining = pin!(app.until_draining());
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut timer_deadline = None;
        while !self.machine.has_ended() {
            if !outbox.is_empty() {
                Box::pin(self.write()).await?;
            }
            if let Some(due) = self
                .machine
                .next_deadline()
                .filter(|due| timer_deadline.replace(*due) != Some(*due))
            {
                timer.as_mut().reset(Instant::now() + due.saturating_sub(app.clock.now()));
            }
            // Each frame takes a permit until it has been handled, so the node stops reading from a
            // client that has `SOCKET_IN_FLIGHT` commands waiting for the market.
            let frame = async {
                (in_flight.clone().acquire_owned().await.ok(), self.websocket.next().await)
            };
            tokio::select! {
                (permit, frame) = frame, if !jobs.is_authenticating() => {
                    self.receive(frame?, permit).await?
                }
                () = outbox.until_not_empty() => {}
                // Read a topic's next page only after the previous one has been written.
                result = jobs.next(), if outbox.is_empty() => match result {
                    JobResult::Authenticated(authenticated) => {
                        self.grant = authenticated.as_ref().ok().map(|it| it.grant.clone());
                        self.dispatch(ProtocolMessage::Authenticated(authenticated));
                    }
                    JobResult::FollowFailed(topic, error, reference) => {
                        let context = FrameContext { reference, permit: None };
                        self.dispatch(ProtocolMessage::FollowFailed(topic, error, context));
                    }
                    JobResult::Frames(frames) => outbox.send_paced(frames),
                },
                () = &mut timer => {
                    timer_deadline = None;
                    self.machine.fire_due();
                }
                () = &mut draining => {
                    self.machine.dispatch(Event::Stop);
                    return timeout(limits::GRACE_PERIOD, Box::pin(self.write())).await.ok()?;
                }
            }
        }
        None
    }

    /// Passes an incoming frame to the state machine. Returns `None` if the connection has ended.
    async fn receive(
        &mut self,
        frame: Result<Message, Error>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Option<()> {
        if let Ok(Message::Text(_) | Message::Binary(_)) = frame {
            self.info.touch();
        }
        let message = match frame {
            Ok(Message::Text(text)) => {
                crate::planted::trigger(crate::planted::Place::Socket, text.as_bytes());
                let (reference, command) = parse(&text);
                ProtocolMessage::Frame(command, FrameContext { reference, permit })
            }
            Ok(Message::Binary(_)) => ProtocolMessage::Frame(
                Err(FrameError::from_static(ErrorCode::Malformed, "frames are JSON, as text")),
                FrameContext::default(),
            ),
            // tungstenite queues the reply itself. Flush it, so that replies cannot pile up for a
            // client that never reads. To the states, `Pong` is any sign of life.
            Ok(Message::Ping(_) | Message::Close(_)) => {
                timeout(limits::SOCKET_WRITE_TIMEOUT, self.websocket.flush()).await.ok()?.ok()?;
                ProtocolMessage::Pong
            }
            Ok(_) => ProtocolMessage::Pong,
            Err(Error::Capacity(_)) => ProtocolMessage::Unreadable(FrameError::too_large()),
            Err(
                Error::Io(_)
                | Error::ConnectionClosed
                | Error::AlreadyClosed
                | Error::Protocol(ResetWithoutClosingHandshake),
            ) => return None,
            Err(error) => ProtocolMessage::Unreadable(FrameError::new(ErrorCode::Malformed, error)),
        };
        self.dispatch(message);
        Some(())
    }

    /// Writes about `BURST_BYTES` of queued frames at most. Returns `None` if the write failed or
    /// timed out, or if it included a close frame.
    async fn write(&mut self) -> Option<()> {
        if self.outbox.has_overflowed() {
            self.dispatch(ProtocolMessage::Overflowed);
        } else if self
            .grant
            .as_ref()
            .is_some_and(|it| self.app.sockets.authenticator.grant_status(it) == GrantStatus::Ended)
        {
            // Send nothing more to a client whose credential has expired or been revoked. Any
            // message makes the states check the credential and close the connection.
            self.outbox.discard();
            self.dispatch(ProtocolMessage::Pong);
        }
        let now = self.app.clock.wall().into();
        let mut bytes = 0;
        let mut is_open = true;
        let mut buffer = self.app.config.response_memory.buffer(self.info.write_eviction.clone());
        while let Some(frame) = (bytes < BURST_BYTES).then(|| self.outbox.take()).flatten() {
            let message = match frame {
                Outgoing::Text(text) => Message::text(text),
                Outgoing::Record(record, cached) => match record.to_frame(cached, now) {
                    Some(text) => Message::text(text),
                    // The record expired while it was queued.
                    None => continue,
                },
                // The outbox has already returned this replay's records one by one.
                Outgoing::Cached(_) => continue,
                Outgoing::Ping => Message::Ping(Default::default()),
                Outgoing::Close(code, reason) => {
                    is_open = false;
                    Message::Close(Some(CloseFrame { code: code.into(), reason: reason.into() }))
                }
            };
            bytes += message.len();
            buffer.resize(bytes);
            timeout(limits::SOCKET_WRITE_TIMEOUT, self.websocket.feed(message)).await.ok()?.ok()?;
        }
        // A large frame gets one more second for each `BURST_BYTES`.
        let flush_timeout =
            limits::SOCKET_WRITE_TIMEOUT + Duration::from_secs((bytes / BURST_BYTES) as u64);
        timeout(flush_timeout, self.websocket.flush()).await.ok()?.ok().filter(|()| is_open)
    }
}

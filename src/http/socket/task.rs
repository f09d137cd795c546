//! Answers the WebSocket handshake, and then carries one connection's frames.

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
use crate::market::protocol::{PageReceipt, ProtocolMessage, SocketProtocol, parse};
use crate::market::{ErrorCode, FrameError, GrantStatus, Outgoing, SocketGrant};
use crate::model::{Secret, limits};
use crate::topics::Rejection;

pub(in crate::http) const PATH: &str = "/ws";
/// Small, since each idle connection has one.
const BUFFER_BYTES: usize = 2048;
/// How much is written before the connection is read again.
const BURST_BYTES: usize = 64 << 10;

pub(in crate::http) async fn shake_hands(
    app: &AppState,
    head: http::request::Parts,
) -> Result<(Response, PendingUpgrade), Problem> {
    let token = crate::http::credential::credential(&head)
        .map(|it| Secret(String::from_utf8_lossy(it).into()));
    let is_meant = head.headers.contains_key(http::header::AUTHORIZATION);
    let response = create_response_with_body(&http::Request::from_parts(head, ()), Body::empty)
        .map_err(|error| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                format!("this is a WebSocket, over HTTP/1.1: {error}"),
            )
        })?;
    let _seat = app.sockets.seats.clone().try_acquire_owned().map_err(|_| Rejection::Overloaded)?;
    let admission = match token {
        None => None,
        token => match app.sockets.warden.admit(token).await {
            Ok(admission) => Some(admission),
            // A browser sends an old cookie unasked, and its page may have a token.
            Err(_) if !is_meant => None,
            Err(FrameError { code: ErrorCode::Unauthorized, detail, .. }) => {
                return Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
            }
            Err(fault) => return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, fault.detail)),
        },
    };
    Ok((response, PendingUpgrade { admission, _seat }))
}

struct SocketTask<'a, S> {
    app: &'a AppState,
    line: &'a ConnectionInfo,
    wire: WebSocketStream<&'a mut S>,
    machine: Attended<SocketProtocol>,
    outbox: Arc<SocketOutbox>,
    pass: Option<SocketGrant>,
}

pub(in crate::http) async fn converse(
    app: &AppState,
    line: &ConnectionInfo,
    stream: &mut impl ClientStream,
    PendingUpgrade { admission, _seat }: PendingUpgrade,
) {
    line.become_socket();
    let most = Some(limits::SOCKET_FRAME_READ_BYTES);
    let config = WebSocketConfig::default()
        .read_buffer_size(BUFFER_BYTES)
        .write_buffer_size(BURST_BYTES / 4)
        .max_message_size(most)
        .max_frame_size(most);
    let (hall, outbox, chores) =
        (&app.sockets, Arc::new(SocketOutbox::default()), SocketJobs::default());
    let pass = admission.as_ref().map(|it| it.pass.clone());
    let venue = Box::new(SocketServices { hall: hall.clone(), chores: chores.clone() });
    let machine = app.scope.attend(SocketProtocol {
        number: hall.numbers.fetch_add(1, Relaxed),
        line: outbox.clone(),
        venue,
        rate: hall.rate,
        admission,
    });
    let mut socket = SocketTask {
        app,
        line,
        wire: WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await,
        machine,
        outbox,
        pass,
    };
    socket.carry(&chores).await;
    socket.machine.dispatch(Event::Stop);
    socket.outbox.discard();
    // Closing with bytes unread would reset the connection, and take the reason with it.
    let stream = socket.wire.into_inner();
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
    fn tell(&mut self, step: ProtocolMessage) {
        self.machine.dispatch(Event::Message(step));
    }

    async fn carry(&mut self, chores: &SocketJobs) -> Option<()> {
        let (app, outbox, places) =
            (self.app, self.outbox.clone(), Arc::new(Semaphore::new(limits::SOCKET_IN_FLIGHT)));
        let (mut draining, mut alarm, mut set_for) =
            (pin!(app.until_draining()), pin!(sleep(Duration::ZERO)), None);
        while !self.machine.has_ended() {
            if !outbox.is_empty() {
                Box::pin(self.write()).await?;
            }
            if let Some(due) =
                self.machine.next_deadline().filter(|due| set_for.replace(*due) != Some(*due))
            {
                alarm.as_mut().reset(Instant::now() + due.saturating_sub(app.clock.now()));
            }
            let frame =
                async { (places.clone().acquire_owned().await.ok(), self.wire.next().await) };
            tokio::select! {
                (room, frame) = frame, if !chores.is_admitting() => self.hear(frame?, room).await?,
                () = outbox.filled() => {}
                // The next page of a topic is read when the last has left.
                done = chores.next(), if outbox.is_empty() => match done {
                    JobResult::Admitted(admitted) => {
                        self.pass = admitted.as_ref().ok().map(|it| it.pass.clone());
                        self.tell(ProtocolMessage::Admitted(admitted));
                    }
                    JobResult::Unfollowed(topic, fault, reference) => self.tell(ProtocolMessage::Unfollowed(topic, fault, PageReceipt { reference, room: None })),
                    JobResult::Frames(frames) => outbox.send_paced(frames),
                },
                () = &mut alarm => {
                    set_for = None;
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

    async fn hear(
        &mut self,
        frame: Result<Message, Error>,
        room: Option<OwnedSemaphorePermit>,
    ) -> Option<()> {
        if let Ok(Message::Text(_) | Message::Binary(_)) = frame {
            self.line.touch();
        }
        let step = match frame {
            Ok(Message::Text(text)) => {
                crate::planted::trigger(crate::planted::Place::Socket, text.as_bytes());
                let (reference, command) = parse(&text);
                ProtocolMessage::Frame(command, PageReceipt { reference, room })
            }
            Ok(Message::Binary(_)) => ProtocolMessage::Frame(
                Err(FrameError::of(ErrorCode::Malformed, "frames are JSON, as text")),
                PageReceipt::default(),
            ),
            // Its answer is sent by the next read. The flush keeps unread ones from piling up.
            Ok(Message::Ping(_) | Message::Close(_)) => {
                timeout(limits::SOCKET_WRITE_TIMEOUT, self.wire.flush()).await.ok()?.ok()?;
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
        self.tell(step);
        Some(())
    }

    /// `None` once the connection is over.
    async fn write(&mut self) -> Option<()> {
        if self.outbox.has_overflowed() {
            self.tell(ProtocolMessage::Overflowed);
        } else if self
            .pass
            .as_ref()
            .is_some_and(|it| self.app.sockets.warden.standing(it) == GrantStatus::Ended)
        {
            // Nothing goes to a credential that has ended. Any step makes the machine see that.
            self.outbox.discard();
            self.tell(ProtocolMessage::Pong);
        }
        let (now, mut bytes, mut is_open) = (self.app.clock.wall().into(), 0, true);
        let mut buffer = self.app.config.response_memory.buffer(self.line.write_eviction.clone());
        while let Some(frame) = (bytes < BURST_BYTES).then(|| self.outbox.take()).flatten() {
            let message = match frame {
                Outgoing::Text(text) => Message::text(text),
                Outgoing::Record(record, cached) => match record.frame(cached, now) {
                    Some(text) => Message::text(text),
                    None => continue,
                },
                Outgoing::Cached(_) => continue,
                Outgoing::Ping => Message::Ping(Default::default()),
                Outgoing::Close(code, reason) => {
                    is_open = false;
                    Message::Close(Some(CloseFrame { code: code.into(), reason: reason.into() }))
                }
            };
            bytes += message.len();
            buffer.resize(bytes);
            timeout(limits::SOCKET_WRITE_TIMEOUT, self.wire.feed(message)).await.ok()?.ok()?;
        }
        let patience =
            limits::SOCKET_WRITE_TIMEOUT + Duration::from_secs((bytes / BURST_BYTES) as u64);
        timeout(patience, self.wire.flush()).await.ok()?.ok().filter(|()| is_open)
    }
}

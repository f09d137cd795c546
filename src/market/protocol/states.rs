//! The states of one WebSocket connection. They decide which frames a client may send at each
//! stage, and when the connection closes. A connection goes from `AwaitingAuth` to `Ready`, both of
//! which are children of `Connected`, and ends in `Closing`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::prelude::*;
use serde_json::json;

use super::{ClientCommand, FrameContext, ProtocolMessage, SocketProtocol, format_frame};
use crate::market::{
    AuthResult, ErrorCode, FrameError, GrantStatus, MarketClient, Outgoing, Requester,
};
use crate::model::{Name, Rate, RateLimiter, limits};

// WebSocket close codes, from RFC 6455.
const GOING_AWAY: u16 = 1001;
const PROTOCOL_ERROR: u16 = 1002;
const POLICY_VIOLATION: u16 = 1008;
const MESSAGE_TOO_BIG: u16 = 1009;

type Cx<'a, 'b> = &'a mut Context<'b, SocketProtocol>;

impl Subsystem for SocketProtocol {
    const NAME: &'static str = "socket";
    type Message = ProtocolMessage;

    fn initial(&mut self) -> Target<Self> {
        AwaitingAuth::default().into()
    }
}

impl SocketProtocol {
    /// Sends the `ok` or `error` frame for a client's frame, if it needs one.
    fn answer(&self, context: FrameContext, result: Result<(), FrameError>) {
        Outgoing::answer(context.reference, result)
            .into_iter()
            .for_each(|frame| self.outbox.send(frame));
    }
}

fn close(code: u16, reason: &'static str) -> Outcome<SocketProtocol> {
    goto(Closing(code, reason))
}

/// Handles what is the same before and after authentication: bad frames, a slow reader and a stop.
#[derive(Debug, Default)]
pub(super) struct Connected;

impl State<SocketProtocol> for Connected {
    type Parent = Top;

    fn handle(&mut self, event: Event<ProtocolMessage>, cx: Cx) -> Outcome<SocketProtocol> {
        match event {
            Message(ProtocolMessage::Frame(Err(error), context)) => {
                cx.subsystem.answer(context, Err(error))
            }
            Message(ProtocolMessage::Unreadable(error)) => {
                let code =
                    if error.code == ErrorCode::Limit { MESSAGE_TOO_BIG } else { PROTOCOL_ERROR };
                cx.subsystem.answer(FrameContext::default(), Err(error));
                return close(code, "a frame cannot be read");
            }
            Message(ProtocolMessage::Overflowed) => {
                return close(POLICY_VIOLATION, "it reads too slowly");
            }
            Message(ProtocolMessage::Pong) => {}
            Stop => return close(GOING_AWAY, "the node is stopping"),
            other => return Parent(other),
        }
        Handled
    }
}

/// The client has not authenticated yet. The field holds the frame whose credential is being
/// checked. A frame other than `auth` asks for an anonymous identity, and is carried out afterwards
/// if the node allows that.
#[derive(Debug, Default)]
pub(super) struct AwaitingAuth(pub(super) Option<(ClientCommand, FrameContext)>);

impl State<SocketProtocol> for AwaitingAuth {
    type Parent = Connected;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(limits::SOCKET_AUTH_TIMEOUT);
        if let Some(authenticated) = cx.subsystem.authenticated.take() {
            cx.raise(ProtocolMessage::Authenticated(Ok(authenticated)));
        }
    }

    fn handle(&mut self, event: Event<ProtocolMessage>, cx: Cx) -> Outcome<SocketProtocol> {
        match event {
            Message(ProtocolMessage::Frame(Ok(mut command), context)) => {
                cx.subsystem.io.authenticate(if let ClientCommand::Auth(token) = &mut command {
                    token.take()
                } else {
                    None
                });
                self.0 = Some((command, context));
            }
            Message(ProtocolMessage::Authenticated(Err(error))) => {
                cx.subsystem.answer(self.0.take().map(|it| it.1).unwrap_or_default(), Err(error))
            }
            Message(ProtocolMessage::Authenticated(Ok(AuthResult { grant, token }))) => {
                let mut ready = json!({ "identity": grant.identity.name() });
                token.into_iter().for_each(|token| ready["token"] = json!(token));
                cx.subsystem.outbox.send(Outgoing::Text(format_frame("ready", ready)));
                match self.0.take() {
                    Some((ClientCommand::Auth(_), context)) => cx.subsystem.answer(context, Ok(())),
                    Some((command, context)) => {
                        cx.raise(ProtocolMessage::Frame(Ok(command), context))
                    }
                    None => {}
                }
                let client = MarketClient {
                    id: cx.subsystem.client_id,
                    grant,
                    outbox: cx.subsystem.outbox.clone(),
                }
                .into();
                return goto(Ready {
                    client,
                    topics: BTreeSet::new(),
                    last_heard: cx.now(),
                    last_pinged: cx.now(),
                    frames: RateLimiter::default(),
                });
            }
            Timeout => return close(POLICY_VIOLATION, "it did not prove who it is in time"),
            other => return Parent(other),
        }
        Handled
    }
}

/// The client has authenticated. Its grant is checked again on every event, including a periodic
/// timeout.
pub(super) struct Ready {
    client: Arc<MarketClient>,
    /// The topics that the client follows.
    topics: BTreeSet<Name>,
    /// When the client last sent any frame, on the monotonic clock.
    last_heard: Duration,
    /// When the client was last pinged, on the same clock.
    last_pinged: Duration,
    /// Counts the client's frames against the `socket_rate` setting.
    frames: RateLimiter,
}

impl std::fmt::Debug for Ready {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Ready")
    }
}

impl Ready {
    /// Counts one frame, and returns true if it exceeds the rate limit.
    fn is_over_rate(&mut self, cx: Cx) -> bool {
        let rate =
            cx.subsystem.rate.map(|frames| Rate::with_one_second_burst(limits::SECOND / frames));
        rate.is_some_and(|rate| self.frames.try_charge(rate, cx.now()).is_err())
    }

    fn execute(
        &mut self,
        command: ClientCommand,
        context: FrameContext,
        protocol: &SocketProtocol,
    ) {
        match command {
            ClientCommand::Market(command) => protocol.io.submit(
                Requester {
                    client: self.client.clone(),
                    reference: context.reference,
                    _permit: context.permit,
                },
                command,
            ),
            ClientCommand::Follow { topic, .. }
                if self.topics.len() >= limits::SOCKET_TOPICS && !self.topics.contains(&topic) =>
            {
                protocol.answer(
                    context,
                    Err(FrameError::new(
                        ErrorCode::Limit,
                        format!("a connection follows at most {} topics", limits::SOCKET_TOPICS),
                    )),
                );
            }
            ClientCommand::Follow { topic, from, raw } => {
                self.topics.insert(topic.clone());
                protocol.io.follow(&self.client.grant, topic, from, raw, context.reference);
            }
            ClientCommand::Unfollow(topic) => {
                self.topics.remove(&topic);
                protocol.io.unfollow(&topic);
                protocol.answer(context, Ok(()));
            }
            ClientCommand::Auth(_) => protocol.answer(
                context,
                Err(FrameError::from_static(
                    ErrorCode::Conflict,
                    "this connection has already authenticated; open another to change identity",
                )),
            ),
        }
    }
}

impl State<SocketProtocol> for Ready {
    type Parent = Connected;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(limits::SOCKET_CREDENTIAL_CHECK_INTERVAL);
    }

    fn exit(&mut self, cx: Cx) {
        self.topics.iter().for_each(|topic| cx.subsystem.io.unfollow(topic));
        cx.subsystem.io.leave(self.client.id);
    }

    fn handle(&mut self, event: Event<ProtocolMessage>, cx: Cx) -> Outcome<SocketProtocol> {
        let grant_status = cx.subsystem.io.grant_status(&self.client.grant);
        if let Message(ProtocolMessage::Frame(..) | ProtocolMessage::Pong) = event {
            self.last_heard = cx.now();
        }
        match event {
            _ if grant_status == GrantStatus::Ended => {
                return close(POLICY_VIOLATION, "its credential has expired or been revoked");
            }
            Message(ProtocolMessage::Frame(_, context)) if self.is_over_rate(cx) => {
                cx.subsystem.answer(
                    context,
                    Err(FrameError::from_static(
                        ErrorCode::Limit,
                        "this connection is over its rate of frames",
                    )),
                );
            }
            Message(ProtocolMessage::Frame(Ok(_), context))
                if grant_status == GrantStatus::Unsure =>
            {
                cx.subsystem.answer(
                    context,
                    Err(FrameError::from_static(
                        ErrorCode::Unavailable,
                        "this node has no leader to confirm credentials with; try again",
                    )),
                );
            }
            Message(ProtocolMessage::Frame(Ok(command), context)) => {
                self.execute(command, context, cx.subsystem)
            }
            Message(ProtocolMessage::FollowFailed(topic, error, context)) => {
                self.topics.remove(&topic);
                cx.subsystem.answer(
                    context,
                    Err(FrameError { channel: Some(format!("topic/{topic}")), ..error }),
                );
            }
            Timeout if cx.now() >= self.last_heard + limits::SOCKET_IDLE_TIMEOUT => {
                return close(POLICY_VIOLATION, "it has been silent for too long");
            }
            Timeout => {
                if cx.now() >= self.last_pinged + limits::SOCKET_IDLE_TIMEOUT / 3 {
                    self.last_pinged = cx.now();
                    cx.subsystem.outbox.send(Outgoing::Ping);
                }
                cx.timeout(limits::SOCKET_CREDENTIAL_CHECK_INTERVAL);
            }
            other => return Parent(other),
        }
        Handled
    }
}

/// Sends a close frame with this code and reason, and ignores all further messages.
#[derive(Debug)]
pub(super) struct Closing(u16, &'static str);

impl State<SocketProtocol> for Closing {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.outbox.send(Outgoing::Close(self.0, self.1));
    }

    fn handle(&mut self, event: Event<ProtocolMessage>, _: Cx) -> Outcome<SocketProtocol> {
        if let Message(_) = event { Handled } else { Parent(event) }
    }
}

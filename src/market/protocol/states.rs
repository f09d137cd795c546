//! What a client may say and when, and why its connection ends.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::prelude::*;
use serde_json::json;

use super::{ClientCommand, PageReceipt, ProtocolMessage, SocketProtocol, frame};
use crate::market::{
    AuthResult, ErrorCode, FrameError, GrantStatus, MarketClient, Outgoing, Requester,
};
use crate::model::{Name, Rate, RateLimiter, limits};

// The codes of RFC 6455.
const GOING_AWAY: u16 = 1001;
const PROTOCOL: u16 = 1002;
const POLICY: u16 = 1008;
const TOO_BIG: u16 = 1009;

type Cx<'a, 'b> = &'a mut Context<'b, SocketProtocol>;

impl Subsystem for SocketProtocol {
    const NAME: &'static str = "socket";
    type Message = ProtocolMessage;

    fn initial(&mut self) -> Target<Self> {
        AwaitingAuth::default().into()
    }
}

impl SocketProtocol {
    fn answer(&self, receipt: PageReceipt, result: Result<(), FrameError>) {
        Outgoing::answer(receipt.reference, result)
            .into_iter()
            .for_each(|frame| self.line.send(frame));
    }
}

fn close(code: u16, reason: &'static str) -> Outcome<SocketProtocol> {
    goto(Closing(code, reason))
}

#[derive(Debug, Default)]
pub(super) struct Connected;

impl State<SocketProtocol> for Connected {
    type Parent = Top;

    fn handle(&mut self, event: Event<ProtocolMessage>, cx: Cx) -> Outcome<SocketProtocol> {
        match event {
            Message(ProtocolMessage::Frame(Err(fault), receipt)) => {
                cx.subsystem.answer(receipt, Err(fault))
            }
            Message(ProtocolMessage::Unreadable(fault)) => {
                let code = if fault.code == ErrorCode::Limit { TOO_BIG } else { PROTOCOL };
                cx.subsystem.answer(PageReceipt::default(), Err(fault));
                return close(code, "a frame cannot be read");
            }
            Message(ProtocolMessage::Overflowed) => return close(POLICY, "it reads too slowly"),
            Message(ProtocolMessage::Pong) => {}
            Stop => return close(GOING_AWAY, "the node is stopping"),
            other => return Parent(other),
        }
        Handled
    }
}

/// With the frame that is being looked into. One that is no `auth` asks to be anonymous.
#[derive(Debug, Default)]
pub(super) struct AwaitingAuth(Option<(ClientCommand, PageReceipt)>);

impl State<SocketProtocol> for AwaitingAuth {
    type Parent = Connected;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(limits::SOCKET_AUTH_TIMEOUT);
        if let Some(admission) = cx.subsystem.admission.take() {
            cx.raise(ProtocolMessage::Admitted(Ok(admission)));
        }
    }

    fn handle(&mut self, event: Event<ProtocolMessage>, cx: Cx) -> Outcome<SocketProtocol> {
        match event {
            Message(ProtocolMessage::Frame(Ok(mut command), receipt)) => {
                cx.subsystem.venue.admit(if let ClientCommand::Auth(token) = &mut command {
                    token.take()
                } else {
                    None
                });
                self.0 = Some((command, receipt));
            }
            Message(ProtocolMessage::Admitted(Err(fault))) => {
                cx.subsystem.answer(self.0.take().map(|it| it.1).unwrap_or_default(), Err(fault))
            }
            Message(ProtocolMessage::Admitted(Ok(AuthResult { pass, token }))) => {
                let mut greeting = json!({ "identity": pass.identity.name() });
                token.into_iter().for_each(|token| greeting["token"] = json!(token));
                cx.subsystem.line.send(Outgoing::Text(frame("ready", greeting)));
                match self.0.take() {
                    Some((ClientCommand::Auth(_), receipt)) => cx.subsystem.answer(receipt, Ok(())),
                    Some((command, receipt)) => {
                        cx.raise(ProtocolMessage::Frame(Ok(command), receipt))
                    }
                    None => {}
                }
                let member = MarketClient {
                    number: cx.subsystem.number,
                    pass,
                    line: cx.subsystem.line.clone(),
                }
                .into();
                return goto(Ready {
                    member,
                    topics: BTreeSet::new(),
                    heard: cx.now(),
                    pinged: cx.now(),
                    frames: RateLimiter::default(),
                });
            }
            Timeout => return close(POLICY, "it did not prove who it is in time"),
            other => return Parent(other),
        }
        Handled
    }
}

pub(super) struct Ready {
    member: Arc<MarketClient>,
    topics: BTreeSet<Name>,
    heard: Duration,
    pinged: Duration,
    /// Counts the client's frames against the `socket_rate` setting.
    frames: RateLimiter,
}

impl std::fmt::Debug for Ready {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Ready")
    }
}

impl Ready {
    fn is_over_rate(&mut self, cx: Cx) -> bool {
        let rate =
            cx.subsystem.rate.map(|frames| Rate::with_one_second_burst(limits::SECOND / frames));
        rate.is_some_and(|rate| self.frames.try_charge(rate, cx.now()).is_err())
    }

    fn obey(&mut self, command: ClientCommand, receipt: PageReceipt, client: &SocketProtocol) {
        match command {
            ClientCommand::Market(order) => client.venue.order(
                Requester {
                    member: self.member.clone(),
                    reference: receipt.reference,
                    _room: receipt.room,
                },
                order,
            ),
            ClientCommand::Follow { topic, .. }
                if self.topics.len() >= limits::SOCKET_TOPICS && !self.topics.contains(&topic) =>
            {
                client.answer(
                    receipt,
                    Err(FrameError::new(
                        ErrorCode::Limit,
                        format!("a connection follows at most {} topics", limits::SOCKET_TOPICS),
                    )),
                );
            }
            ClientCommand::Follow { topic, from, raw } => {
                self.topics.insert(topic.clone());
                client.venue.follow(&self.member.pass, topic, from, raw, receipt.reference);
            }
            ClientCommand::Unfollow(topic) => {
                self.topics.remove(&topic);
                client.venue.unfollow(&topic);
                client.answer(receipt, Ok(()));
            }
            ClientCommand::Auth(_) => client.answer(
                receipt,
                Err(FrameError::of(
                    ErrorCode::Conflict,
                    "this connection has its identity; open another",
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
        self.topics.iter().for_each(|topic| cx.subsystem.venue.unfollow(topic));
        cx.subsystem.venue.leave(self.member.number);
    }

    fn handle(&mut self, event: Event<ProtocolMessage>, cx: Cx) -> Outcome<SocketProtocol> {
        let standing = cx.subsystem.venue.standing(&self.member.pass);
        if let Message(ProtocolMessage::Frame(..) | ProtocolMessage::Pong) = event {
            self.heard = cx.now();
        }
        match event {
            _ if standing == GrantStatus::Ended => {
                return close(POLICY, "its credential has expired or been revoked");
            }
            Message(ProtocolMessage::Frame(_, receipt)) if self.is_over_rate(cx) => {
                cx.subsystem.answer(
                    receipt,
                    Err(FrameError::of(
                        ErrorCode::Limit,
                        "this connection is over its rate of frames",
                    )),
                );
            }
            Message(ProtocolMessage::Frame(Ok(_), receipt)) if standing == GrantStatus::Unsure => {
                cx.subsystem.answer(
                    receipt,
                    Err(FrameError::of(
                        ErrorCode::Unavailable,
                        "this node has no leader to confirm credentials with; try again",
                    )),
                );
            }
            Message(ProtocolMessage::Frame(Ok(command), receipt)) => {
                self.obey(command, receipt, cx.subsystem)
            }
            Message(ProtocolMessage::Unfollowed(topic, fault, receipt)) => {
                self.topics.remove(&topic);
                cx.subsystem.answer(
                    receipt,
                    Err(FrameError { channel: Some(format!("topic/{topic}")), ..fault }),
                );
            }
            Timeout if cx.now() >= self.heard + limits::SOCKET_IDLE_TIMEOUT => {
                return close(POLICY, "it has been silent for too long");
            }
            Timeout => {
                if cx.now() >= self.pinged + limits::SOCKET_IDLE_TIMEOUT / 3 {
                    self.pinged = cx.now();
                    cx.subsystem.line.send(Outgoing::Ping);
                }
                cx.timeout(limits::SOCKET_CREDENTIAL_CHECK_INTERVAL);
            }
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Closing(u16, &'static str);

impl State<SocketProtocol> for Closing {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.line.send(Outgoing::Close(self.0, self.1));
    }

    fn handle(&mut self, event: Event<ProtocolMessage>, _: Cx) -> Outcome<SocketProtocol> {
        if let Message(_) = event { Handled } else { Parent(event) }
    }
}

//! The data and messages of one WebSocket connection's state machine, and the trait through which
//! its states do I/O. `http/socket/services.rs` implements that trait.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::super::frames::ClientCommand;
use super::super::{
    AuthResult, FrameError, FrameRef, FrameSink, GrantStatus, MarketCommand, Requester, SocketGrant,
};
use crate::model::{Name, Offset, Secret};

pub(crate) struct SocketProtocol {
    /// The connection's id, which is unique on this node.
    pub(crate) client_id: u64,
    /// Queues frames for the client.
    pub(crate) outbox: Arc<dyn FrameSink>,
    pub(crate) io: Box<dyn ProtocolIo>,
    /// The most frames a second from the client, which is also the largest burst. `None` is no
    /// limit.
    pub(crate) rate: Option<u32>,
    /// Set if the WebSocket handshake had a valid credential. The first state takes it.
    pub(crate) authenticated: Option<AuthResult>,
}

#[derive(Debug)]
pub(crate) enum ProtocolMessage {
    /// The client has sent a frame, which may be invalid.
    Frame(Result<ClientCommand, FrameError>, FrameContext),
    /// The result of [`ProtocolIo::authenticate`].
    Authenticated(Result<AuthResult, FrameError>),
    /// Following this topic has failed, for example because the client may no longer read it.
    FollowFailed(Name, FrameError, FrameContext),
    /// The client has sent a control frame, such as a pong, and so is still alive.
    Pong,
    /// The client reads too slowly, so its queue of outgoing frames has overflowed. This closes the
    /// connection.
    Overflowed,
    /// A frame is too large to read, or breaks the WebSocket protocol. This closes the connection.
    Unreadable(FrameError),
}

/// What accompanies a client's frame until the frame has been answered.
#[derive(Default)]
pub(crate) struct FrameContext {
    /// The frame's `ref`, which the answer repeats.
    pub(crate) reference: FrameRef,
    /// One of the connection's `SOCKET_IN_FLIGHT` permits. The connection is not read while all of
    /// them are taken.
    pub(crate) permit: Option<OwnedSemaphorePermit>,
}

impl std::fmt::Debug for FrameContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.reference.as_ref().map_or("_", |it| it.get()))
    }
}

/// What a connection's states need from the rest of the node. No call waits: each one queues work,
/// or reads memory.
#[cfg_attr(test, mockall::automock)]
pub(crate) trait ProtocolIo: Send {
    /// Checks a credential, or asks for an anonymous identity if there is none. The result comes as
    /// `Authenticated`, and no further frame is delivered before it.
    fn authenticate(&self, token: Option<Secret>);
    /// Whether `grant` is still valid.
    fn grant_status(&self, grant: &SocketGrant) -> GrantStatus;
    /// Passes a command to the market, which answers the client directly.
    fn submit(&self, requester: Requester, command: MarketCommand);
    /// Tells the market that this client has gone.
    fn leave(&self, client_id: u64);
    /// Sends the client `ok`, and then the topic's events. A failure comes back as `FollowFailed`.
    /// The call replaces an earlier one for the same topic.
    fn follow(
        &self,
        grant: &SocketGrant,
        topic: Name,
        from: Option<Offset>,
        raw: bool,
        reference: FrameRef,
    );
    fn unfollow(&self, topic: &Name);
}

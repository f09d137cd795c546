//! The socket protocol subsystem's data, its messages, and the trait through which its states do I/O.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::super::frames::ClientCommand;
use super::super::{
    AuthResult, FrameError, FrameRef, FrameSink, GrantStatus, MarketCommand, Requester, SocketGrant,
};
use crate::model::{Name, Offset, Secret};

pub(crate) struct SocketProtocol {
    pub(crate) number: u64,
    pub(crate) line: Arc<dyn FrameSink>,
    pub(crate) venue: Box<dyn ProtocolIo>,
    /// The most frames a second, and at once.
    pub(crate) rate: Option<u32>,
    /// What the handshake has proved.
    pub(crate) admission: Option<AuthResult>,
}

#[derive(Debug)]
pub(crate) enum ProtocolMessage {
    Frame(Result<ClientCommand, FrameError>, PageReceipt),
    Admitted(Result<AuthResult, FrameError>),
    /// Following a topic has come to an end by itself.
    Unfollowed(Name, FrameError, PageReceipt),
    Pong,
    /// The rest end the connection.
    Overflowed,
    Unreadable(FrameError),
}

#[derive(Default)]
pub(crate) struct PageReceipt {
    pub(crate) reference: FrameRef,
    pub(crate) room: Option<OwnedSemaphorePermit>,
}

impl std::fmt::Debug for PageReceipt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.reference.as_ref().map_or("_", |it| it.get()))
    }
}

/// The rest of the node. A call only enqueues, or looks at memory.
#[cfg_attr(test, mockall::automock)]
pub(crate) trait ProtocolIo: Send {
    /// Answers `Admitted`, and until then no frame comes.
    fn admit(&self, token: Option<Secret>);
    fn standing(&self, pass: &SocketGrant) -> GrantStatus;
    fn order(&self, asker: Requester, order: MarketCommand);
    fn leave(&self, member: u64);
    /// Sends `ok` and the events, or answers `Unfollowed`. It replaces an earlier call for that topic.
    fn follow(
        &self,
        pass: &SocketGrant,
        topic: Name,
        from: Option<Offset>,
        raw: bool,
        reference: FrameRef,
    );
    fn unfollow(&self, topic: &Name);
}

//! The market subsystem's data, its messages, its handle, and the traits through which its states
//! do I/O. A record is a buyer's request or a supplier's offer.

use std::fmt;
use std::sync::Arc;

use nightdesk_actors::Address;
use tokio::sync::OwnedSemaphorePermit;

use super::command::MarketCommand;
use super::frames::{FrameRef, Outgoing};
use super::identity::SocketGrant;
use super::record::{MarketRecord, RecordDraft};
use super::store::PutResult;

pub(super) struct Market {
    pub(super) io: Box<dyn MarketIo>,
}

/// An authenticated WebSocket connection.
pub(crate) struct MarketClient {
    /// The connection's id, which is unique on this node.
    pub(crate) id: u64,
    pub(crate) grant: SocketGrant,
    pub(crate) outbox: Arc<dyn FrameSink>,
}

/// Queues frames for one connection. A call never waits, and a frame for a connection that has
/// ended is dropped.
#[cfg_attr(test, mockall::automock)]
pub(crate) trait FrameSink: Send + Sync {
    fn send(&self, frame: Outgoing);
}

/// The client that gave a command, with what is needed to answer it. It may be a buyer or a
/// supplier.
pub(crate) struct Requester {
    pub(crate) client: Arc<MarketClient>,
    /// The `ref` of the client's frame, which the answer repeats.
    pub(crate) reference: FrameRef,
    /// One of the connection's `SOCKET_IN_FLIGHT` permits, which is held until the command is done.
    pub(crate) _permit: Option<OwnedSemaphorePermit>,
}

#[derive(Debug)]
pub(super) enum MarketMessage {
    /// A client's command.
    Command(Requester, MarketCommand),
    /// The result of [`MarketIo::find`].
    Found(Requester, RecordDraft, Result<Vec<Arc<MarketRecord>>, String>),
    /// The result of [`MarketIo::store`].
    Stored(Requester, Arc<MarketRecord>, Result<PutResult, String>),
    /// Records from other nodes, some of which may already be known. The flag is true if they were
    /// stored earlier, and false if they have just been published.
    Arrived(Vec<Arc<MarketRecord>>, bool),
    /// The client with this id has disconnected.
    Left(u64),
}

/// Calls the store that the nodes share. No call waits: each result comes back as a message.
#[cfg_attr(test, mockall::automock)]
pub(super) trait MarketIo: Send {
    /// Fetches the records that have the draft's request id, and answers `Found`.
    fn find(&self, requester: Requester, draft: RecordDraft);
    /// Stores the record for all nodes, and answers `Stored`.
    fn store(&self, requester: Requester, record: Arc<MarketRecord>);
}

/// How connections reach the market. No call waits.
#[derive(Clone)]
pub(crate) struct MarketHandle(pub(super) Address<Market>);

impl MarketHandle {
    /// Passes on a client's command. The market answers the client directly.
    pub(crate) fn submit(&self, requester: Requester, command: MarketCommand) {
        self.0.tell(MarketMessage::Command(requester, command));
    }

    /// Ends the subscriptions of a client that has disconnected.
    pub(crate) fn leave(&self, client_id: u64) {
        self.0.tell(MarketMessage::Left(client_id));
    }
}

impl fmt::Debug for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.client.grant.identity, self.client.id)
    }
}

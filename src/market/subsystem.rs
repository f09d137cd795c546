//! The market subsystem's data, its messages, and the trait through which its states do I/O.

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
    pub(super) ledger: Box<dyn MarketIo>,
}

/// One connection that has proved who it is.
pub(crate) struct MarketClient {
    pub(crate) number: u64,
    pub(crate) pass: SocketGrant,
    pub(crate) line: Arc<dyn FrameSink>,
}

/// The way to a connection. A call only enqueues, and one that has ended takes nothing.
#[cfg_attr(test, mockall::automock)]
pub(crate) trait FrameSink: Send + Sync {
    fn send(&self, frame: Outgoing);
}

/// Who has asked. It holds one of its connection's places until it is dropped.
pub(crate) struct Requester {
    pub(crate) member: Arc<MarketClient>,
    pub(crate) reference: FrameRef,
    pub(crate) _room: Option<OwnedSemaphorePermit>,
}

#[derive(Debug)]
pub(super) enum MarketMessage {
    Order(Requester, MarketCommand),
    Found(Requester, RecordDraft, Result<Vec<Arc<MarketRecord>>, String>),
    Stored(Requester, Arc<MarketRecord>, Result<PutResult, String>),
    /// From other nodes, with whether they are old. Some may have come before.
    Arrived(Vec<Arc<MarketRecord>>, bool),
    Left(u64),
}

/// The store. A call only enqueues.
#[cfg_attr(test, mockall::automock)]
pub(super) trait MarketIo: Send {
    /// Answers `Found`, with what there is under the id of the draft's request.
    fn find(&self, asker: Requester, draft: RecordDraft);
    /// Answers `Stored`.
    fn store(&self, asker: Requester, record: Arc<MarketRecord>);
}

#[derive(Clone)]
pub(crate) struct MarketHandle(pub(super) Address<Market>);

impl MarketHandle {
    pub(crate) fn order(&self, asker: Requester, order: MarketCommand) {
        self.0.tell(MarketMessage::Order(asker, order));
    }

    pub(crate) fn leave(&self, member: u64) {
        self.0.tell(MarketMessage::Left(member));
    }
}

impl fmt::Debug for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.member.pass.identity, self.member.number)
    }
}

//! Requests and offers: short-lived records that never reach the log. Each node has all that are
//! live, so a subscriber's replay and its first new record have nothing between them.

mod frames;
mod identity;
mod in_memory;
mod in_redis;
mod jwt;
mod listeners;
pub(crate) mod protocol;
mod record;
mod states;
mod store;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

use std::fmt;
use std::sync::Arc;

use nightdesk_actors::{Address, Policy, StartError, System};
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::frames::{ErrorCode, FrameError, FrameRef, Outgoing};
pub(crate) use self::identity::{AuthResult, GrantStatus, SocketAuthenticator, SocketGrant};
pub(crate) use self::jwt::JwtIssuer;
use self::record::{MarketRecord, RecordDraft};
use self::store::{MarketStore, PutResult};
use crate::model::subject::Pattern;
use crate::network::PeerNetwork;
use crate::redis_server::RedisServer;

struct Market {
    ledger: Box<dyn MarketIo>,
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feed {
    Requests(Pattern),
    /// Those for the request with this id.
    Offers(Arc<str>),
}

#[derive(Debug)]
pub(crate) enum MarketCommand {
    Subscribe(Feed),
    Unsubscribe(Feed),
    Publish(RecordDraft),
}

/// Who has asked. It holds one of its connection's places until it is dropped.
pub(crate) struct Requester {
    pub(crate) member: Arc<MarketClient>,
    pub(crate) reference: FrameRef,
    pub(crate) _room: Option<OwnedSemaphorePermit>,
}

#[derive(Debug)]
enum MarketMessage {
    Order(Requester, MarketCommand),
    Found(Requester, RecordDraft, Result<Vec<Arc<MarketRecord>>, String>),
    Stored(Requester, Arc<MarketRecord>, Result<PutResult, String>),
    /// From other nodes, with whether they are old. Some may have come before.
    Arrived(Vec<Arc<MarketRecord>>, bool),
    Left(u64),
}

/// The store. A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait MarketIo: Send {
    /// Answers `Found`, with what there is under the id of the draft's request.
    fn find(&self, asker: Requester, draft: RecordDraft);
    /// Answers `Stored`.
    fn store(&self, asker: Requester, record: Arc<MarketRecord>);
}

#[derive(Clone)]
pub(crate) struct MarketHandle(Address<Market>);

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

/// Before the network has a peer, since records are sent to each as it is connected.
pub(crate) async fn start(
    system: &System,
    metadata: crate::storage::NodeMetadata,
    network: PeerNetwork,
    redis: Option<RedisServer>,
) -> Result<MarketHandle, StartError> {
    let store: Arc<dyn MarketStore> = match redis {
        Some(server) => Arc::new(in_redis::RedisStore::new(server, system.clock(), move || {
            metadata.identity().map(|it| it.cluster)
        })),
        None => in_memory::MemoryStore::new(system.clock(), Some(network)),
    };
    // Connections would not know that their subscriptions had gone.
    let started = system.actor().policy(Policy::Stop).start(move |scope| Market {
        ledger: Box::new(writer::StoreWriter::new(scope, store.clone())),
    });
    started.await.map(MarketHandle)
}

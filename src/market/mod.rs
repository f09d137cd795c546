//! Requests and offers: short-lived records that never reach the log. Each node has all that are
//! live, so a subscriber's replay and its first new record have nothing between them.

mod authenticator;
mod command;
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
mod subsystem;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

use std::sync::Arc;

use nightdesk_actors::{Policy, StartError, System};

pub(crate) use self::authenticator::SocketAuthenticator;
pub(crate) use self::command::{Feed, MarketCommand};
pub(crate) use self::frames::{ErrorCode, FrameError, FrameRef, Outgoing};
pub(crate) use self::identity::{AuthResult, GrantStatus, SocketGrant};
pub(crate) use self::jwt::JwtIssuer;
use self::store::MarketStore;
#[cfg(test)]
pub(crate) use self::subsystem::MockFrameSink;
#[cfg(test)]
use self::subsystem::MockMarketIo;
pub(crate) use self::subsystem::{FrameSink, MarketClient, MarketHandle, Requester};
use self::subsystem::{Market, MarketIo, MarketMessage};
use crate::network::PeerNetwork;
use crate::redis_server::RedisServer;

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

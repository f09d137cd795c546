//! The market: short-lived messages between WebSocket clients. A buyer publishes a request on a
//! subject, and suppliers answer it with offers. Requests and offers are both called records here.
//! They expire after their time to live, and never reach the log. Each node holds all live records,
//! so a new subscriber gets the stored ones and then the new ones with no gap between them.
//!
//! `states.rs` decides what is published and who receives it. The nodes share records through a
//! store (`store.rs`), which is `in_memory.rs` or `in_redis.rs`. `protocol/` is the state machine
//! of one connection, `frames.rs` has its JSON, and `authenticator.rs` checks its credential.

mod authenticator;
mod command;
#[cfg(test)]
pub(crate) mod exploration;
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

/// Starts the market. Call it before the network connects to any peer, because the in-memory store
/// learns of each peer from the event of its connection.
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
    // The actor must not restart: it would lose all subscriptions, and the clients would not know.
    let started = system.actor().policy(Policy::Stop).start(move |scope| Market {
        io: Box::new(writer::StoreWriter::new(scope, store.clone())),
    });
    started.await.map(MarketHandle)
}

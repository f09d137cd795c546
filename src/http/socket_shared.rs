//! What all WebSocket connections share, and the result of a WebSocket handshake.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::market::{AuthResult, MarketHandle, SocketAuthenticator};
use crate::topics::TopicHandles;

/// The handles and limits that every WebSocket connection uses.
pub(crate) struct SocketShared {
    pub(super) market: MarketHandle,
    pub(super) authenticator: SocketAuthenticator,
    pub(super) topics: TopicHandles,
    /// The `socket_rate` setting: the most frames a second from one client. `None` is no limit.
    pub(super) rate: Option<u32>,
    /// One permit for each open WebSocket.
    pub(super) slots: Arc<Semaphore>,
    /// The next connection's id, by which the market tells its clients apart.
    pub(super) next_client_id: AtomicU64,
}

impl SocketShared {
    /// `connections` is the node's limit on client connections. WebSockets may use only seven
    /// eighths of it. They are never closed for being idle, so they could otherwise lock senders
    /// out.
    pub(crate) fn new(
        market: MarketHandle,
        authenticator: SocketAuthenticator,
        topics: TopicHandles,
        rate: Option<u32>,
        connections: usize,
    ) -> Self {
        SocketShared {
            market,
            authenticator,
            topics,
            rate,
            slots: Semaphore::new(connections - connections / 8).into(),
            next_client_id: 0.into(),
        }
    }
}

/// A successful WebSocket handshake, whose connection has not yet switched protocol.
pub(super) struct PendingUpgrade {
    /// The client's identity, if the handshake had a valid credential.
    pub(super) authenticated: Option<AuthResult>,
    pub(super) _slot: OwnedSemaphorePermit,
}

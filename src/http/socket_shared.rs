//! What all WebSocket connections share, and the result of a WebSocket handshake.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::market::{AuthResult, MarketHandle, SocketAuthenticator};
use crate::topics::TopicHandles;

/// What all sockets share.
pub(crate) struct SocketShared {
    pub(super) exchange: MarketHandle,
    pub(super) warden: SocketAuthenticator,
    pub(super) topics: TopicHandles,
    pub(super) rate: Option<u32>,
    pub(super) seats: Arc<Semaphore>,
    pub(super) numbers: AtomicU64,
}

impl SocketShared {
    /// Sockets are never idle, so they may not take all of `connections` from senders.
    pub(crate) fn new(
        exchange: MarketHandle,
        warden: SocketAuthenticator,
        topics: TopicHandles,
        rate: Option<u32>,
        connections: usize,
    ) -> Self {
        SocketShared {
            exchange,
            warden,
            topics,
            rate,
            seats: Semaphore::new(connections - connections / 8).into(),
            numbers: 0.into(),
        }
    }
}

/// A handshake that has been answered.
pub(super) struct PendingUpgrade {
    pub(super) admission: Option<AuthResult>,
    pub(super) _seat: OwnedSemaphorePermit,
}

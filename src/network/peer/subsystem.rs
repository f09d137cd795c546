//! The data and messages of the actor that keeps this node connected to one peer, and the trait
//! through which its states do I/O.

use nightdesk_states::CancelToken;

use super::super::{ConnectError, Hello, PeerEvent};
use crate::model::NodeId;

pub(in crate::network) struct PeerLink {
    pub(super) io: Box<dyn LinkIo>,
    /// The peer's id.
    pub(super) id: NodeId,
}

#[derive(Debug)]
pub(in crate::network) enum LinkMessage {
    /// Both TLS handshakes have completed.
    Connected,
    /// The peer has sent the same hello on both connections.
    HelloReceived(Hello),
    /// The attempt has failed, or its open connections have.
    Failed(ConnectError),
    /// The peer has just connected to this node, so there is no need to wait before dialling it.
    RetryNow,
}

/// Controls the two connections to the peer, control and bulk. No method blocks.
#[cfg_attr(test, mockall::automock)]
pub(super) trait LinkIo: Send {
    /// Starts an attempt to connect. Sends `Connected` and then `HelloReceived`, and may send
    /// `Failed` at any time. The attempt ends, and its messages are dropped, when `until` is cancelled.
    fn dial(&mut self, until: CancelToken);
    /// Makes the connections available for other subsystems' calls.
    fn open(&mut self);
    /// Makes the connections unavailable again.
    fn close(&mut self);
    /// Passes `event` to the subsystems that watch the network.
    fn notify_watchers(&self, event: PeerEvent);
    /// Logs why there is no connection.
    fn warn(&self, error: &ConnectError);
}

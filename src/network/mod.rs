//! Network: the TLS connections between the nodes of a cluster. docs/cluster.md describes the protocol.
//!
//! No other code touches a peer's socket: everyone else names a peer by its [`NodeId`].
//! [`nodes`](crate::nodes) gives this subsystem its certificate and its list of peers, so nothing
//! is connected until that has started. A host can then send messages of its own to its peers.

mod api;
mod config;
mod connection;
mod frame;
mod handle;
mod hello;
mod inbound;
mod peer;
mod pem;
mod start;
mod states;
mod supervisor;
#[cfg(test)]
pub(crate) mod tests;
mod tls;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::api::{MockNetworkConsumer, MockNetworkHandle};
pub use self::api::{Network, NetworkConsumer, NetworkHandle};
pub use self::config::NetworkConfig;
pub(crate) use self::config::check_address;
pub(crate) use self::connection::CallError;
pub(crate) use self::frame::CallKind;
pub(crate) use self::handle::{Channel, PeerNetwork};
pub(crate) use self::hello::{ConnectError, Hello};
pub(crate) use self::pem::{authorities_in, client_tls};
pub use self::start::start;
pub(crate) use self::tls::{AuthorityPin, PeerCredentials, provider};
#[cfg(test)]
pub(crate) use self::transport::memory::MemoryNet;
pub(crate) use self::transport::{Listener, Stream, Transport};
use crate::model::NodeId;

/// Answers peers' calls. Calls on one lane are first polled in the order in which they were made.
pub(crate) trait PeerService: Send + Sync + 'static {
    fn call(
        self: Arc<Self>,
        caller: PeerCaller,
        route: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>>;
}

/// What is known of who is calling. Any but a member can call only [`CallKind::Petition`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PeerCaller {
    Member(NodeId),
    /// It has the cluster's secret, and is in no cluster yet.
    Certified,
    Stranger,
}

/// What the layer above is told of peers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PeerEvent {
    /// A node of this cluster has said hello, on its connection or on ours.
    Heard(Hello),
    Up(NodeId),
    Down(NodeId),
    /// Nothing listens at its address, so its process has ended. Told at each try.
    Gone(NodeId),
}

struct NetworkSubsystem {
    board: Box<dyn NetworkIo>,
}

#[derive(Debug)]
enum NetworkMessage {
    /// The services are in place.
    Listen,
    /// Whom to keep connections to, and where.
    Peers(BTreeMap<NodeId, String>),
    Heard(NodeId),
    Refused {
        from: String,
        why: String,
    },
    Ended(NodeId),
}

/// The port and the peers' actors. A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait NetworkIo: Send {
    fn listen(&mut self);
    /// `Ended` follows in time.
    fn connect(&mut self, peer: NodeId, address: &str);
    fn disconnect(&mut self, peer: NodeId);
    /// Has it try now, if it is waiting to.
    fn hurry(&self, peer: NodeId);
    fn warn(&self, from: &str, why: &str);
}

#[cfg(any(test, feature = "testing"))]
pub(crate) async fn read_payload(from: &mut &[u8]) -> std::io::Result<Bytes> {
    frame::read(from, crate::model::limits::STRANGER_FRAME_BYTES).await.map(|it| it.payload)
}

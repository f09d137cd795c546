//! The network subsystem holds the TLS connections between the nodes of a cluster. docs/cluster.md
//! describes the protocol.
//!
//! No other code touches a peer's socket: callers name a peer by its [`NodeId`](crate::NodeId).
//! [`nodes`](crate::nodes) gives this subsystem its certificate and its list of peers, so nothing
//! is connected until that has started. A host, the program that embeds the node, can then send its
//! own messages to its peers.

// `api`, `config` and `start` are the public API, and `handle` is the API for other subsystems.
// `states` and `supervisor` run one `peer` actor for each peer, which dials it.
// `connection` is the calling end of a connection, and `inbound` is the answering end.
// The protocol's layers, from the bottom, are `transport`, `tls`, `frame` and `hello`.
mod api;
mod caller;
mod config;
mod connection;
#[cfg(test)]
pub(crate) mod exploration;
mod frame;
mod handle;
mod hello;
mod inbound;
mod peer;
mod pem;
mod slots;
mod start;
mod states;
mod subsystem;
mod supervisor;
#[cfg(test)]
pub(crate) mod tests;
mod tls;
mod transport;

#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::api::{MockNetworkConsumer, MockNetworkHandle};
pub use self::api::{Network, NetworkConsumer, NetworkHandle};
pub(crate) use self::caller::PeerCaller;
pub use self::config::NetworkConfig;
pub(crate) use self::config::check_address;
pub(crate) use self::connection::CallError;
pub(crate) use self::frame::CallKind;
pub(crate) use self::handle::{Channel, PeerNetwork};
pub(crate) use self::hello::{ConnectError, Hello};
pub(crate) use self::pem::{check_subscriber_tls, client_tls_config, subscriber_tls_config};
pub use self::start::start;
#[cfg(test)]
use self::subsystem::MockNetworkIo;
use self::subsystem::{NetworkIo, NetworkMessage, NetworkSubsystem};
pub(crate) use self::subsystem::{PeerEvent, PeerService};
pub(crate) use self::tls::{AuthorityPin, PeerCredentials, crypto_provider};
#[cfg(test)]
pub(crate) use self::transport::memory::MemoryNet;
pub(crate) use self::transport::{Listener, Stream, Transport};

/// Reads one frame and returns its payload, for fuzz tests.
#[cfg(any(test, feature = "testing"))]
pub(crate) async fn read_payload(from: &mut &[u8]) -> std::io::Result<bytes::Bytes> {
    frame::read(from, crate::model::limits::UNAUTHENTICATED_FRAME_BYTES).await.map(|it| it.payload)
}

//! The network subsystem's data, its messages, and the trait through which its states do I/O. It
//! also defines how other subsystems answer peers' calls, and what they are told about peers.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::caller::PeerCaller;
use super::frame::CallKind;
use super::hello::Hello;
use crate::model::NodeId;

/// Answers peers' calls. Calls on one connection are first polled in the order in which they were
/// made, and then run concurrently. The text of an error is sent to the caller.
pub(crate) trait PeerService: Send + Sync + 'static {
    fn call(
        self: Arc<Self>,
        caller: PeerCaller,
        route: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>>;
}

/// A change in a peer's state, reported to the subsystems that watch the network.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PeerEvent {
    /// A node of this cluster has sent its hello, on an incoming or an outgoing connection.
    HelloReceived(Hello),
    /// This node's connections to the peer are open, so calls can be sent.
    Up(NodeId),
    /// Those connections have closed.
    Down(NodeId),
    /// Nothing listens at the peer's address, so its process has ended. This is reported for every
    /// refused attempt to connect.
    ConnectionRefused(NodeId),
}

pub(super) struct NetworkSubsystem {
    pub(super) io: Box<dyn NetworkIo>,
}

#[derive(Debug)]
pub(super) enum NetworkMessage {
    /// The services are registered, so connections may be accepted.
    Listen,
    /// The peers to stay connected to, with their addresses.
    SetPeers(BTreeMap<NodeId, String>),
    /// This member has connected to this node, so it is probably reachable.
    MemberConnected(NodeId),
    /// An incoming connection from the IP address `from` was closed because of an error.
    Refused { from: String, why: String },
    /// This peer's actor has ended.
    PeerActorEnded(NodeId),
}

/// Controls the peer port and the peers' actors. No method blocks.
#[cfg_attr(test, mockall::automock)]
pub(super) trait NetworkIo: Send {
    /// Starts to accept connections, if the node has a peer port.
    fn listen(&mut self);
    /// Starts an actor that stays connected to `peer`. `PeerActorEnded` arrives when it has ended.
    fn connect(&mut self, peer: NodeId, address: &str);
    /// Asks the peer's actor to stop, if there is one.
    fn disconnect(&mut self, peer: NodeId);
    /// Makes the peer's actor reconnect now, if it is waiting between attempts.
    fn retry_now(&self, peer: NodeId);
    /// Logs a refused incoming connection.
    fn warn(&self, from: &str, why: &str);
}

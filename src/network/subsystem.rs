//! The network subsystem's data, its messages, and the trait through which its states do I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::caller::PeerCaller;
use super::frame::CallKind;
use super::hello::Hello;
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

pub(super) struct NetworkSubsystem {
    pub(super) board: Box<dyn NetworkIo>,
}

#[derive(Debug)]
pub(super) enum NetworkMessage {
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
pub(super) trait NetworkIo: Send {
    fn listen(&mut self);
    /// `Ended` follows in time.
    fn connect(&mut self, peer: NodeId, address: &str);
    fn disconnect(&mut self, peer: NodeId);
    /// Has it try now, if it is waiting to.
    fn hurry(&self, peer: NodeId);
    fn warn(&self, from: &str, why: &str);
}

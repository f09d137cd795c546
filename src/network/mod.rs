//! All traffic between nodes, and the only code that touches peers' sockets. Everyone else holds
//! a [`Network`], and names a peer by its id. docs/cluster.md describes the protocol.

mod frame;
mod handle;
mod hello;
mod inbound;
mod peer;
mod pem;
mod session;
mod states;
mod switchboard;
#[cfg(test)]
pub(crate) mod tests;
mod tls;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use nightdesk_actors::{Policy, StartError, System};

pub(crate) use self::frame::Route;
pub(crate) use self::handle::{Lane, Network};
pub(crate) use self::hello::{Fault, Hello};
pub(crate) use self::pem::{authorities_in, client_tls};
pub(crate) use self::session::CallError;
pub(crate) use self::tls::{Credentials, Pin, provider};
#[cfg(test)]
pub(crate) use self::transport::memory::MemoryNet;
pub(crate) use self::transport::{Listener, Stream, Tcp, Transport};
use crate::model::NodeId;

/// Answers peers' calls. Calls on one lane are first polled in the order in which they were made.
pub(crate) trait Service: Send + Sync + 'static {
    fn call(
        self: Arc<Self>,
        caller: Caller,
        route: Route,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>>;
}

/// What is known of who is calling. Any but a member can call only [`Route::Petition`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Caller {
    Member(NodeId),
    /// It has the cluster's secret, and is in no cluster yet.
    Certified,
    Stranger,
}

/// What the layer above is told of peers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum News {
    /// A node of this cluster has said hello, on its connection or on ours.
    Heard(Hello),
    Up(NodeId),
    Down(NodeId),
    /// Nothing listens at its address, so its process has ended. Told at each try.
    Gone(NodeId),
}

struct Switch {
    board: Box<dyn Board>,
}

#[derive(Debug)]
enum Request {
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
trait Board: Send {
    fn listen(&mut self);
    /// `Ended` follows in time.
    fn connect(&mut self, peer: NodeId, address: &str);
    fn disconnect(&mut self, peer: NodeId);
    /// Has it try now, if it is waiting to.
    fn hurry(&self, peer: NodeId);
    fn warn(&self, from: &str, why: &str);
}

/// Peers are not let in before [`Network::listen`].
pub(crate) async fn start(
    system: &System,
    transport: Arc<dyn Transport>,
    listener: Option<Box<dyn Listener>>,
    me: Hello,
    strangers: usize,
) -> Result<Network, StartError> {
    let actor = system.actor().policy(Policy::Stop);
    let network = Network::new(actor.address(), transport, me);
    let (handle, mut listener) = (network.clone(), listener);
    let started = actor.start(move |scope| Switch {
        board: Box::new(switchboard::Switchboard::new(
            scope,
            handle.clone(),
            listener.take(),
            strangers,
        )),
    });
    started.await.map(|_| network)
}

#[cfg(any(test, feature = "testing"))]
pub(crate) async fn read_payload(from: &mut &[u8]) -> std::io::Result<Bytes> {
    frame::read(from, crate::model::limits::STRANGER_FRAME_BYTES).await.map(|it| it.payload)
}

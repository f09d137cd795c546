//! The public handle to the network. A host, the program that embeds the node, uses it to exchange
//! its own messages with the hosts of the other nodes.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{CallKind, Channel, NetworkConfig, PeerCaller, PeerNetwork, PeerService};
use crate::error::{Error, ErrorKind};
use crate::model::{BudgetedBytes, NodeId, Sealed, limits};

/// This node's connections to its peers. It is cheap to clone.
#[derive(Clone)]
pub struct Network {
    pub(crate) peers: PeerNetwork,
    pub(crate) config: NetworkConfig,
    pub(super) messages: Arc<HostMessages>,
}

/// What a host's states can ask of the network. No call blocks.
#[cfg_attr(feature = "mocks", mockall::automock)]
pub trait NetworkHandle: Sealed + Send + Sync {
    /// The members that this node has a connection to.
    fn connected_peers(&self) -> Vec<NodeId>;

    /// Queues a message for every [`NetworkConsumer`] on the node `to`.
    ///
    /// Messages to one peer arrive in order, and at most once. A message is lost if the connection
    /// breaks, or if the peer has no consumer. If it must not be lost, publish it to a topic
    /// instead.
    ///
    /// A payload over 1 MiB is [`ErrorKind::Invalid`]. The error is [`ErrorKind::Unavailable`] if
    /// there is no connection to `to`, or if 4 MiB are queued for it already.
    fn send(&self, to: NodeId, payload: Bytes) -> Result<(), Error>;
}

/// Receives the network's reports. Its methods must not block, because the log's replication uses
/// the same connection.
#[cfg_attr(feature = "mocks", mockall::automock)]
#[expect(unused_variables, reason = "each method does nothing by default")]
pub trait NetworkConsumer: Send + Sync + 'static {
    /// Lists the members that this node has a connection to: once at the start, and on each change.
    fn peers_changed(&self, connected: &[NodeId]) {}

    /// Delivers a message from [`NetworkHandle::send`]. The sender has shown a certificate from
    /// this cluster's authority.
    fn message_received(&self, from: NodeId, payload: Bytes) {}
}

/// The consumers of incoming messages, and the memory budgets of outgoing ones.
#[derive(Default)]
pub(super) struct HostMessages {
    /// Weak, so that dropping the future of `report_to` removes its consumer.
    consumers: Mutex<Vec<Weak<dyn NetworkConsumer>>>,
    /// One budget for each peer, in bytes, so that a stalled peer cannot hold up messages to the
    /// others.
    budgets: Mutex<BTreeMap<NodeId, Arc<Semaphore>>>,
}

impl Network {
    /// The address of the peer port, if there is one.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.config.local_address()
    }

    /// Reports to `consumer` for as long as the returned future exists. Spawn the future in your
    /// actor's scope, so that it ends with the actor.
    pub fn report_to<C: NetworkConsumer>(
        &self,
        consumer: C,
    ) -> impl Future<Output = ()> + Send + use<C> {
        let consumer: Arc<dyn NetworkConsumer> = Arc::new(consumer);
        let mut consumers = self.messages.consumers.lock();
        consumers.retain(|it| it.strong_count() > 0);
        consumers.push(Arc::downgrade(&consumer));
        let mut connected = self.peers.watch_connected();
        async move {
            loop {
                let peers = Vec::from_iter(connected.borrow_and_update().iter().copied());
                consumer.peers_changed(&peers);
                if connected.changed().await.is_err() {
                    return;
                }
            }
        }
    }

    /// Takes `bytes` from the budget of a connected peer.
    fn reserve(&self, peer: NodeId, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        let connected = self.connected_peers();
        if !connected.contains(&peer) {
            let problem = format!("there is no connection to the node {peer}");
            return Err(Error::new(ErrorKind::Unavailable, problem));
        }
        let mut budgets = self.messages.budgets.lock();
        budgets.retain(|it, _| connected.contains(it));
        let budget =
            budgets.entry(peer).or_insert_with(|| Semaphore::new(limits::HOST_QUEUE_BYTES).into());
        budget.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
            let problem = format!("too many messages are queued for the node {peer}; try again");
            Error::new(ErrorKind::Unavailable, problem)
        })
    }
}

impl Sealed for Network {}

impl NetworkHandle for Network {
    fn connected_peers(&self) -> Vec<NodeId> {
        self.peers.watch_connected().borrow().iter().copied().collect()
    }

    fn send(&self, to: NodeId, payload: Bytes) -> Result<(), Error> {
        if payload.len() > limits::HOST_MESSAGE_BYTES {
            let problem =
                format!("a message may have at most {} bytes", limits::HOST_MESSAGE_BYTES);
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        let permit = self.reserve(to, payload.len() + limits::HOST_MESSAGE_OVERHEAD_BYTES)?;
        // The permit is released with the bytes, once they have been written. The call's answer is
        // empty, so it is not awaited.
        let payload = Bytes::from_owner(BudgetedBytes { data: payload, _permit: permit });
        drop(self.peers.call(to, Channel::Bulk, CallKind::Host, vec![payload]));
        Ok(())
    }
}

impl PeerService for HostMessages {
    fn call(
        self: Arc<Self>,
        caller: PeerCaller,
        _: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        if let PeerCaller::Member(from) = caller {
            let consumers = Vec::from_iter(self.consumers.lock().iter().filter_map(Weak::upgrade));
            consumers.iter().for_each(|it| it.message_received(from, payload.clone()));
        }
        Box::pin(async { Ok(Bytes::new()) })
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").field("address", &self.local_address()).finish_non_exhaustive()
    }
}

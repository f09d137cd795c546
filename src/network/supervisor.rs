//! The I/O half of the network subsystem. On the states' orders, it starts the task that accepts
//! connections, and starts and stops the child actor that dials each peer.

use std::collections::BTreeMap;

use nightdesk_actors::{Address, Scope};

use super::peer::{LinkMessage, PeerLink};
use super::{Listener, NetworkIo, NetworkMessage, NetworkSubsystem, PeerNetwork, inbound};
use crate::model::NodeId;

pub(super) struct PeerSupervisor {
    scope: Scope<NetworkSubsystem>,
    network: PeerNetwork,
    /// `None` if the node has no peer port, or once `listen` has taken it.
    listener: Option<Box<dyn Listener>>,
    /// How many callers that are not members may be connected at once.
    max_non_members: usize,
    peers: BTreeMap<NodeId, Address<PeerLink>>,
}

impl PeerSupervisor {
    pub(super) fn new(
        scope: &Scope<NetworkSubsystem>,
        network: PeerNetwork,
        listener: Option<Box<dyn Listener>>,
        max_non_members: usize,
    ) -> Self {
        PeerSupervisor {
            scope: scope.clone(),
            network,
            listener,
            max_non_members,
            peers: BTreeMap::new(),
        }
    }
}

impl Drop for PeerSupervisor {
    fn drop(&mut self) {
        self.network.clear_callbacks();
    }
}

impl NetworkIo for PeerSupervisor {
    fn listen(&mut self) {
        if let Some(listener) = self.listener.take() {
            self.scope.spawn(
                "listener",
                inbound::accept(
                    listener,
                    self.network.clone(),
                    self.scope.clone(),
                    self.max_non_members,
                ),
            );
        }
    }

    fn connect(&mut self, peer: NodeId, address: &str) {
        let network = self.network.clone();
        let address = address.to_owned();
        let build = move |scope: &_| PeerLink::new(scope, network.clone(), peer, address.clone());
        let scope = self.scope.stopping_children_within(crate::model::limits::CHILD_STOP_TIMEOUT);
        self.peers.insert(peer, scope.child(build, NetworkMessage::PeerActorEnded(peer)));
    }

    fn disconnect(&mut self, peer: NodeId) {
        self.peers.remove(&peer).inspect(Address::stop);
    }

    fn retry_now(&self, peer: NodeId) {
        self.peers.get(&peer).inspect(|peer| _ = peer.tell(LinkMessage::RetryNow));
    }

    fn warn(&self, from: &str, why: &str) {
        tracing::warn!(from, "a connection to the peer port was refused: {why}");
    }
}

//! The states' partner.

use std::collections::BTreeMap;

use nightdesk_actors::{Address, Scope};

use super::peer::{LinkMessage, PeerLink};
use super::{Listener, NetworkIo, NetworkMessage, NetworkSubsystem, PeerNetwork, inbound};
use crate::model::NodeId;

pub(super) struct PeerSupervisor {
    scope: Scope<NetworkSubsystem>,
    network: PeerNetwork,
    listener: Option<Box<dyn Listener>>,
    /// How many callers that are not members may be connected.
    strangers: usize,
    peers: BTreeMap<NodeId, Address<PeerLink>>,
}

impl PeerSupervisor {
    pub(super) fn new(
        scope: &Scope<NetworkSubsystem>,
        network: PeerNetwork,
        listener: Option<Box<dyn Listener>>,
        strangers: usize,
    ) -> Self {
        PeerSupervisor {
            scope: scope.clone(),
            network,
            listener,
            strangers,
            peers: BTreeMap::new(),
        }
    }
}

impl Drop for PeerSupervisor {
    fn drop(&mut self) {
        self.network.release();
    }
}

impl NetworkIo for PeerSupervisor {
    fn listen(&mut self) {
        if let Some(listener) = self.listener.take() {
            self.scope.spawn(
                "listener",
                inbound::accept(listener, self.network.clone(), self.scope.clone(), self.strangers),
            );
        }
    }

    fn connect(&mut self, peer: NodeId, address: &str) {
        let (network, address) = (self.network.clone(), address.to_owned());
        let build = move |scope: &_| PeerLink::new(scope, network.clone(), peer, address.clone());
        self.peers.insert(peer, self.scope.child(build, NetworkMessage::Ended(peer)));
    }

    fn disconnect(&mut self, peer: NodeId) {
        self.peers.remove(&peer).inspect(Address::stop);
    }

    fn hurry(&self, peer: NodeId) {
        self.peers.get(&peer).inspect(|peer| _ = peer.tell(LinkMessage::Hurry));
    }

    fn warn(&self, from: &str, why: &str) {
        tracing::warn!(from, "a connection to the peer port was refused: {why}");
    }
}

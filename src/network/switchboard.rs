//! The states' partner.

use std::collections::BTreeMap;

use nightdesk_actors::{Address, Scope};

use super::peer::{Peer, Step};
use super::{Board, Listener, Network, Request, Switch, inbound};
use crate::model::NodeId;

pub(super) struct Switchboard {
    scope: Scope<Switch>,
    network: Network,
    listener: Option<Box<dyn Listener>>,
    /// How many callers that are not members may be connected.
    strangers: usize,
    peers: BTreeMap<NodeId, Address<Peer>>,
}

impl Switchboard {
    pub(super) fn new(
        scope: &Scope<Switch>,
        network: Network,
        listener: Option<Box<dyn Listener>>,
        strangers: usize,
    ) -> Self {
        Switchboard { scope: scope.clone(), network, listener, strangers, peers: BTreeMap::new() }
    }
}

impl Drop for Switchboard {
    fn drop(&mut self) {
        self.network.release();
    }
}

impl Board for Switchboard {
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
        let build = move |scope: &_| Peer::new(scope, network.clone(), peer, address.clone());
        self.peers.insert(peer, self.scope.child(build, Request::Ended(peer)));
    }

    fn disconnect(&mut self, peer: NodeId) {
        self.peers.remove(&peer).inspect(Address::stop);
    }

    fn hurry(&self, peer: NodeId) {
        self.peers.get(&peer).inspect(|peer| _ = peer.tell(Step::Hurry));
    }

    fn warn(&self, from: &str, why: &str) {
        tracing::warn!(from, "a connection to the peer port was refused: {why}");
    }
}

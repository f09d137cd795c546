//! Starts the network subsystem, which holds the connections between the nodes of a cluster.

use std::sync::Arc;

use nightdesk_actors::{Policy, System};

use super::api::HostMessages;
use super::config::BoundPort;
use super::supervisor::PeerSupervisor;
use super::{CallKind, Hello, Network, NetworkConfig, NetworkSubsystem, PeerNetwork};
use crate::error::{Error, ErrorKind};
use crate::storage::{Storage, StorageHandle};

/// Opens the peer port, if there is one. No connection is accepted before
/// [`nodes::start`](crate::nodes::start). After an error, stop `system`.
pub async fn start(
    system: &System,
    storage: &Storage,
    config: NetworkConfig,
) -> Result<Network, Error> {
    config.check()?;
    let config = config.bind()?;
    let address = config.advertise.clone().or(config.local_address().map(|it| it.to_string()));
    let mut hello = Hello::new(storage.node_id(), address.unwrap_or_default());
    hello.secrets_key = storage.store.catalog.read().keyring().ids().next();
    start_actor(&storage.with_node_clock(system), config, hello).await
}

/// Starts the subsystem's actor. [`NetworkConfig::bind`] must have been called on `config`.
pub(super) async fn start_actor(
    system: &System,
    config: NetworkConfig,
    hello: Hello,
) -> Result<Network, Error> {
    let take_listener = |port: &BoundPort| {
        let problem =
            format!("the port at {} was used by an earlier start; bind it again", port.address);
        port.listener.lock().take().ok_or_else(|| Error::new(ErrorKind::Port, problem))
    };
    let mut listener = config.port.as_deref().map(take_listener).transpose()?;
    let actor = system.actor().policy(Policy::Stop);
    let peers = PeerNetwork::new(actor.address(), config.transport.clone(), hello);
    let messages = Arc::new(HostMessages::default());
    peers.serve(&[CallKind::Host], messages.clone());
    let network = Network { peers: peers.clone(), config: config.clone(), messages };
    let started = actor.start(move |scope| NetworkSubsystem {
        io: Box::new(PeerSupervisor::new(
            scope,
            peers.clone(),
            listener.take(),
            config.max_non_members,
        )),
    });
    started.await?;
    Ok(network)
}

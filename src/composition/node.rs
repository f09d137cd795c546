//! Starts and stops a whole node. `Node::assemble` shows the order in which its subsystems start.

use std::net::SocketAddr;

use nightdesk_actors::System;

use super::Config;
#[cfg(feature = "server")]
use super::server::PendingServer;
use crate::error::{Error, ErrorKind};
use crate::fleet::RedisServer;
use crate::network::Network;
use crate::nodes::Nodes;
use crate::storage::Storage;
use crate::topics::Topics;
use crate::{fleet, network, nodes, storage, topics};

/// A running node. Dropping it asks its [`System`] to stop; [`stop`](Self::stop) also waits.
pub struct Node {
    system: System,
    network: Network,
    pub(super) nodes: Nodes,
    pub(super) topics: Topics,
    /// The address and the URL of the HTTP port, if there is one.
    endpoint: Option<(SocketAddr, String)>,
}

impl Node {
    /// Starts a node in a System of its own. One that is alone takes events when this returns. One
    /// of several holds them until there is a leader.
    ///
    /// If it fails, the port and the folder have been let go.
    pub async fn start(config: Config) -> Result<Node, Error> {
        Node::start_in(&System::new(), config).await
    }

    /// Starts a node's subsystems in a System of yours. They stop after the actors that you start
    /// later, and before those that you have started already.
    ///
    /// If it fails, `system` has been stopped.
    pub async fn start_in(system: &System, config: Config) -> Result<Node, Error> {
        // A start that is abandoned halfway leaves nothing running either.
        let mut guard = StopOnDrop(Some(system));
        match Box::pin(Node::assemble(system, config)).await {
            Ok(node) => {
                guard.0 = None;
                Ok(node)
            }
            Err(error) => Err(system.stop().await.map_or_else(Error::from, |()| error)),
        }
    }

    async fn assemble(system: &System, mut config: Config) -> Result<Node, Error> {
        // Everything that can be refused comes before the first change to a file.
        config.check()?;
        let redis = match &config.redis {
            Some(url) => Some(RedisServer::connect(url).await?),
            None => None,
        };
        #[cfg(feature = "server")]
        let server = PendingServer::bind(config.server, &mut config.network).await?;
        let network_config = config.network.bind()?;

        let storage = storage::start(system, config.storage).await?;
        let network = network::start(system, &storage, network_config).await?;
        #[cfg(feature = "server")]
        let market = super::server::start_market(system, &storage, &network, redis.clone()).await?;
        let nodes = nodes::start(system, &storage, &network, config.nodes).await?;
        let tip = fleet::start_for_log(system, &nodes, config.fleet, redis).await?;
        let topics = topics::start(system, &nodes, &tip, config.topics).await?;
        #[cfg(feature = "server")]
        let endpoint = server.start(system, &nodes, &tip, &topics, market).await?;
        #[cfg(not(feature = "server"))]
        let endpoint = None;

        if system.is_stopping() {
            return Err(Error::new(ErrorKind::Failed, "the node was stopped as it started"));
        }
        Ok(Node { system: system.clone(), network, nodes, topics, endpoint })
    }

    /// The address of the HTTP port, if there is one. If port 0 was asked for, this has the real port.
    pub fn address(&self) -> Option<SocketAddr> {
        self.endpoint.as_ref().map(|(address, _)| *address)
    }

    /// The same address with its scheme, such as `http://127.0.0.1:7410`.
    pub fn url(&self) -> Option<&str> {
        self.endpoint.as_ref().map(|(_, url)| url.as_str())
    }

    /// The handle to its topics.
    pub fn topics(&self) -> Topics {
        self.topics.clone()
    }

    /// The handle to its cluster, which says who leads.
    pub fn nodes(&self) -> Nodes {
        self.nodes.clone()
    }

    /// The handle to its connections to peers.
    pub fn network(&self) -> Network {
        self.network.clone()
    }

    /// The handle to its storage.
    pub fn storage(&self) -> Storage {
        self.nodes.storage.clone()
    }

    /// Its System. An actor that you start there stops before the node's own do.
    pub fn system(&self) -> &System {
        &self.system
    }

    /// Stops its System in order, and returns when the port and the folder have been let go.
    pub async fn stop(self) -> Result<(), Error> {
        Ok(self.system.stop().await?)
    }

    /// Waits until its System has stopped, as it does by itself after a panic.
    pub async fn stopped(&self) -> Result<(), Error> {
        Ok(self.system.stopped().await?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.system.request_stop();
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node")
            .field("address", &self.address())
            .field("system", &self.system)
            .finish()
    }
}

struct StopOnDrop<'a>(Option<&'a System>);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|system| system.request_stop());
    }
}

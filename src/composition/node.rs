//! Starts and stops a whole node. `Node::assemble` shows the order in which its subsystems start.
//! They run in a [`System`], the supervisor that stops them in the reverse order.

use std::net::SocketAddr;

use futures_util::future::BoxFuture;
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

/// A running node. Dropping it asks its [`System`] to stop. [`stop`](Self::stop) does that and also
/// waits for the stop to finish.
pub struct Node {
    system: System,
    network: Network,
    pub(super) nodes: Nodes,
    pub(super) topics: Topics,
    #[cfg(feature = "server")]
    workers: crate::delivery::workers::WorkerGateway,
    #[cfg(feature = "server")]
    handlers: crate::delivery::machines::Handlers,
    /// The address and the URL of the HTTP port, if there is one.
    endpoint: Option<(SocketAddr, String)>,
}

impl Node {
    /// Starts a node in a new System. A single node accepts events as soon as this returns. A node
    /// in a larger cluster makes events wait until there is a leader.
    ///
    /// If the start fails, the node's ports and data folder have been released.
    pub async fn start(config: Config) -> Result<Node, Error> {
        Node::start_in(&System::new(), config).await
    }

    /// Starts a node's subsystems in an existing System. They stop after the actors that you start
    /// later, and before the actors that you have already started.
    ///
    /// If the start fails, `system` has been stopped.
    pub async fn start_in(system: &System, config: Config) -> Result<Node, Error> {
        // If the caller drops this future halfway, the guard stops whatever has started.
        let mut guard = StopOnDrop(Some(system));
        match Node::assemble_boxed(system, config).await {
            Ok(node) => {
                guard.0 = None;
                Ok(node)
            }
            Err(error) => Err(system.stop().await.map_or_else(Error::from, |()| error)),
        }
    }

    /// An async function is compiled in each crate that awaits it. Behind a `dyn`, the start is compiled once, here.
    #[inline(never)]
    fn assemble_boxed(system: &System, config: Config) -> BoxFuture<'_, Result<Node, Error>> {
        Box::pin(Node::assemble(system, config))
    }

    async fn assemble(system: &System, mut config: Config) -> Result<Node, Error> {
        // Validate the settings and bind the ports first, so that a refused start changes no file.
        config.check()?;
        let redis = match &config.redis {
            Some(url) => Some(RedisServer::connect(url).await?),
            None => None,
        };
        #[cfg(feature = "server")]
        let server =
            PendingServer::bind(config.server, config.pauses_delivery, &mut config.network).await?;
        let network_config = config.network.bind()?;

        let storage = storage::start(system, config.storage).await?;
        let network = network::start(system, &storage, network_config).await?;
        #[cfg(feature = "server")]
        let market = super::server::start_market(system, &storage, &network, redis.clone()).await?;
        let nodes = nodes::start(system, &storage, &network, config.nodes).await?;
        let tip = fleet::start_for_log(system, &nodes, config.fleet, redis).await?;
        let topics = topics::start(system, &nodes, &tip, config.topics).await?;
        #[cfg(feature = "server")]
        let (workers, handlers) =
            (super::server::worker_gateway(&network, &nodes, &topics), server.handlers.clone());
        #[cfg(feature = "server")]
        let endpoint = server.start(system, &nodes, &tip, &topics, market, workers.clone()).await?;
        #[cfg(not(feature = "server"))]
        let endpoint = None;

        if system.is_stopping() {
            return Err(Error::new(
                ErrorKind::Failed,
                "the node was stopped while it was starting",
            ));
        }
        Ok(Node {
            system: system.clone(),
            network,
            nodes,
            topics,
            #[cfg(feature = "server")]
            workers,
            #[cfg(feature = "server")]
            handlers,
            endpoint,
        })
    }

    /// The address of the HTTP port, if there is one. If port 0 was requested, this has the port
    /// that was assigned.
    pub fn address(&self) -> Option<SocketAddr> {
        self.endpoint.as_ref().map(|(address, _)| *address)
    }

    /// The URL of the HTTP port, if there is one, such as `http://127.0.0.1:7410`.
    pub fn url(&self) -> Option<&str> {
        self.endpoint.as_ref().map(|(_, url)| url.as_str())
    }

    /// The handle for creating topics, and for publishing and reading events.
    pub fn topics(&self) -> Topics {
        self.topics.clone()
    }

    /// A handle for taking events from a [pull subscription](crate::NewSubscription::pull). Its calls fail if the
    /// leader runs [without delivery](Config::without_delivery).
    #[cfg(feature = "server")]
    pub fn worker(
        &self,
        topic: impl Into<String>,
        subscription: impl Into<String>,
    ) -> crate::Worker {
        crate::Worker::new(self.workers.clone(), topic.into(), subscription.into())
    }

    /// Makes `machine` the handler of a [machine subscription](crate::NewSubscription::machine), which need not exist yet.
    /// Call this on every node, because the leader runs the steps.
    ///
    /// It fails with [`ErrorKind::Conflict`] if instances are in a state that the machine's registry lacks.
    #[cfg(feature = "server")]
    pub async fn run_machine<S>(
        &self,
        topic: &str,
        subscription: &str,
        machine: crate::DurableMachine<S>,
    ) -> Result<(), Error>
    where
        S: nightdesk_states::Subsystem<Message: serde::Serialize + serde::de::DeserializeOwned>,
    {
        self.handlers.register(&self.topics.handles.reader, (topic, subscription), machine).await
    }

    /// The handle to the node's cluster, which tells which node is the leader.
    pub fn nodes(&self) -> Nodes {
        self.nodes.clone()
    }

    /// The handle to the node's connections to its peers.
    pub fn network(&self) -> Network {
        self.network.clone()
    }

    /// The handle to the node's storage.
    pub fn storage(&self) -> Storage {
        self.nodes.storage.clone()
    }

    /// The System that the node runs in. An actor that you start there stops before the node's own
    /// actors do.
    pub fn system(&self) -> &System {
        &self.system
    }

    /// Stops all actors of the node's System in order. Returns once the ports and the data folder
    /// have been released.
    pub async fn stop(self) -> Result<(), Error> {
        Ok(self.system.stop().await?)
    }

    /// Waits until the node's System has stopped, without asking it to. The System stops by itself
    /// after a subsystem panics.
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

/// Asks the System to stop when dropped, unless the field has been set to `None`.
struct StopOnDrop<'a>(Option<&'a System>);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|system| system.request_stop());
    }
}

//! The settings of a whole node: those of each subsystem, behind one builder.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::Error;
use crate::fleet::FleetConfig;
use crate::network::NetworkConfig;
use crate::nodes::NodesConfig;
use crate::storage::{StorageConfig, SyncPolicy};
use crate::topics::TopicsConfig;

/// The settings of a [`Node`](crate::Node). By default it opens no port, delivers events, and syncs
/// each event to disk before it acknowledges it.
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) storage: StorageConfig,
    pub(super) network: NetworkConfig,
    pub(super) nodes: NodesConfig,
    pub(super) fleet: FleetConfig,
    pub(super) topics: TopicsConfig,
    pub(super) redis: Option<String>,
    #[cfg(feature = "server")]
    pub(super) server: super::server::ServerSettings,
}

impl Config {
    /// Stores the data in `folder`, which is made if it does not exist.
    pub fn on_disk(folder: impl Into<PathBuf>) -> Self {
        Config::with_storage(StorageConfig::on_disk(folder))
    }

    /// Stores the data in memory, which clones of this value share.
    pub fn in_memory() -> Self {
        Config::with_storage(StorageConfig::in_memory())
    }

    #[cfg(test)]
    pub(super) fn on(disk: impl crate::storage::Disk) -> Self {
        Config::with_storage(StorageConfig::on(disk))
    }

    fn with_storage(storage: StorageConfig) -> Self {
        Config {
            storage,
            network: NetworkConfig::default(),
            nodes: NodesConfig::default(),
            fleet: FleetConfig::default(),
            topics: TopicsConfig::default(),
            redis: None,
            #[cfg(feature = "server")]
            server: Default::default(),
        }
    }

    /// Gives the user `admin` a new token at this start, as at the first, and revokes the last one
    /// that was given so. The user is made again if it has been removed.
    pub fn reset_admin_token(mut self) -> Self {
        self.topics.reset_admin_token = true;
        self
    }

    /// When what has been written is made durable.
    pub fn sync(self, sync: SyncPolicy) -> Self {
        Config { storage: self.storage.sync(sync), ..self }
    }

    /// The token of the user `admin`, if this is the first start. Without it a random one is
    /// written to `admin.token` in the data folder.
    pub fn admin_token(self, token: impl Into<String>) -> Self {
        Config { topics: self.topics.admin_token(token), ..self }
    }

    /// Takes peers' connections here. Without it the node can have no peers.
    pub fn peer_listen(self, address: SocketAddr) -> Self {
        Config { network: self.network.listen(address), ..self }
    }

    /// As [`peer_listen`](Self::peer_listen), but on a free port if that one is taken and no other
    /// setting counts on it.
    pub fn peer_listen_or_any(mut self, address: SocketAddr) -> Self {
        self.network = self.network.listen(address);
        self.network.or_any_port = true;
        self
    }

    /// The host and port at which peers reach it, if that is not where it listens.
    pub fn advertise(self, address: impl Into<String>) -> Self {
        Config { network: self.network.advertise(address), ..self }
    }

    /// Its name, in place of its id. An empty node that joins under the name of a dead member
    /// replaces that member.
    pub fn name(self, name: impl Into<String>) -> Self {
        Config { nodes: self.nodes.name(name), ..self }
    }

    /// Joins the cluster that made this token, unless the node is in one already.
    pub fn join(self, token: impl Into<String>) -> Self {
        Config { nodes: self.nodes.join(token), ..self }
    }

    /// Forms a cluster with the nodes at these addresses, or joins theirs. Each needs the same
    /// [`cluster_secret`](Self::cluster_secret).
    pub fn peers(self, addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Config { nodes: self.nodes.peers(addresses), ..self }
    }

    /// What a new cluster's authority is made from. Whoever has it can join.
    pub fn cluster_secret(self, secret: impl Into<String>) -> Self {
        Config { nodes: self.nodes.cluster_secret(secret), ..self }
    }

    /// Joins as a node that has all the data and never votes.
    pub fn learner(self) -> Self {
        Config { nodes: self.nodes.learner(), ..self }
    }

    /// How long a silent leader is waited for: 500 ms unless set. It must be more than five round
    /// trips between any two nodes, and the same on all.
    pub fn election_timeout(self, timeout: Duration) -> Self {
        Config { nodes: self.nodes.election_timeout(timeout), ..self }
    }

    /// How many bytes a second it gives a peer that catches up from it: 256 MiB unless set.
    pub fn catch_up_rate(self, bytes_a_second: u64) -> Self {
        Config { nodes: self.nodes.catch_up_rate(bytes_a_second), ..self }
    }

    /// Keeps the fleet tip, requests and offers in this Redis, in place of memory. It must be the same on all nodes.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Config { redis: Some(url.into()), ..self }
    }

    /// How long this node may hold the fleet tip back once it has gone silent: 2 s unless set.
    pub fn fleet_lease(self, lease: Duration) -> Self {
        Config { fleet: self.fleet.lease(lease), ..self }
    }

    /// Checks the settings of every subsystem, so that a wrong one is refused before a file changes.
    pub(super) fn check(&mut self) -> Result<(), Error> {
        // Peers find a node by its address in their list, so another port would not do.
        self.network.or_any_port &= self.nodes.peers.is_empty();
        self.topics.check()?;
        self.network.check()?;
        self.nodes.check(&self.network, &self.storage.entropy)?;
        Ok(self.fleet.check()?)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Config");
        fields.field("data", &self.storage.disk.describe(""));
        #[cfg(feature = "server")]
        fields.field("listen", &self.server.http.listen);
        fields.field("sync", &self.storage.sync).finish_non_exhaustive()
    }
}

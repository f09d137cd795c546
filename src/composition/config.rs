//! [`Config`], the builder for a whole node's settings. Most of its methods forward to the config
//! of one subsystem. The methods that need the `server` feature are in `server_config.rs`.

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

/// The settings of a [`Node`](crate::Node). By default the node opens no port, delivers events, and
/// syncs each event to disk before acknowledging it.
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) storage: StorageConfig,
    pub(super) network: NetworkConfig,
    pub(super) nodes: NodesConfig,
    pub(super) fleet: FleetConfig,
    pub(super) topics: TopicsConfig,
    /// The URL of the Redis server.
    pub(super) redis: Option<String>,
    pub(super) pauses_delivery: bool,
    #[cfg(feature = "server")]
    pub(super) server: super::server::ServerSettings,
}

impl Config {
    /// Stores the data in `folder`, which is created if it does not exist.
    pub fn on_disk(folder: impl Into<PathBuf>) -> Self {
        Config::with_storage(StorageConfig::on_disk(folder))
    }

    /// Stores the data in memory. Clones of this config share the data, so a node that is restarted
    /// from a clone finds it again.
    pub fn in_memory() -> Self {
        Config::with_storage(StorageConfig::in_memory())
    }

    #[cfg(test)]
    pub(super) fn on_test_disk(disk: impl crate::storage::Disk) -> Self {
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
            pauses_delivery: false,
            #[cfg(feature = "server")]
            server: Default::default(),
        }
    }

    /// Keeps the node from calling any subscriber, as a restore drill needs. With [`Node::start`](crate::Node::start),
    /// that lasts until the node stops. With [`Node::restore`](crate::Node::restore), it pauses every restored
    /// subscription until that is resumed.
    pub fn pause_delivery(self) -> Self {
        Config { pauses_delivery: true, ..self }
    }

    /// Issues a new token for the user `admin` at this start, as the first start does, and revokes
    /// the previous token that was issued this way. The user is recreated if it has been removed.
    pub fn reset_admin_token(mut self) -> Self {
        self.topics.reset_admin_token = true;
        self
    }

    /// Sets when written data is forced onto the disk.
    pub fn sync(self, sync: SyncPolicy) -> Self {
        Config { storage: self.storage.sync(sync), ..self }
    }

    /// Encrypts the secrets of topics and subscriptions with this key, once every member of the cluster has it. A key
    /// is 32 or more random ASCII characters. To rotate it, give `NEW,OLD`.
    pub fn secrets_key(self, keys: impl Into<String>) -> Self {
        Config { storage: self.storage.secrets_key(keys), ..self }
    }

    /// Sets the token of the user `admin`. This has an effect only at a cluster's first start. If
    /// it is not set, a random token is written to `admin.token` in the data folder.
    pub fn admin_token(self, token: impl Into<String>) -> Self {
        Config { topics: self.topics.admin_token(token), ..self }
    }

    /// Accepts connections from other nodes at `address`. Without this, the node can have no peers.
    pub fn peer_listen(self, address: SocketAddr) -> Self {
        Config { network: self.network.listen(address), ..self }
    }

    /// Like [`peer_listen`](Self::peer_listen), but falls back to a free port if the given one is
    /// taken. There is no fallback if [`advertise`](Self::advertise) or [`peers`](Self::peers) is
    /// set, because those depend on the port.
    pub fn peer_listen_or_any(mut self, address: SocketAddr) -> Self {
        self.network = self.network.listen(address);
        self.network.or_any_port = true;
        self
    }

    /// Sets the host and port at which peers reach this node, if that differs from the address on
    /// which it listens.
    pub fn advertise(self, address: impl Into<String>) -> Self {
        Config { network: self.network.advertise(address), ..self }
    }

    /// Sets the node's name, which defaults to its id. An empty node that joins under the name of a
    /// dead member replaces that member.
    pub fn name(self, name: impl Into<String>) -> Self {
        Config { nodes: self.nodes.name(name), ..self }
    }

    /// Joins the cluster that issued this join token, unless the node is already in a cluster.
    pub fn join(self, token: impl Into<String>) -> Self {
        Config { nodes: self.nodes.join(token), ..self }
    }

    /// Forms a cluster with the nodes at these addresses, or joins the cluster that they have
    /// formed. All of the nodes need the same [`cluster_secret`](Self::cluster_secret).
    pub fn peers(self, addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Config { nodes: self.nodes.peers(addresses), ..self }
    }

    /// Sets the secret from which a new cluster's certificate authority is derived. Anyone who has
    /// the secret can join the cluster.
    pub fn cluster_secret(self, secret: impl Into<String>) -> Self {
        Config { nodes: self.nodes.cluster_secret(secret), ..self }
    }

    /// Joins as a learner: a node that has a copy of all the data and never votes.
    pub fn learner(self) -> Self {
        Config { nodes: self.nodes.learner(), ..self }
    }

    /// Sets how long a follower waits for a silent leader before it starts an election. The default
    /// is 500 ms. It must be longer than five round trips between any two nodes, and the same on
    /// all nodes.
    pub fn election_timeout(self, timeout: Duration) -> Self {
        Config { nodes: self.nodes.election_timeout(timeout), ..self }
    }

    /// Limits the bytes per second that this node sends to a peer that is catching up. The default
    /// is 256 MiB per second.
    pub fn catch_up_rate(self, bytes_per_second: u64) -> Self {
        Config { nodes: self.nodes.catch_up_rate(bytes_per_second), ..self }
    }

    /// Stores the fleet tip (the log position from which all nodes answer reads) and the market's
    /// requests and offers in this Redis instead of in memory. All nodes must use the same Redis.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Config { redis: Some(url.into()), ..self }
    }

    /// Sets how long this node may hold the fleet tip back after it stops reporting its progress.
    /// The default is 2 s.
    pub fn fleet_lease(self, lease: Duration) -> Self {
        Config { fleet: self.fleet.lease(lease), ..self }
    }

    /// Validates the subsystems' settings, so that a wrong one is refused before any file changes.
    /// `PendingServer::bind` validates the server's.
    pub(super) fn check(&mut self) -> Result<(), Error> {
        // With a fixed list of peers, the others look for this node at its listed port only.
        self.network.or_any_port &= self.nodes.peers.is_empty();
        self.storage.keyring()?;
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

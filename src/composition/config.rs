use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::cluster_settings::ClusterSettings;
use super::http_settings::HttpSettings;
use super::{Error, ErrorKind};
use crate::model::{Entropy, SubscriberUrl, limits};
use crate::storage::{Disk, MemoryDisk, RealDisk, SyncPolicy};

/// What a [`Node`](crate::Node) is to be. Unless told otherwise it has no port, delivers, and syncs
/// before it acknowledges.
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) entropy: Entropy,
    pub(super) chunk_bytes: u64,
    pub(super) sync: SyncPolicy,
    pub(super) facing: HttpSettings,
    pub(super) budgets: super::budgets::BudgetSettings,
    pub(super) sockets: super::socket_settings::SocketSettings,
    pub(super) reset_admin_token: bool,
    pub(super) delivery: bool,
    /// The way to subscribers, if that is not TCP.
    pub(super) subscribers: Option<Arc<dyn crate::network::Transport>>,
    pub(super) admin_token: Option<String>,
    pub(super) peering: ClusterSettings,
    pub(super) redis: Option<String>,

    forward_to: Option<String>,
}

impl Config {
    /// Keeps its data in `folder`, which is made if need be.
    pub fn on_disk(folder: impl Into<PathBuf>) -> Self {
        Config::on(RealDisk(folder.into()))
    }

    /// Keeps its data in memory, which clones of this value share.
    pub fn in_memory() -> Self {
        Config::on(MemoryDisk::default())
    }

    pub(super) fn on(disk: impl Disk) -> Self {
        Config {
            disk: Arc::new(disk),
            entropy: Arc::new(rand::random),
            chunk_bytes: limits::CHUNK_BYTES,
            sync: SyncPolicy::Always,
            facing: HttpSettings::default(),
            budgets: Default::default(),
            sockets: Default::default(),
            reset_admin_token: false,
            delivery: true,
            subscribers: None,
            admin_token: None,
            peering: ClusterSettings::default(),
            redis: None,

            forward_to: None,
        }
    }

    /// Gives the user `admin` a new token at this start, as at the first, and revokes the last one
    /// that was given so. The user is made again if it has been removed.
    pub fn reset_admin_token(self) -> Self {
        Config { reset_admin_token: true, ..self }
    }

    /// When what has been written is made durable.
    pub fn sync(self, sync: SyncPolicy) -> Self {
        Config { sync, ..self }
    }

    /// The token of the user `admin`, if this is the first start. Without it a random one is
    /// written to `admin.token` in the data folder.
    pub fn admin_token(self, token: impl Into<String>) -> Self {
        Config { admin_token: Some(token.into()), ..self }
    }

    /// Makes the open topic `default` and its subscription `default` if they are missing, and
    /// points that subscription at `url`.
    pub fn forward_to(self, url: impl Into<String>) -> Self {
        Config { forward_to: Some(url.into()), ..self }
    }

    /// Leaves the delivery subsystem out. Subscriptions keep their place until a start with it.
    pub fn without_delivery(self) -> Self {
        Config { delivery: false, ..self }
    }

    /// Takes peers' connections here. Without it the node can have no peers.
    pub fn peer_listen(mut self, address: SocketAddr) -> Self {
        self.peering.listen = Some((address, false));
        self
    }

    /// As [`peer_listen`](Self::peer_listen), but on a free port if that one is taken and no other
    /// setting counts on it.
    pub fn peer_listen_or_any(mut self, address: SocketAddr) -> Self {
        self.peering.listen = Some((address, true));
        self
    }

    /// The host and port at which peers reach it, if that is not where it listens.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.peering.advertise = Some(address.into());
        self
    }

    /// Its name, in place of its id. An empty node that joins under the name of a dead member
    /// replaces that member.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.peering.name = Some(name.into());
        self
    }

    /// Joins the cluster that made this token, unless the node is in one already.
    pub fn join(mut self, token: impl Into<String>) -> Self {
        self.peering.join = Some(token.into());
        self
    }

    /// Forms a cluster with the nodes at these addresses, or joins theirs. Each needs the same
    /// [`cluster_secret`](Self::cluster_secret).
    pub fn peers(mut self, addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.peering.peers = addresses.into_iter().map(Into::into).collect();
        self
    }

    /// What a new cluster's authority is made from. Whoever has it can join.
    pub fn cluster_secret(mut self, secret: impl Into<String>) -> Self {
        self.peering.secret = Some(secret.into());
        self
    }

    /// Joins as a node that has all the data and never votes.
    pub fn learner(mut self) -> Self {
        self.peering.learner = true;
        self
    }

    /// How long a silent leader is waited for: 500 ms unless set. It must be more than five round
    /// trips between any two nodes, and the same on all.
    pub fn election_timeout(mut self, timeout: Duration) -> Self {
        self.peering.election_timeout = timeout;
        self
    }

    /// How many bytes a second it gives a peer that catches up from it: 256 MiB unless set.
    pub fn catch_up_rate(mut self, bytes_a_second: u64) -> Self {
        self.peering.catch_up_rate = bytes_a_second;
        self
    }

    /// Keeps the fleet tip, requests and offers in this Redis, in place of memory. It must be the same on all nodes.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Config { redis: Some(url.into()), ..self }
    }

    /// How long this node may hold the fleet tip back once it has gone silent: 2 s unless set.
    pub fn fleet_lease(mut self, lease: Duration) -> Self {
        self.peering.fleet_lease = lease;
        self
    }

    /// Gives the URL to forward to.
    pub(super) fn check(&self) -> Result<Option<SubscriberUrl>, Error> {
        let wrong = |problem: String| Error::new(ErrorKind::Invalid, problem);

        if self
            .admin_token
            .as_ref()
            .is_some_and(|it| it.is_empty() || !it.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(wrong(
                "admin_token: must be printable ASCII with no spaces, and not empty".into(),
            ));
        }
        self.forward_to
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|problem| wrong(format!("forward_to: {problem}")))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Config");
        fields
            .field("data", &self.disk.describe(""))
            .field("listen", &self.facing.listen)
            .field("sync", &self.sync)
            .finish_non_exhaustive()
    }
}

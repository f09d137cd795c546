//! The settings that say how a node founds or joins its cluster, and their validation. The caller
//! of `nodes::start` builds them.

use std::fmt;
use std::time::Duration;

use super::JoinMethod;
use crate::model::{Authority, Entropy, Invalid, Member, Name, limits};
use crate::network::{NetworkConfig, check_address};
use crate::storage::NodeMetadata;

/// The settings for [`start`](super::start). By default an empty node founds a cluster of one.
#[derive(Clone)]
#[must_use]
pub struct NodesConfig {
    name: Option<String>,
    join: Option<String>,
    pub(crate) peers: Vec<String>,
    pub(crate) secret: Option<String>,
    learner: bool,
    pub(super) election_timeout: Duration,
    pub(super) catch_up_rate: u64,
}

impl Default for NodesConfig {
    fn default() -> Self {
        NodesConfig {
            name: None,
            join: None,
            peers: Vec::new(),
            secret: None,
            learner: false,
            election_timeout: limits::ELECTION_TIMEOUT,
            catch_up_rate: limits::CATCH_UP_BYTES_PER_SECOND,
        }
    }
}

impl NodesConfig {
    /// Names the node. The default is its id. An empty node that joins under the name of a dead
    /// member replaces that member.
    pub fn name(self, name: impl Into<String>) -> Self {
        NodesConfig { name: Some(name.into()), ..self }
    }

    /// Joins the cluster that made this token, unless the node is in a cluster already.
    pub fn join(self, token: impl Into<String>) -> Self {
        NodesConfig { join: Some(token.into()), ..self }
    }

    /// Forms a cluster with the nodes at these addresses, or joins theirs. The list includes this
    /// node. Each node needs the same [`cluster_secret`](Self::cluster_secret).
    pub fn peers(self, addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        NodesConfig { peers: addresses.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the secret from which a new cluster's certificate authority is derived. Whoever has it
    /// can join.
    pub fn cluster_secret(self, secret: impl Into<String>) -> Self {
        NodesConfig { secret: Some(secret.into()), ..self }
    }

    /// Joins as a learner: a node that has all the data and never votes.
    pub fn learner(self) -> Self {
        NodesConfig { learner: true, ..self }
    }

    /// Sets how long followers wait for a silent leader. The default is 500 ms. It must be more
    /// than five round trips between any two nodes, and the same on all nodes.
    pub fn election_timeout(self, timeout: Duration) -> Self {
        NodesConfig { election_timeout: timeout, ..self }
    }

    /// Sets how fast this node sends chunks of its log to a peer that is catching up. The default
    /// is 256 MiB/s.
    pub fn catch_up_rate(self, bytes_per_second: u64) -> Self {
        NodesConfig { catch_up_rate: bytes_per_second, ..self }
    }

    /// Validates these settings, both alone and against the network's. Returns how the node gets
    /// into a cluster if it is in none.
    pub(crate) fn check(
        &self,
        network: &NetworkConfig,
        entropy: &Entropy,
    ) -> Result<JoinMethod, Invalid> {
        self.peers.iter().try_for_each(|address| check_address("peers", address))?;
        self.name.iter().try_for_each(|name| {
            name.parse::<Name>().map_err(|problem| Invalid::new("name", problem))?.check()
        })?;
        Invalid::unless(
            limits::ELECTION_TIMEOUTS.contains(&self.election_timeout),
            "election_timeout",
            "must be 50ms to 60s",
        )?;
        Invalid::unless(
            self.catch_up_rate >= limits::PIECE_BYTES as u64,
            "catch_up_rate",
            format!("must be at least {}", limits::PIECE_BYTES),
        )?;
        let is_alone = self.join.is_none() && self.peers.is_empty();
        Invalid::unless(
            is_alone || network.listen.is_some(),
            "peer_listen",
            "a node that has peers needs it",
        )?;
        let is_wildcard = network.listen.is_some_and(|it| it.ip().is_unspecified());
        Invalid::unless(
            !is_wildcard || network.advertise.is_some() || !self.peers.is_empty(),
            "advertise",
            "peer_listen is a wildcard, so say where peers reach this node",
        )?;
        let authority =
            self.secret.as_deref().filter(|secret| !secret.is_empty()).map(Authority::from_secret);
        match (&self.join, &self.peers[..], authority) {
            (Some(_), [_, ..], _) => {
                Err(Invalid::new("join", "give either this or peers, not both"))
            }
            (Some(token), [], _) => Ok(JoinMethod::Invited(
                token.parse().map_err(|problem| Invalid::new("join", problem))?,
            )),
            (None, [], _) if self.learner => {
                Err(Invalid::new("learner", "a learner needs a cluster to join"))
            }
            (None, [], authority) => {
                Ok(JoinMethod::Alone(authority.unwrap_or_else(|| Authority::random(entropy))))
            }
            (None, _, None) => Err(Invalid::new(
                "peers",
                "it needs the same cluster_secret (NIGHTDESK_CLUSTER_SECRET) on each node",
            )),
            (None, _, Some(authority)) => Ok(JoinMethod::Peers {
                addresses: self.peers.clone(),
                authority,
                advertised: network.advertise.is_some(),
            }),
        }
    }

    pub(crate) fn name_or_id(&self, metadata: &NodeMetadata) -> String {
        self.name.clone().unwrap_or_else(|| metadata.node().to_string())
    }

    /// How this node describes itself to its peers.
    pub(super) fn member(
        &self,
        metadata: &NodeMetadata,
        network: &NetworkConfig,
    ) -> Result<Member, Invalid> {
        let address = match (&network.advertise, network.local_address(), metadata.identity()) {
            (Some(address), ..) => address.clone(),
            // A node that listens on a wildcard found its address in `peers` when it joined.
            (None, Some(bound), Some(identity)) if bound.ip().is_unspecified() => {
                let problem =
                    "peers no longer has this node's address, so say where peers reach it";
                Invalid::unless(self.peers.contains(&identity.address), "advertise", problem)?;
                identity.address
            }
            (None, bound, _) => bound.map(|it| it.to_string()).unwrap_or_default(),
        };
        Ok(Member { address, name: self.name_or_id(metadata), learner: self.learner })
    }
}

impl fmt::Debug for NodesConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodesConfig")
            .field("name", &self.name)
            .field("peers", &self.peers)
            .finish_non_exhaustive()
    }
}

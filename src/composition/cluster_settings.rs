//! The settings that make a node one of several.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Error, ErrorKind};
use crate::model::{Authority, Entropy, Invalid, Member, Name, limits};
use crate::network::{Listener, Tcp, Transport};
use crate::nodes::JoinMethod;
use crate::storage::Store;

type BoundListener = (Box<dyn Listener>, SocketAddr);

#[derive(Clone)]
pub(super) struct ClusterSettings {
    pub(super) transport: Arc<dyn Transport>,
    /// With whether a free port will do if that one is taken.
    pub(super) listen: Option<(SocketAddr, bool)>,
    pub(super) advertise: Option<String>,
    pub(super) name: Option<String>,
    pub(super) join: Option<String>,
    pub(super) peers: Vec<String>,
    pub(super) secret: Option<String>,
    pub(super) learner: bool,
    pub(super) election_timeout: Duration,
    pub(super) catch_up_rate: u64,
    pub(super) fleet_lease: Duration,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        let (listen, advertise, name, join, peers, secret, learner) = Default::default();
        ClusterSettings {
            transport: Arc::new(Tcp),
            listen,
            advertise,
            name,
            join,
            peers,
            secret,
            learner,
            election_timeout: limits::ELECTION_TIMEOUT,
            catch_up_rate: limits::CATCH_UP_BYTES_A_SECOND,
            fleet_lease: limits::FLEET_LEASE,
        }
    }
}

fn check_address(field: &str, text: &str) -> Result<(), Invalid> {
    let authority =
        text.parse::<http::uri::Authority>().ok().filter(|_| !text.contains(['@', ',']));
    let reachable = |it: &http::uri::Authority| {
        it.port_u16() > Some(0) && !["", "0.0.0.0", "[::]"].contains(&it.host())
    };
    let problem = || {
        Invalid::new(
            field,
            format!(
                "{text:?} is not a host and port that a peer could reach, such as 10.0.0.1:7411"
            ),
        )
    };
    authority.filter(reachable).map(drop).ok_or_else(problem)
}

impl ClusterSettings {
    pub(super) fn check(&self, entropy: &Entropy) -> Result<JoinMethod, Invalid> {
        self.advertise.iter().try_for_each(|address| check_address("advertise", address))?;
        self.peers.iter().try_for_each(|address| check_address("peers", address))?;
        self.name.iter().try_for_each(|name| {
            name.parse::<Name>().map_err(|problem| Invalid::new("name", problem))?.check()
        })?;
        if !(Duration::from_millis(50)..=Duration::from_secs(60)).contains(&self.election_timeout) {
            return Err(Invalid::new("election_timeout", "must be 50ms to 60s"));
        }
        if !(Duration::from_millis(100)..=Duration::from_secs(60)).contains(&self.fleet_lease) {
            return Err(Invalid::new("fleet_lease", "must be 100ms to 60s"));
        }
        if self.catch_up_rate < limits::PIECE_BYTES as u64 {
            return Err(Invalid::new(
                "catch_up_rate",
                format!("must be at least {}", limits::PIECE_BYTES),
            ));
        }
        let (alone, wildcard) = (
            self.join.is_none() && self.peers.is_empty(),
            self.listen.is_some_and(|(it, _)| it.ip().is_unspecified()),
        );
        if !alone && self.listen.is_none() {
            return Err(Invalid::new("peer_listen", "a node of several needs it"));
        }
        if wildcard && self.advertise.is_none() && self.peers.is_empty() {
            return Err(Invalid::new(
                "advertise",
                "peer_listen is a wildcard, so say where peers reach this node",
            ));
        }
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
                advertised: self.advertise.is_some(),
            }),
        }
    }

    pub(super) fn bind(&self) -> Result<Option<BoundListener>, Error> {
        let Some((address, or_any)) = self.listen else { return Ok(None) };
        let bound = match self.transport.listen(address) {
            Err(_) if or_any && self.peers.is_empty() && self.advertise.is_none() => {
                tracing::info!("{address} is taken, so peers get a free port");
                self.transport.listen(SocketAddr::new(address.ip(), 0))
            }
            bound => bound,
        };
        bound.map(Some).map_err(|error| {
            Error::new(ErrorKind::Port, format!("cannot listen for peers on {address}: {error}"))
        })
    }

    pub(super) fn name(&self, store: &Store) -> String {
        self.name.clone().unwrap_or_else(|| store.node().to_string())
    }

    pub(super) fn member(
        &self,
        store: &Store,
        bound: Option<SocketAddr>,
    ) -> Result<Member, Invalid> {
        let address = match (&self.advertise, bound, store.identity()) {
            (Some(address), ..) => address.clone(),
            // It found itself in the list when it joined.
            (None, Some(bound), Some(identity)) if bound.ip().is_unspecified() => {
                let unlisted = || {
                    Invalid::new(
                        "advertise",
                        "peers no longer has this node's address, so say where peers reach it",
                    )
                };
                Some(identity.address).filter(|it| self.peers.contains(it)).ok_or_else(unlisted)?
            }
            (None, bound, _) => bound.map(|it| it.to_string()).unwrap_or_default(),
        };
        Ok(Member { address, name: self.name(store), learner: self.learner })
    }
}

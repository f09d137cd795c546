//! The settings of the network subsystem, and the binding of the peer port.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::transport::{Listener, Tcp, Transport};
use crate::error::{Error, ErrorKind};
use crate::model::{Invalid, limits};

/// The settings for [`start`](super::start). By default there is no port, and so there can be no
/// peers.
#[derive(Clone)]
#[must_use]
pub struct NetworkConfig {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) listen: Option<SocketAddr>,
    /// Whether to fall back to a free port if `listen` cannot be bound and `advertise` is not set.
    pub(crate) or_any_port: bool,
    pub(crate) advertise: Option<String>,
    /// How many callers that are not members may be connected at once.
    pub(crate) max_non_members: usize,
    /// `None` until [`bind`](Self::bind) has opened the port.
    pub(super) port: Option<Arc<BoundPort>>,
}

/// A port that [`NetworkConfig::bind`] has opened.
pub(super) struct BoundPort {
    pub(super) address: SocketAddr,
    /// `None` once [`start`](super::start) has taken the listener.
    pub(super) listener: Mutex<Option<Box<dyn Listener>>>,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        NetworkConfig {
            transport: Arc::new(Tcp),
            listen: None,
            or_any_port: false,
            advertise: None,
            max_non_members: limits::UNAUTHENTICATED_PEER_CONNECTIONS,
            port: None,
        }
    }
}

impl NetworkConfig {
    /// Accepts peers' connections at `address`. Port 0 picks a free port.
    pub fn listen(self, address: SocketAddr) -> Self {
        NetworkConfig { listen: Some(address), or_any_port: false, port: None, ..self }
    }

    /// Sets the host and port at which peers reach this node, if that is not where it listens.
    pub fn advertise(self, address: impl Into<String>) -> Self {
        NetworkConfig { advertise: Some(address.into()), ..self }
    }

    /// Opens the port now, instead of at the start. You then learn that the port is in use before
    /// anything else has started, and can read the [`local_address`](Self::local_address).
    pub fn bind(self) -> Result<Self, Error> {
        let Some(wanted) = self.listen.filter(|_| self.port.is_none()) else { return Ok(self) };
        let bound = match self.transport.listen(wanted) {
            Err(_) if self.or_any_port && self.advertise.is_none() => {
                tracing::info!("{wanted} is in use, so this node listens for peers on a free port");
                self.transport.listen(SocketAddr::new(wanted.ip(), 0))
            }
            bound => bound,
        };
        let (listener, address) = bound.map_err(|error| {
            Error::new(ErrorKind::Port, format!("cannot listen for peers on {wanted}: {error}"))
        })?;
        let port = BoundPort { address, listener: Some(listener).into() };
        Ok(NetworkConfig { port: Some(port.into()), ..self })
    }

    /// The address of the port, once [`bind`](Self::bind) has opened it.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.port.as_ref().map(|port| port.address)
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        self.advertise.iter().try_for_each(|address| check_address("advertise", address))
    }
}

impl fmt::Debug for NetworkConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NetworkConfig")
            .field("listen", &self.listen)
            .field("advertise", &self.advertise)
            .finish_non_exhaustive()
    }
}

/// Checks that the setting `field` holds a host and a port that a peer could connect to.
pub(crate) fn check_address(field: &str, text: &str) -> Result<(), Invalid> {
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

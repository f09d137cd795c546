//! Opens TCP or TLS connections to subscribers, for the connection pool.
//!
//! A *guarded* subscription, such as one whose owner is not an admin, may reach only public
//! addresses and networks that the operator allows. The check is part of the DNS lookup, so the
//! addresses that are checked are exactly the ones that are dialled.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use rustls::{ClientConfig, RootCertStore};
use tower_service::Service;

use crate::model::{AllowedNetworks, SubscriptionSpec};
use crate::network::{Stream, Transport};

pub(super) type DialError = Box<dyn Error + Send + Sync>;

/// Opens connections for all subscriptions of a node.
#[derive(Clone)]
pub(crate) struct Connectors {
    /// The default TLS settings for `http` URLs and for `https` URLs, each built on first use. Only
    /// the second loads the system's certificate authorities.
    tls: Arc<[OnceLock<Arc<ClientConfig>>; 2]>,
    /// The networks that a guarded subscription may reach, besides public addresses.
    member_networks: AllowedNetworks,
    /// Replaces TCP in a simulation.
    transport: Option<Arc<dyn Transport>>,
}

/// A DNS resolver that returns only public addresses and those in the given networks. With `None`,
/// it allows every address.
#[derive(Clone)]
struct AddressGuard(Option<AllowedNetworks>);

impl AddressGuard {
    fn check(&self, address: IpAddr) -> io::Result<()> {
        match &self.0 {
            Some(allowed) if !allowed.is_public_or_allowed(address) => Err(io::Error::other(
                "a member's subscription may not reach a loopback, private or other special address",
            )),
            _ => Ok(()),
        }
    }
}

impl Service<Name> for AddressGuard {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let guard = self.clone();
        Box::pin(async move {
            let (allowed, refused): (Vec<_>, Vec<_>) = tokio::net::lookup_host((name.as_str(), 0))
                .await?
                .partition(|it| guard.check(it.ip()).is_ok());
            // Fail only if no address is allowed.
            refused
                .iter()
                .filter(|_| allowed.is_empty())
                .try_for_each(|it| guard.check(it.ip()))?;
            Ok(allowed.into_iter())
        })
    }
}

impl Connectors {
    pub(crate) fn new(
        member_networks: AllowedNetworks,
        transport: Option<Arc<dyn Transport>>,
    ) -> Self {
        Connectors { tls: Arc::default(), member_networks, transport }
    }

    pub(super) async fn connect(
        &self,
        spec: &SubscriptionSpec,
        guarded: bool,
    ) -> Result<Stream, DialError> {
        if let Some((transport, address)) = self.transport.as_ref().zip(spec.url.uri().authority())
        {
            return Ok(transport.connect(address.as_str()).await?);
        }
        let guard = AddressGuard(guarded.then(|| self.member_networks.clone()));
        let is_https = spec.url.uri().scheme_str() == Some("https");
        // A URL with an IP address bypasses the resolver, so check that address here.
        spec.url.host_ip().into_iter().try_for_each(|address| guard.check(address))?;
        let tls_trusting = |roots| crate::network::client_tls_config(roots).into();
        let default_tls = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(
                is_https
                    .then(rustls_native_certs::load_native_certs)
                    .into_iter()
                    .flat_map(|it| it.certs),
            );
            tls_trusting(roots)
        };
        let tls: Arc<ClientConfig> = match &spec.ca {
            Some(pem) => tls_trusting(crate::network::parse_root_certificates(pem)?),
            None => self.tls[usize::from(is_https)].get_or_init(default_tls).clone(),
        };
        let mut tcp = HttpConnector::new_with_resolver(guard);
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        Ok(match HttpsConnector::from((tcp, tls)).call(spec.url.uri().clone()).await? {
            MaybeHttpsStream::Http(plain) => Box::new(plain.into_inner()),
            MaybeHttpsStream::Https(tls) => Box::new(tls.into_inner()),
        })
    }
}

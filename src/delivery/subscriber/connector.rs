//! Connecting to a subscriber. A guard judges the very addresses that are then dialled.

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

#[derive(Clone)]
pub(crate) struct Connectors {
    /// For `http` and for `https`, which alone reads the system's authorities.
    tls: Arc<[OnceLock<Arc<ClientConfig>>; 2]>,
    member_networks: AllowedNetworks,
    /// In place of TCP, for a simulation.
    transport: Option<Arc<dyn Transport>>,
}

/// With `None`, every address passes.
#[derive(Clone)]
struct AddressGuard(Option<AllowedNetworks>);

impl AddressGuard {
    fn judge(&self, address: IpAddr) -> io::Result<()> {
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
            let (fine, refused): (Vec<_>, Vec<_>) = tokio::net::lookup_host((name.as_str(), 0))
                .await?
                .partition(|it| guard.judge(it.ip()).is_ok());
            refused.iter().filter(|_| fine.is_empty()).try_for_each(|it| guard.judge(it.ip()))?;
            Ok(fine.into_iter())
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
        let (guard, secure) = (
            AddressGuard(guarded.then(|| self.member_networks.clone())),
            spec.url.uri().scheme_str() == Some("https"),
        );
        // An address is dialled with no lookup.
        spec.url.host_ip().into_iter().try_for_each(|address| guard.judge(address))?;
        let trusting = |roots| crate::network::client_tls(roots).into();
        let system = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(
                secure
                    .then(rustls_native_certs::load_native_certs)
                    .into_iter()
                    .flat_map(|it| it.certs),
            );
            trusting(roots)
        };
        let tls: Arc<ClientConfig> = match &spec.ca {
            Some(pem) => trusting(crate::network::authorities_in(pem)?),
            None => self.tls[usize::from(secure)].get_or_init(system).clone(),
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

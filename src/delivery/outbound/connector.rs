//! Opens TCP or TLS connections to subscribers, for the connection pool.
//!
//! A *guarded* subscription, such as one whose owner is not an admin, may reach only public
//! addresses and networks that the operator allows. The addresses that are checked are exactly the
//! ones that are dialled, or that a proxy is asked to dial.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::RootCertStore;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::DeliveryProxy;
use crate::model::{AllowedNetworks, SubscriptionSpec, limits};
use crate::network::{Stream, Transport, subscriber_tls_config};

pub(super) type DialError = Box<dyn Error + Send + Sync>;

/// What the connections of all subscriptions of a node share.
#[derive(Clone)]
pub(crate) struct Connectors {
    /// The system's certificate authorities, which are loaded on first use.
    system_roots: Arc<OnceLock<Arc<RootCertStore>>>,
    /// The networks that a guarded subscription may reach, besides public addresses.
    member_networks: AllowedNetworks,
    proxy: Option<Arc<DeliveryProxy>>,
    /// Replaces TCP in a simulation.
    transport: Option<Arc<dyn Transport>>,
}

/// Opens the connections of one subscription.
pub(super) struct Dialer {
    shared: Connectors,
    pub(super) spec: Arc<SubscriptionSpec>,
    guarded: bool,
    tls: OnceLock<TlsConnector>,
}

impl Connectors {
    pub(crate) fn new(
        member_networks: AllowedNetworks,
        proxy: Option<DeliveryProxy>,
        transport: Option<Arc<dyn Transport>>,
    ) -> Self {
        Connectors {
            system_roots: Arc::default(),
            member_networks,
            proxy: proxy.map(Arc::new),
            transport,
        }
    }

    pub(super) fn dialer(&self, spec: Arc<SubscriptionSpec>, guarded: bool) -> Dialer {
        Dialer { shared: self.clone(), spec, guarded, tls: OnceLock::new() }
    }

    fn system_roots(&self) -> Arc<RootCertStore> {
        let load = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(roots)
        };
        self.system_roots.get_or_init(load).clone()
    }
}

impl Dialer {
    fn proxy(&self) -> Option<&DeliveryProxy> {
        self.shared.proxy.as_deref().filter(|it| it.applies_to(&self.spec.url))
    }

    /// The proxy that takes this subscription's requests themselves, if there is one. Other requests go through a
    /// tunnel. A guarded subscription always has a tunnel, so that the proxy does not look its name up again.
    pub(super) fn forwarding_proxy(&self) -> Option<&DeliveryProxy> {
        self.proxy().filter(|_| !self.guarded && !self.spec.url.is_https())
    }

    pub(super) async fn connect(&self) -> Result<Stream, DialError> {
        let url = &self.spec.url;
        if let Some((transport, address)) =
            self.shared.transport.as_ref().zip(url.uri().authority())
        {
            return Ok(transport.connect(address.as_str()).await?);
        }
        let (host, port) = url.host_and_port();
        let stream = match self.proxy() {
            None => connect_to_any(self.allowed_addresses().await?, dial).await?,
            Some(proxy) if self.guarded => {
                let tunnel = async |address: SocketAddr| {
                    proxy.tunnel(dial_name(proxy.address()).await?, &address.to_string()).await
                };
                connect_to_any(self.allowed_addresses().await?, tunnel).await?
            }
            Some(proxy) if url.is_https() => {
                let target = format!("{}:{port}", url.uri().host().unwrap_or_default());
                proxy.tunnel(dial_name(proxy.address()).await?, &target).await?
            }
            Some(proxy) => dial_name(proxy.address()).await?,
        };
        if !url.is_https() {
            return Ok(Box::new(stream));
        }
        let tls = match self.tls.get() {
            Some(tls) => tls,
            None => {
                let config = subscriber_tls_config(&self.spec, || self.shared.system_roots())?;
                self.tls.get_or_init(|| Arc::new(config).into())
            }
        };
        Ok(Box::new(tls.connect(ServerName::try_from(host.to_owned())?, stream).await?))
    }

    /// Looks the subscriber up. It fails only if the subscription may reach none of its addresses.
    async fn allowed_addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let is_allowed = |it: &SocketAddr| {
            !self.guarded || self.shared.member_networks.is_public_or_allowed(it.ip())
        };
        let allowed = Vec::from_iter(
            tokio::net::lookup_host(self.spec.url.host_and_port()).await?.filter(is_allowed),
        );
        if allowed.is_empty() {
            return Err(io::Error::other(
                "a member's subscription may not reach a loopback, private or other special address",
            ));
        }
        Ok(allowed)
    }
}

async fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true).map(|()| stream)
}

async fn dial_name(host_and_port: (&str, u16)) -> io::Result<TcpStream> {
    connect_to_any(tokio::net::lookup_host(host_and_port).await?.collect(), dial).await
}

/// Returns the first connection that succeeds. The next address is tried when one has failed, or has been silent for
/// `limits::NEXT_ADDRESS_DELAY`. The first attempt goes on meanwhile, because its server may only be far away. A
/// later one that is silent is given up for the next, so that a connection never takes more than two descriptors.
async fn connect_to_any<T, F: Future<Output = io::Result<T>>>(
    addresses: Vec<SocketAddr>,
    connect: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let last = addresses.len().saturating_sub(1);
    let mut untried = addresses.into_iter().enumerate();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        if attempts.len() < 2 {
            attempts.extend(untried.next().map(|(at, address)| {
                let limit = if at == 0 || at == last {
                    limits::CONNECT_TIMEOUT
                } else {
                    limits::NEXT_ADDRESS_DELAY * 4
                };
                tokio::time::timeout(limit, connect(address))
            }));
        }
        match tokio::time::timeout(limits::NEXT_ADDRESS_DELAY, attempts.next()).await {
            Ok(Some(Ok(Ok(connection)))) => return Ok(connection),
            Ok(Some(Ok(Err(error)))) => failure = error,
            Ok(Some(Err(elapsed))) => failure = elapsed.into(),
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn a_silent_or_closed_address_does_not_hide_a_later_one() {
    const SILENT: u16 = 1;
    const CLOSED: u16 = 2;
    const OPEN: u16 = 3;
    let connect = async |address: SocketAddr| match address.port() {
        SILENT => std::future::pending().await,
        CLOSED => Err(io::ErrorKind::ConnectionRefused.into()),
        port => Ok(port),
    };
    let cases: [(&[u16], _, u128); 4] = [
        (&[SILENT, OPEN], Some(OPEN), 250),
        (&[CLOSED, OPEN], Some(OPEN), 0),
        (&[SILENT, SILENT, CLOSED, OPEN], Some(OPEN), 1250),
        (&[CLOSED, CLOSED], None, 0),
    ];
    for (ports, expected, paused_ms) in cases {
        let began = tokio::time::Instant::now();
        let found =
            connect_to_any(ports.iter().map(|it| ([127, 0, 0, 1], *it).into()).collect(), connect)
                .await;
        assert_eq!((found.ok(), began.elapsed().as_millis()), (expected, paused_ms), "{ports:?}");
    }
}

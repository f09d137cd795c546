//! The settings of the port that senders and operators use.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::budgets::BudgetSettings;
use super::{Config, Error, ErrorKind};
use crate::budget::{BufferBudget, DeliveryBudget, Descriptors};
use crate::http::{HttpConfig, ServerTls};
use crate::model::{AllowedNetworks, Authority, Invalid};
use crate::storage::Store;

#[derive(Clone, Default)]
pub(super) struct HttpSettings {
    pub(super) listen: Option<SocketAddr>,
    plain_http: bool,
    certificate: Option<[PathBuf; 2]>,
    tls_names: Vec<String>,
    proxies: Vec<String>,
    member_networks: Vec<String>,
}

fn texts(all: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    all.into_iter().map(Into::into).collect()
}

impl Config {
    /// Serves `/in/`, the API and the console here: with TLS, unless it is a loopback address.
    /// Port 0 picks a free one.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.facing.listen = Some(address);
        self
    }

    /// Serves plain HTTP on any address, since a load balancer ends TLS.
    pub fn plain_http(mut self) -> Self {
        self.facing.plain_http = true;
        self
    }

    /// Serves TLS with the chain and the key in these PEM files, which are read again when they
    /// change. Without them a certificate comes from the cluster's own authority, in `ca.pem`.
    pub fn certificate(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.facing.certificate = Some([chain.into(), key.into()]);
        self
    }

    /// Serves TLS with a certificate from the cluster's authority that has these names too.
    pub fn tls_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.facing.tls_names = texts(names);
        self
    }

    /// Believes the `X-Forwarded-*` headers from these addresses, or blocks such as `10.0.0.0/8`.
    pub fn trusted_proxies(mut self, blocks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.facing.proxies = texts(blocks);
        self
    }

    /// Lets members' subscriptions reach these addresses or blocks, besides the public internet.
    pub fn member_networks(mut self, blocks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.facing.member_networks = texts(blocks);
        self
    }
}

impl HttpSettings {
    /// With what members may reach.
    pub(super) fn check(
        &self,
        budgets: &BudgetSettings,
        descriptors: Descriptors,
    ) -> Result<(HttpConfig, AllowedNetworks), Invalid> {
        let asks_for_tls = self.certificate.is_some() || !self.tls_names.is_empty();
        Invalid::unless(
            !(self.plain_http && asks_for_tls),
            "plain_http",
            "does not go with tls_cert or tls_names",
        )?;
        let is_name = |it: &String| {
            rustls::pki_types::ServerName::try_from(it.strip_prefix("*.").unwrap_or(it)).is_ok()
        };
        Invalid::unless(
            self.tls_names.iter().all(is_name),
            "tls_names",
            "each must be a host's name or an address, with no port",
        )?;
        let front = HttpConfig {
            tls: self.certificate.clone().map(ServerTls::given).transpose()?,
            proxies: AllowedNetworks::parse(
                "trusted_proxies",
                self.proxies.iter().map(String::as_str),
            )?,
            connections: budgets.connections,
            descriptors: descriptors.clients,
            request_memory: BufferBudget::new("request_memory", budgets.request_memory),
            response_memory: BufferBudget::new("response_memory", budgets.response_memory),
            deliveries: DeliveryBudget::new(descriptors.deliveries, budgets.delivery_memory),
            backup_stall: budgets.backup_stall,
        };
        Ok((
            front,
            AllowedNetworks::parse(
                "member_networks",
                self.member_networks.iter().map(String::as_str),
            )?,
        ))
    }

    /// Gives the port a certificate of the cluster's own, if it needs one. `peer` is where peers reach the node.
    pub(super) async fn certify(
        &self,
        front: &mut HttpConfig,
        authority: Option<Authority>,
        peer: &str,
        store: &Store,
    ) -> Result<(), Error> {
        let is_exposed = self.listen.is_some_and(|it| !it.ip().is_loopback()) && !self.plain_http;
        if front.tls.is_some() || !is_exposed && self.tls_names.is_empty() {
            return Ok(());
        }
        let system = rustix::system::uname();
        let own = [
            "localhost",
            &system.nodename().to_string_lossy(),
            peer.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']'])),
        ]
        .map(String::from);
        let names = own
            .into_iter()
            .filter(|it| rustls::pki_types::ServerName::try_from(it.as_str()).is_ok())
            .chain(self.tls_names.clone());
        let authority = store
            .identity()
            .map(|it| it.authority)
            .or(authority)
            .ok_or_else(|| Error::new(ErrorKind::Join, "this node is in no cluster"))?;
        let (tls, pem) = ServerTls::issued(authority, names.collect())
            .map_err(|error| Invalid::new("tls_names", error))?;
        let file = store.save_authority(pem).await?;
        tracing::info!("clients must trust the authority in {file}");
        front.tls = Some(tls);
        Ok(())
    }
}

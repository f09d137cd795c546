//! The settings of the HTTP port, as the `Config` methods in `server_config.rs` set them. This file
//! validates them into an `HttpConfig`, and decides whether the port needs a TLS certificate.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::budgets::BudgetSettings;
use crate::budget::{BufferBudget, DeliveryBudget, Descriptors};
use crate::error::{Error, ErrorKind};
use crate::http::{HttpConfig, ServerTls};
use crate::model::{AllowedNetworks, Invalid, limits};
use crate::nodes::Nodes;

#[derive(Clone, Default)]
pub(in crate::composition) struct HttpSettings {
    pub(in crate::composition) listen: Option<SocketAddr>,
    pub(in crate::composition) plain_http: bool,
    /// The paths of the PEM files: the certificate chain, then the key.
    pub(in crate::composition) certificate: Option<[PathBuf; 2]>,
    /// Extra names for a certificate that the cluster's own authority issues.
    pub(in crate::composition) tls_names: Vec<String>,
    /// The addresses or blocks whose `X-Forwarded-*` headers are trusted.
    pub(in crate::composition) trusted_proxies: Vec<String>,
    pub(in crate::composition) stop_delay: std::time::Duration,
}

impl HttpSettings {
    /// Validates the settings, and reads the certificate files if there are any.
    pub(super) fn check(
        &self,
        budgets: &BudgetSettings,
        descriptors: Descriptors,
    ) -> Result<HttpConfig, Invalid> {
        let asks_for_tls = self.certificate.is_some() || !self.tls_names.is_empty();
        Invalid::unless(
            !(self.plain_http && asks_for_tls),
            "plain_http",
            "cannot be combined with tls_cert or tls_names",
        )?;
        let is_valid_name = |it: &String| {
            rustls::pki_types::ServerName::try_from(it.strip_prefix("*.").unwrap_or(it)).is_ok()
        };
        Invalid::unless(
            self.tls_names.iter().all(is_valid_name),
            "tls_names",
            "each must be a host name or an IP address, with no port",
        )?;
        Invalid::unless(
            self.stop_delay <= limits::MAX_STOP_DELAY,
            "stop_delay",
            "must be at most 10m",
        )?;
        let config = HttpConfig {
            tls: self.certificate.clone().map(ServerTls::from_files).transpose()?,
            trusted_proxies: AllowedNetworks::parse(
                "trusted_proxies",
                self.trusted_proxies.iter().map(String::as_str),
            )?,
            max_connections: budgets.connections,
            descriptors: descriptors.clients,
            request_memory: BufferBudget::new("request_memory", budgets.request_memory),
            response_memory: BufferBudget::new("response_memory", budgets.response_memory),
            deliveries: DeliveryBudget::new(descriptors.deliveries, budgets.delivery_memory),
            delivery_meters: Default::default(),
            answer_memory: BufferBudget::new("answer_memory", limits::ANSWER_MEMORY),
            pauses_delivery: false,
            stop_delay: self.stop_delay,
            backup_stall: budgets.backup_stall,
            metrics_subscriptions: budgets.metrics_subscriptions,
        };
        Ok(config)
    }

    /// Issues a certificate from the cluster's own authority, and saves the authority for clients
    /// to trust. This happens only if no certificate was given, and either `tls_names` is set or
    /// the port listens beyond loopback without `plain_http`.
    pub(super) async fn issue_certificate_if_needed(
        &self,
        config: &mut HttpConfig,
        nodes: &Nodes,
    ) -> Result<(), Error> {
        let is_exposed = self.listen.is_some_and(|it| !it.ip().is_loopback()) && !self.plain_http;
        if config.tls.is_some() || !is_exposed && self.tls_names.is_empty() {
            return Ok(());
        }
        let store = &nodes.storage.store;
        let uname = rustix::system::uname();
        let own_names = [
            "localhost",
            &uname.nodename().to_string_lossy(),
            nodes.address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']'])),
        ]
        .map(String::from);
        let names = own_names
            .into_iter()
            .filter(|it| rustls::pki_types::ServerName::try_from(it.as_str()).is_ok())
            .chain(self.tls_names.clone());
        let authority = store
            .metadata
            .identity()
            .map(|it| it.authority)
            .or(nodes.authority)
            .ok_or_else(|| Error::new(ErrorKind::Join, "this node is in no cluster"))?;
        let (tls, pem) = ServerTls::issued(authority, names.collect())
            .map_err(|error| Invalid::new("tls_names", error))?;
        let file = store.operator_files.save_authority(pem).await?;
        tracing::info!("clients must trust the authority in {file}");
        config.tls = Some(tls);
        Ok(())
    }
}

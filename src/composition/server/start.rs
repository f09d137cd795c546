//! Starts the subsystems that the `server` feature adds, and passes each the handles that it needs.
//! `Node::assemble` calls this file at three points: `PendingServer::bind` before any file changes,
//! `start_market` just after the network starts, and `PendingServer::start` last.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use nightdesk_actors::System;
use tokio::net::{TcpListener, TcpSocket};

use super::budgets::BudgetSettings;
use super::http_settings::HttpSettings;
use super::socket_settings::SocketSettings;
use crate::alerts::{self, AlertSources};
use crate::delivery::machines::Handlers;
use crate::delivery::workers::{WorkerGateway, WorkerRouter};
use crate::delivery::{self, Connectors, DeliveryProxy, DeliveryResources};
use crate::error::{Error, ErrorKind};
use crate::fleet::{LogTip, RedisServer};
use crate::http::{self, HttpConfig, HttpHandles, NodeView, SocketShared};
use crate::market::{self, JwtIssuer, MarketHandle, SocketAuthenticator};
use crate::model::limits;
use crate::network::{Network, NetworkConfig, Transport};
use crate::nodes::Nodes;
use crate::storage::Storage;
use crate::topics::Topics;
use crate::users;

#[derive(Clone)]
pub(in crate::composition) struct ServerSettings {
    pub(in crate::composition) http: HttpSettings,
    pub(in crate::composition) budgets: BudgetSettings,
    pub(in crate::composition) sockets: SocketSettings,
    /// Whether to start the delivery and alerts subsystems.
    pub(in crate::composition) runs_delivery: bool,
    /// The URL of an HTTP proxy for calls to subscribers, and the hosts that are reached without it.
    pub(in crate::composition) delivery_proxy: Option<String>,
    pub(in crate::composition) delivery_no_proxy: Vec<String>,
    /// Replaces TCP for connections to subscribers, in a simulation.
    pub(in crate::composition) subscriber_transport: Option<Arc<dyn Transport>>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        ServerSettings {
            http: HttpSettings::default(),
            budgets: BudgetSettings::default(),
            sockets: SocketSettings::default(),
            runs_delivery: true,
            delivery_proxy: None,
            delivery_no_proxy: Vec::new(),
            subscriber_transport: None,
        }
    }
}

/// A server whose settings have been checked and whose port is open, but which does not serve yet.
pub(in crate::composition) struct PendingServer {
    pub(in crate::composition) handlers: Handlers,
    settings: ServerSettings,
    http: HttpConfig,
    issuer: Option<JwtIssuer>,
    proxy: Option<DeliveryProxy>,
    port: Option<(TcpListener, SocketAddr)>,
}

/// Starts the market. This must happen before the network has a peer, because the market sends its
/// records to each peer when that peer connects.
pub(in crate::composition) async fn start_market(
    system: &System,
    storage: &Storage,
    network: &Network,
    redis: Option<RedisServer>,
) -> Result<MarketHandle, Error> {
    let system = storage.with_node_clock(system);
    Ok(market::start(&system, storage.store.metadata.clone(), network.peers.clone(), redis).await?)
}

/// The handle through which this node takes the calls of pull subscriptions' workers.
pub(in crate::composition) fn worker_gateway(
    network: &Network,
    nodes: &Nodes,
    topics: &Topics,
) -> WorkerGateway {
    WorkerGateway {
        topics: topics.handles.clone(),
        events: nodes.storage.store.events.clone(),
        router: WorkerRouter::new(nodes.group.status.clone(), network.peers.clone()),
        entropy: nodes.storage.entropy.clone(),
    }
}

impl PendingServer {
    /// Validates the settings and opens the HTTP port. Also tells `network` how many file
    /// descriptors it may spend on unauthenticated peers.
    pub(in crate::composition) async fn bind(
        settings: ServerSettings,
        pauses_delivery: bool,
        network: &mut NetworkConfig,
    ) -> Result<Self, Error> {
        let descriptors = settings.budgets.check()?;
        network.max_non_members = descriptors.unauthenticated_peers;
        let http =
            HttpConfig { pauses_delivery, ..settings.http.check(&settings.budgets, descriptors)? };
        let issuer = settings.sockets.check().await?;
        let proxy = settings
            .delivery_proxy
            .as_ref()
            .map(|it| DeliveryProxy::parse(it, &settings.delivery_no_proxy))
            .transpose()?;
        let port = settings.http.listen.map(bind_listener).transpose()?;
        Ok(PendingServer { handlers: Handlers::default(), settings, http, issuer, proxy, port })
    }

    /// Starts users, delivery, alerts and HTTP, in that order. Returns the address and the URL of
    /// the HTTP port, if there is one.
    pub(in crate::composition) async fn start(
        mut self,
        system: &System,
        nodes: &Nodes,
        tip: &LogTip,
        topics: &Topics,
        market: MarketHandle,
        workers: WorkerGateway,
    ) -> Result<Option<(SocketAddr, String)>, Error> {
        let system = &nodes.storage.with_node_clock(system);
        let Storage { store, entropy, .. } = &nodes.storage;
        let topics = &topics.handles;
        let users = users::start(
            system,
            topics.reader.clone(),
            topics.changes.clone(),
            nodes.group.barrier.clone(),
            store.metadata.clone(),
            entropy.clone(),
        )
        .await?;
        self.settings.http.issue_certificate_if_needed(&mut self.http, nodes).await?;
        let connectors = Connectors::new(
            topics.member_networks.clone(),
            self.proxy.take(),
            self.settings.subscriber_transport.clone(),
        );
        if self.settings.runs_delivery {
            self.start_delivery(system, nodes, &workers, connectors.clone()).await?;
        }
        let Some((listener, address)) = self.port else { return Ok(None) };
        let authenticator = SocketAuthenticator {
            access: topics.access(),
            reader: topics.reader.clone(),
            entropy: entropy.clone(),
            issuer: self.issuer,
            allows_anonymous: self.settings.sockets.allows_anonymous,
        };
        let sockets = SocketShared::new(
            market,
            authenticator,
            topics.clone(),
            self.settings.sockets.frames_per_second,
            self.http.descriptors,
        );
        let handles = HttpHandles {
            topics: topics.clone(),
            users,
            membership: nodes.membership.clone(),
            chunk_server: nodes.chunk_server.clone(),
            compactor: nodes.compactor.clone(),
            cluster_clock: nodes.clocks.clone(),
            node: NodeView::new(store, &nodes.group, tip),
            sockets,
            connectors,
            workers,
        };
        let scheme = if self.http.tls.is_some() { "https" } else { "http" };
        // Commands only fall back on this file, so a full disk must not fail the start.
        if let Err(error) =
            store.operator_files.save_url(format!("{scheme}://{}", local_address(address))).await
        {
            tracing::warn!("{error}");
        }
        http::start(system, listener, handles, self.http).await?;
        Ok(Some((address, format!("{scheme}://{address}"))))
    }

    /// Starts the delivery subsystem, and then alerts.
    async fn start_delivery(
        &self,
        system: &System,
        nodes: &Nodes,
        workers: &WorkerGateway,
        connectors: Connectors,
    ) -> Result<(), Error> {
        let Storage { store, entropy, .. } = &nodes.storage;
        let resources = DeliveryResources {
            catalog: store.catalog.clone(),
            events: store.events.clone(),
            cluster: nodes.group.status.clone(),
            tables: store.tables.clone(),
            reports: delivery::ReportWriter::new(nodes.group.writer.clone()),
            entropy: entropy.clone(),
            connectors,
            answer_memory: self.http.answer_memory.clone(),
            budget: self.http.deliveries.clone(),
            meters: self.http.delivery_meters.clone(),
            handlers: self.handlers.clone(),
        };
        if self.http.pauses_delivery {
            tracing::warn!("delivery is paused: while this node leads, no subscriber is called");
        } else {
            delivery::start(system, resources, &workers.router).await?;
        }
        let sources = AlertSources {
            catalog: store.catalog.clone(),
            events: store.events.clone(),
            disk: store.disk.clone(),
            cluster: nodes.group.status.clone(),
            publisher: workers.topics.publisher.clone(),
        };
        Ok(alerts::start(system, store.metadata.node(), sources).await?)
    }
}

/// Where this machine reaches a port that is bound to `address`.
fn local_address(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

/// Returns the listener and its actual address, which differs from `address` if that has port 0.
fn bind_listener(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(limits::LISTEN_BACKLOG)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    listen().map_err(|error| {
        Error::new(ErrorKind::Port, format!("cannot listen on {address}: {error}"))
    })
}

//! The handle through which other subsystems call peers and answer their calls, without touching a
//! socket. The network's own actors use it too, to register connections and to find services.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use nightdesk_actors::Address;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::connection::PeerConnection;
use super::transport::Stream;
use super::{
    CallError, CallKind, ConnectError, Hello, NetworkMessage, NetworkSubsystem, PeerCredentials,
    PeerEvent, PeerService, Transport,
};
use crate::model::{NodeId, NodeIdentity, limits};

/// One of the two connections to each peer. They are separate so that a heartbeat never waits
/// behind events.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Channel {
    /// For small, urgent calls, such as heartbeats and votes.
    Control = 0,
    /// For log entries, chunks and other large payloads.
    Bulk = 1,
}

/// The crate's handle to the network subsystem. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct PeerNetwork(Arc<NetworkShared>);

type PeerWatcher = Box<dyn Fn(PeerEvent) + Send + Sync>;

struct NetworkShared {
    actor: Address<NetworkSubsystem>,
    transport: Arc<dyn Transport>,
    /// This node's hello, and its TLS credentials once `set_identity` has supplied them.
    identity: RwLock<(Hello, Option<Arc<PeerCredentials>>)>,
    /// The open connections to each peer, indexed by [`Channel`].
    connections: RwLock<BTreeMap<NodeId, [PeerConnection; 2]>>,
    services: RwLock<BTreeMap<CallKind, Arc<dyn PeerService>>>,
    watchers: RwLock<Vec<PeerWatcher>>,
    /// The keys of `connections`.
    connected: watch::Sender<BTreeSet<NodeId>>,
    /// Changes when the open incoming connections are to close.
    closing_inbound: watch::Sender<()>,
}

impl PeerNetwork {
    pub(super) fn new(
        actor: Address<NetworkSubsystem>,
        transport: Arc<dyn Transport>,
        hello: Hello,
    ) -> Self {
        let (connections, services, watchers) = Default::default();
        PeerNetwork(Arc::new(NetworkShared {
            actor,
            transport,
            identity: RwLock::new((hello, None)),
            connections,
            services,
            watchers,
            connected: Default::default(),
            closing_inbound: Default::default(),
        }))
    }

    /// Sets the TLS credentials and the cluster that this node presents on new connections.
    /// `identity` is `None` while the node is in no cluster.
    pub(crate) fn set_identity(
        &self,
        credentials: PeerCredentials,
        identity: Option<&NodeIdentity>,
    ) {
        let mut own = self.0.identity.write();
        (own.0.cluster, own.0.succeeds) =
            (identity.map(|it| it.cluster), identity.and_then(|it| it.succeeds));
        own.1 = Some(credentials.into());
    }

    /// Makes every caller connect again, and so prove itself to the current credentials.
    pub(crate) fn close_inbound_connections(&self) {
        self.0.closing_inbound.send_replace(());
    }

    pub(super) fn watch_closing_inbound(&self) -> watch::Receiver<()> {
        self.0.closing_inbound.subscribe()
    }

    /// Connects to `address`, exchanges hellos and disconnects. The caller must set a timeout.
    pub(crate) async fn probe(&self, address: &str) -> Result<Hello, ConnectError> {
        self.hello().exchange(&mut self.dial(address).await?).await
    }

    /// Sets the address that this node gives in its hello.
    pub(crate) fn set_advertised_address(&self, address: String) {
        self.0.identity.write().0.address = address;
    }

    /// The first message that this node sends on a connection, with its id, cluster and address.
    pub(crate) fn hello(&self) -> Hello {
        self.0.identity.read().0.clone()
    }

    /// Registers `service` to answer incoming calls of the given kinds.
    pub(crate) fn serve(&self, routes: &[CallKind], service: Arc<dyn PeerService>) {
        self.0.services.write().extend(routes.iter().map(|route| (*route, service.clone())));
    }

    /// Registers `watcher` for every later [`PeerEvent`]. It must not block.
    pub(crate) fn watch(&self, watcher: impl Fn(PeerEvent) + Send + Sync + 'static) {
        self.0.watchers.write().push(Box::new(watcher));
    }

    /// Starts to accept connections. Register the services first.
    pub(crate) fn listen(&self) {
        self.0.actor.tell(NetworkMessage::Listen);
    }

    /// Maintains connections to these peers, at these addresses, and closes those to any others.
    pub(crate) fn set_peers(&self, peers: BTreeMap<NodeId, String>) {
        self.0.actor.tell(NetworkMessage::SetPeers(peers));
    }

    /// Calls a connected peer. The call is queued at once, so calls on one channel arrive in order.
    /// It has no timeout, but fails when its connection ends.
    pub(crate) fn call(
        &self,
        peer: NodeId,
        channel: Channel,
        route: CallKind,
        parts: Vec<Bytes>,
    ) -> impl Future<Output = Result<Bytes, CallError>> + use<> {
        PeerConnection::call(
            self.0.connections.read().get(&peer).map(|channels| &channels[channel as usize]),
            route,
            parts,
        )
    }

    /// Sends one membership request to whichever node is at `address`, on a new connection. This
    /// works before the node has joined a cluster.
    pub(crate) async fn call_membership_at(
        &self,
        address: &str,
        request: Bytes,
    ) -> Result<Bytes, ConnectError> {
        let call = async {
            let mut stream = self.dial(address).await?;
            self.hello().exchange(&mut stream).await?;
            let (connection, calls) = PeerConnection::new();
            tokio::select! {
                biased;
                answer = PeerConnection::call(Some(&connection), CallKind::Membership, vec![request]) => answer.map_err(|it| ConnectError::Other(it.to_string())),
                error = calls.run(stream) => Err(error.into()),
            }
        };
        tokio::time::timeout(limits::ONE_SHOT_CONNECTION_TIMEOUT, call)
            .await
            .unwrap_or_else(|_| Err(ConnectError::Other("it did not answer in time".into())))
    }

    /// Opens a TLS connection to `address`. The caller must then exchange hellos.
    pub(super) async fn dial(&self, address: &str) -> Result<Stream, ConnectError> {
        let (_, credentials) = self.hello_and_credentials()?;
        credentials.connect(self.0.transport.connect(address).await?, SystemTime::now()).await
    }

    /// Returns this node's hello and TLS credentials. Fails until `set_identity` has been called.
    pub(super) fn hello_and_credentials(
        &self,
    ) -> Result<(Hello, Arc<PeerCredentials>), ConnectError> {
        let (hello, credentials) = self.0.identity.read().clone();
        Ok((
            hello,
            credentials.ok_or_else(|| ConnectError::Other("this node is still starting".into()))?,
        ))
    }

    /// Makes the connections to `peer` available for calls, or with `None` withdraws them.
    pub(super) fn set_connections(&self, peer: NodeId, channels: Option<[PeerConnection; 2]>) {
        let mut connections = self.0.connections.write();
        match channels {
            Some(channels) => connections.insert(peer, channels),
            None => connections.remove(&peer),
        };
        let peers = BTreeSet::from_iter(connections.keys().copied());
        self.0.connected.send_if_modified(|old| std::mem::replace(old, peers) != *old);
    }

    /// The peers that calls can be sent to.
    pub(super) fn watch_connected(&self) -> watch::Receiver<BTreeSet<NodeId>> {
        self.0.connected.subscribe()
    }

    pub(super) fn service(&self, route: CallKind) -> Option<Arc<dyn PeerService>> {
        self.0.services.read().get(&route).cloned()
    }

    pub(super) fn notify_watchers(&self, event: PeerEvent) {
        self.0.watchers.read().iter().for_each(|watcher| watcher(event.clone()));
    }

    /// Drops the services and watchers. They hold this handle, so the reference cycle would
    /// otherwise leak them.
    pub(super) fn clear_callbacks(&self) {
        self.0.services.write().clear();
        self.0.watchers.write().clear();
    }
}

//! What the rest of the node holds in place of sockets.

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

/// Each is a connection of its own, so that a heartbeat never waits behind events.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Channel {
    Control = 0,
    Bulk = 1,
}

#[derive(Clone)]
pub(crate) struct PeerNetwork(Arc<NetworkShared>);

type PeerWatcher = Box<dyn Fn(PeerEvent) + Send + Sync>;

struct NetworkShared {
    actor: Address<NetworkSubsystem>,
    transport: Arc<dyn Transport>,
    me: RwLock<(Hello, Option<Arc<PeerCredentials>>)>,
    links: RwLock<BTreeMap<NodeId, [PeerConnection; 2]>>,
    services: RwLock<BTreeMap<CallKind, Arc<dyn PeerService>>>,
    watchers: RwLock<Vec<PeerWatcher>>,
    /// The keys of `links`.
    connected: watch::Sender<BTreeSet<NodeId>>,
}

impl PeerNetwork {
    pub(super) fn new(
        actor: Address<NetworkSubsystem>,
        transport: Arc<dyn Transport>,
        me: Hello,
    ) -> Self {
        let (links, services, watchers) = Default::default();
        PeerNetwork(Arc::new(NetworkShared {
            actor,
            transport,
            me: RwLock::new((me, None)),
            links,
            services,
            watchers,
            connected: Default::default(),
        }))
    }

    /// For the connections from now on.
    pub(crate) fn identify(&self, credentials: PeerCredentials, identity: Option<&NodeIdentity>) {
        let mut me = self.0.me.write();
        (me.0.cluster, me.0.succeeds) =
            (identity.map(|it| it.cluster), identity.and_then(|it| it.succeeds));
        me.1 = Some(credentials.into());
    }

    /// Only says hello.
    pub(crate) async fn probe(&self, address: &str) -> Result<Hello, ConnectError> {
        self.hello().exchange(&mut self.dial(address).await?).await
    }

    pub(crate) fn advertise(&self, address: String) {
        self.0.me.write().0.address = address;
    }

    pub(crate) fn hello(&self) -> Hello {
        self.0.me.read().0.clone()
    }

    pub(crate) fn serve(&self, routes: &[CallKind], service: Arc<dyn PeerService>) {
        self.0.services.write().extend(routes.iter().map(|route| (*route, service.clone())));
    }

    /// `watcher` must only enqueue.
    pub(crate) fn watch(&self, watcher: impl Fn(PeerEvent) + Send + Sync + 'static) {
        self.0.watchers.write().push(Box::new(watcher));
    }

    pub(crate) fn listen(&self) {
        self.0.actor.tell(NetworkMessage::Listen);
    }

    /// Keeps connections to these, and to no others.
    pub(crate) fn keep(&self, peers: BTreeMap<NodeId, String>) {
        self.0.actor.tell(NetworkMessage::Peers(peers));
    }

    /// The call is queued at once, so those on one lane arrive in order. It has no deadline, but
    /// ends with its connection.
    pub(crate) fn call(
        &self,
        peer: NodeId,
        lane: Channel,
        route: CallKind,
        parts: Vec<Bytes>,
    ) -> impl Future<Output = Result<Bytes, CallError>> + use<> {
        PeerConnection::call(
            self.0.links.read().get(&peer).map(|lanes| &lanes[lane as usize]),
            route,
            parts,
        )
    }

    /// One petition to whoever is at `address`, on a connection of its own.
    pub(crate) async fn visit(
        &self,
        address: &str,
        petition: Bytes,
    ) -> Result<Bytes, ConnectError> {
        let visit = async {
            let mut stream = self.dial(address).await?;
            self.hello().exchange(&mut stream).await?;
            let (session, calls) = PeerConnection::new();
            tokio::select! {
                biased;
                answer = PeerConnection::call(Some(&session), CallKind::Petition, vec![petition]) => answer.map_err(|it| ConnectError::Other(it.to_string())),
                error = calls.carry(stream) => Err(error.into()),
            }
        };
        tokio::time::timeout(limits::ONE_SHOT_CONNECTION_TIMEOUT, visit)
            .await
            .unwrap_or_else(|_| Err(ConnectError::Other("it did not answer in time".into())))
    }

    pub(super) async fn dial(&self, address: &str) -> Result<Stream, ConnectError> {
        let (_, credentials) = self.me()?;
        credentials.connect(self.0.transport.connect(address).await?, SystemTime::now()).await
    }

    pub(super) fn me(&self) -> Result<(Hello, Arc<PeerCredentials>), ConnectError> {
        let (hello, credentials) = self.0.me.read().clone();
        Ok((
            hello,
            credentials.ok_or_else(|| ConnectError::Other("this node is still starting".into()))?,
        ))
    }

    pub(super) fn link(&self, peer: NodeId, lanes: Option<[PeerConnection; 2]>) {
        let mut links = self.0.links.write();
        match lanes {
            Some(lanes) => links.insert(peer, lanes),
            None => links.remove(&peer),
        };
        let peers = BTreeSet::from_iter(links.keys().copied());
        self.0.connected.send_if_modified(|old| std::mem::replace(old, peers) != *old);
    }

    /// The peers that calls can be sent to.
    pub(super) fn watch_connected(&self) -> watch::Receiver<BTreeSet<NodeId>> {
        self.0.connected.subscribe()
    }

    pub(super) fn service(&self, route: CallKind) -> Option<Arc<dyn PeerService>> {
        self.0.services.read().get(&route).cloned()
    }

    pub(super) fn announce(&self, news: PeerEvent) {
        self.0.watchers.read().iter().for_each(|watcher| watcher(news.clone()));
    }

    /// Services hold this handle, so they would keep each other alive.
    pub(super) fn release(&self) {
        self.0.services.write().clear();
        self.0.watchers.write().clear();
    }
}

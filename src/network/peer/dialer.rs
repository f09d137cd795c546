//! The states' partner: it connects, and finds out when a connection is dead.

use std::convert::Infallible;
use std::time::Duration;

use nightdesk_actors::{Address, Scope};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{LinkIo, LinkMessage, PeerLink};
use crate::model::{NodeId, limits};
use crate::network::connection::{CallQueue, PeerConnection};
use crate::network::{CallKind, ConnectError, PeerEvent, PeerNetwork};

pub(super) struct Dialer {
    scope: Scope<PeerLink>,
    network: PeerNetwork,
    id: NodeId,
    address: String,
    /// The lanes, and what ends their task when it is dropped.
    attempt: Option<([PeerConnection; 2], oneshot::Sender<()>)>,
}

impl Dialer {
    pub(super) fn new(
        scope: &Scope<PeerLink>,
        network: PeerNetwork,
        id: NodeId,
        address: String,
    ) -> Self {
        Dialer { scope: scope.clone(), network, id, address, attempt: None }
    }
}

impl LinkIo for Dialer {
    fn dial(&mut self, attempt: u64) {
        let (control, bulk, (alive, hung_up)) =
            (PeerConnection::new(), PeerConnection::new(), oneshot::channel());
        self.attempt = Some(([control.0.clone(), bulk.0.clone()], alive));
        let (network, address, actor) =
            (self.network.clone(), self.address.clone(), self.scope.address().clone());
        self.scope.spawn("connections", async move {
            tokio::select! {
                biased;
                _ = hung_up => {}
                Err(fault) = converse(&network, &address, &actor, attempt, control, bulk) => { actor.tell(LinkMessage::Failed(attempt, fault)); }
            }
        });
    }

    fn open(&mut self) {
        tracing::info!(node = %self.id, address = self.address, "connected to a peer");
        self.network.link(self.id, self.attempt.as_ref().map(|(lanes, _)| lanes.clone()));
    }

    fn hang_up(&mut self) {
        self.network.link(self.id, None);
        self.attempt = None;
    }

    fn announce(&self, news: PeerEvent) {
        self.network.announce(news);
    }

    fn warn(&self, fault: &ConnectError) {
        tracing::warn!(node = %self.id, address = self.address, "no connection to a peer: {fault}");
    }
}

async fn converse(
    network: &PeerNetwork,
    address: &str,
    actor: &Address<PeerLink>,
    attempt: u64,
    control: (PeerConnection, CallQueue),
    bulk: (PeerConnection, CallQueue),
) -> Result<Infallible, ConnectError> {
    let (mut one, mut other) = tokio::try_join!(network.dial(address), network.dial(address))?;
    actor.tell(LinkMessage::Connected(attempt));
    let me = network.hello();
    let (hello, again) = tokio::try_join!(me.exchange(&mut one), me.exchange(&mut other))?;
    if hello != again {
        return Err(ConnectError::Other(
            "it said two different hellos; each node needs an address of its own".into(),
        ));
    }
    actor.tell(LinkMessage::Greeted(attempt, hello));
    Err(tokio::select! {
        biased;
        error = control.1.carry(one) => error.into(),
        error = bulk.1.carry(other) => error.into(),
        silence = ping(control.0, limits::CONTROL_CHANNEL_TIMEOUT) => silence,
        silence = ping(bulk.0, limits::BULK_CHANNEL_TIMEOUT) => silence,
    })
}

async fn ping(lane: PeerConnection, patience: Duration) -> ConnectError {
    while timeout(patience, PeerConnection::call(Some(&lane), CallKind::Ping, Vec::new()))
        .await
        .is_ok()
    {
        sleep(limits::PEER_PING_INTERVAL).await;
    }
    ConnectError::Other(format!("it has been silent for {patience:?}"))
}

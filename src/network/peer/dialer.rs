//! The I/O half of a peer's actor. It opens the two connections to the peer (control and bulk),
//! carries calls over them, and pings on each to detect a dead connection. It reports each step to
//! the states as a message.

use std::convert::Infallible;
use std::time::Duration;

use nightdesk_actors::{Address, Scope};
use nightdesk_states::CancelToken;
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
    /// The current attempt's control and bulk connections.
    attempt: Option<[PeerConnection; 2]>,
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
    fn dial(&mut self, until: CancelToken) {
        let control = PeerConnection::new();
        let bulk = PeerConnection::new();
        self.attempt = Some([control.0.clone(), bulk.0.clone()]);
        let network = self.network.clone();
        let address = self.address.clone();
        let scope = self.scope.until(until);
        let actor = scope.address().clone();
        scope.spawn_for("connections", async move {
            let Err(error) = run_connections(&network, &address, &actor, control, bulk).await;
            LinkMessage::Failed(error)
        });
    }

    fn open(&mut self) {
        tracing::info!(node = %self.id, address = self.address, "connected to a peer");
        self.network.set_connections(self.id, self.attempt.clone());
    }

    fn close(&mut self) {
        self.network.set_connections(self.id, None);
        self.attempt = None;
    }

    fn notify_watchers(&self, event: PeerEvent) {
        self.network.notify_watchers(event);
    }

    fn warn(&self, error: &ConnectError) {
        tracing::warn!(node = %self.id, address = self.address, "no connection to a peer: {error}");
    }
}

/// Opens both connections, exchanges hellos on each, and then carries calls until either fails.
async fn run_connections(
    network: &PeerNetwork,
    address: &str,
    actor: &Address<PeerLink>,

    control: (PeerConnection, CallQueue),
    bulk: (PeerConnection, CallQueue),
) -> Result<Infallible, ConnectError> {
    let (mut control_stream, mut bulk_stream) =
        tokio::try_join!(network.dial(address), network.dial(address))?;
    actor.tell(LinkMessage::Connected);
    let own_hello = network.hello();
    let (hello, bulk_hello) = tokio::try_join!(
        own_hello.exchange(&mut control_stream),
        own_hello.exchange(&mut bulk_stream)
    )?;
    if hello != bulk_hello {
        return Err(ConnectError::Other(
            "two different nodes answer at this address; each node needs an address of its own"
                .into(),
        ));
    }
    actor.tell(LinkMessage::HelloReceived(hello));
    Err(tokio::select! {
        biased;
        error = control.1.run(control_stream) => error.into(),
        error = bulk.1.run(bulk_stream) => error.into(),
        error = ping_until_silent(control.0, limits::CONTROL_CHANNEL_TIMEOUT) => error,
        error = ping_until_silent(bulk.0, limits::BULK_CHANNEL_TIMEOUT) => error,
    })
}

/// Pings periodically, and returns when a ping has had no answer for `answer_timeout`.
async fn ping_until_silent(connection: PeerConnection, answer_timeout: Duration) -> ConnectError {
    while timeout(
        answer_timeout,
        PeerConnection::call(Some(&connection), CallKind::Ping, Vec::new()),
    )
    .await
    .is_ok()
    {
        sleep(limits::PEER_PING_INTERVAL).await;
    }
    ConnectError::Other(format!("it has been silent for {answer_timeout:?}"))
}

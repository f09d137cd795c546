//! The answering end of connections between nodes. It accepts connections on the peer port, finds
//! out who is calling, and passes each call to the service that is registered for its kind. An
//! error on one connection closes only that connection.

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use nightdesk_actors::{Policy, Scope};
use tokio::io::{AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc;
use tokio::task::unconstrained;
use tokio::time::timeout;

use super::connection::BUFFER_BYTES;
use super::frame::{self, CallKind, PeerFrame};
use super::slots::{NonMemberSlots, Slot};
use super::transport::Stream;
use super::{
    ConnectError, Listener, NetworkMessage, NetworkSubsystem, PeerCaller, PeerEvent, PeerNetwork,
};
use crate::model::{NodeId, limits};

/// Accepts connections, and serves each in its own task. At most `max_non_members` connections may
/// be open whose callers have not proved to be members.
pub(super) async fn accept(
    mut listener: Box<dyn Listener>,
    network: PeerNetwork,
    scope: Scope<NetworkSubsystem>,
    max_non_members: usize,
) {
    let mut slots = NonMemberSlots::new(max_non_members);
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            tokio::time::sleep(limits::ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let slot = slots.take(&from);
        let mut closing = network.watch_closing_inbound();
        let served = serve(network.clone(), scope.clone(), stream, from, slot);
        scope.spawn("peer's connection", async move {
            tokio::select! {
                biased;
                _ = closing.changed() => {}
                () = served => {}
            }
        });
        // Let a connection that has lost its slot close, before another descriptor is taken.
        tokio::task::yield_now().await;
    }
}

async fn serve(
    network: PeerNetwork,
    scope: Scope<NetworkSubsystem>,
    stream: Stream,
    from: String,
    slot: Slot,
) {
    // Anyone can send anything to this port. So a panic while serving a caller that has not proved
    // to be a member closes that connection, and does not stop the node.
    let isolated = scope.with_policy(Policy::Isolate);
    let admitted = tokio::select! {
        biased;
        _ = slot => return,
        admitted = isolated.catch("a non-member's connection", admit(&network, stream)) => admitted,
    };
    let result = match admitted.unwrap_or(Ok(None)) {
        Ok(Some((stream, peer))) => {
            scope.address().tell(NetworkMessage::MemberConnected(peer));
            answer_calls(&network, stream, PeerCaller::Member(peer)).await
        }
        other => other.map(drop),
    };
    // A caller that disconnects at once is not worth a warning. It was only probing, or it stopped
    // waiting for this node to start.
    if let Err(error) = result
        && error != ConnectError::ClosedByPeer
    {
        scope.address().tell(NetworkMessage::Refused { from, why: error.to_string() });
    }
}

/// Returns the connection of a member. Any other caller is answered here, for a limited time.
async fn admit(
    network: &PeerNetwork,
    stream: Stream,
) -> Result<Option<(Stream, NodeId)>, ConnectError> {
    let handshake = timeout(limits::PEER_CONNECT_TIMEOUT, handshake(network, stream)).await;
    match handshake.map_err(|_| ConnectError::Other("it said no hello in time".into()))?? {
        (stream, PeerCaller::Member(peer)) => Ok(Some((stream, peer))),
        (stream, caller) => {
            let calls = answer_calls(network, stream, caller);
            let answered = timeout(limits::ONE_SHOT_CONNECTION_TIMEOUT, calls).await;
            answered.unwrap_or(Ok(())).map(|()| None)
        }
    }
}

/// Completes the TLS handshake and the exchange of hellos, which identify the caller.
async fn handshake(
    network: &PeerNetwork,
    stream: Stream,
) -> Result<(Stream, PeerCaller), ConnectError> {
    let (own_hello, credentials) = network.hello_and_credentials()?;
    let (mut stream, certified) = credentials.accept(stream, std::time::SystemTime::now()).await?;
    let theirs = own_hello.exchange(&mut stream).await?;
    let caller = own_hello.classify_caller(&theirs, certified);
    if let PeerCaller::Member(_) = caller {
        network.notify_watchers(PeerEvent::HelloReceived(theirs));
    }
    Ok((stream, caller))
}

/// Answers calls concurrently until the connection ends. Returns an error only if the caller sent
/// invalid data, and not if the connection closed or fell silent.
async fn answer_calls(
    network: &PeerNetwork,
    stream: Stream,
    caller: PeerCaller,
) -> Result<(), ConnectError> {
    let (reader, writer) = tokio::io::split(stream);
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
    let (max_frame_bytes, max_calls) = match caller {
        PeerCaller::Member(_) => (limits::FRAME_BYTES, limits::CALLS_IN_FLIGHT),
        _ => (limits::UNAUTHENTICATED_FRAME_BYTES, 1),
    };
    let (frame_sender, mut calls) = mpsc::channel(1);
    let receive = async {
        // A member sends pings, so a long silence means that it is gone without having closed the
        // connection.
        while let Ok(frame) =
            timeout(limits::BULK_CHANNEL_TIMEOUT * 2, frame::read(&mut reader, max_frame_bytes))
                .await
        {
            let _ = frame_sender.send(frame?).await;
        }
        std::io::Result::Ok(())
    };
    let serve = async {
        let mut running = FuturesUnordered::new();
        // Workers' calls have a budget of their own, so that those which wait cannot hold up the others.
        let mut waiting = FuturesUnordered::new();
        loop {
            let mut done = tokio::select! {
                biased;
                Some(done) = running.next() => Some(done),
                Some(done) = waiting.next() => Some(done),
                Some(frame) = calls.recv(), if running.len() < max_calls => {
                    let calls = if frame.route == Some(CallKind::Work) { &mut waiting } else { &mut running };
                    let mut call = Box::pin(dispatch(network, caller, frame));
                    // Poll each call once as it arrives, so that appends reach the Raft engine in
                    // order. `unconstrained` stops tokio from making that first poll yield early.
                    let done = unconstrained(&mut call).now_or_never();
                    calls.extend(done.is_none().then_some(call));
                    done
                }
            };
            let answered = done.is_some();
            while let Some((number, route, payload)) = done {
                frame::write(&mut writer, number, route, &[payload]).await?;
                done = running.next().now_or_never().flatten();
            }
            if answered {
                writer.flush().await?;
            }
        }
    };
    let result: std::io::Result<()> = tokio::select! {
        biased;
        result = receive => result,
        result = serve => result,
    };
    match result {
        Err(error)
            if matches!(
                error.kind(),
                std::io::ErrorKind::Other | std::io::ErrorKind::InvalidData
            ) =>
        {
            Err(error.into())
        }
        _ => Ok(()),
    }
}

/// Runs one call, and returns the number, kind and payload of the frame that answers it.
async fn dispatch(
    network: &PeerNetwork,
    caller: PeerCaller,
    PeerFrame { number, route, payload }: PeerFrame,
) -> (u64, CallKind, Bytes) {
    let allowed = |route: &CallKind| {
        matches!(caller, PeerCaller::Member(_)) || *route == CallKind::Membership
    };
    let answer = match route.filter(allowed).map(|route| (route, network.service(route))) {
        Some((CallKind::Ping, _)) => Ok(Bytes::new()),
        Some((route, Some(service))) => service.call(caller, route, payload).await,
        _ => Err("this node does not answer that call".into()),
    };
    match answer {
        Ok(payload) => (number, CallKind::Answer, payload),
        Err(why) => (number, CallKind::Failure, why.into()),
    }
}

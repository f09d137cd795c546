//! The answering end of connections. Whatever goes wrong on one closes it, and nothing else.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use nightdesk_actors::{Policy, Scope};
use tokio::io::{AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::unconstrained;
use tokio::time::timeout;

use super::connection::BUFFER_BYTES;
use super::frame::{self, CallKind, PeerFrame};
use super::transport::Stream;
use super::{
    ConnectError, Listener, NetworkMessage, NetworkSubsystem, PeerCaller, PeerEvent, PeerNetwork,
};
use crate::model::limits;

pub(super) async fn accept(
    mut listener: Box<dyn Listener>,
    network: PeerNetwork,
    scope: Scope<NetworkSubsystem>,
    strangers: usize,
) {
    let room = Arc::new(Semaphore::new(strangers));
    // Anyone can send this port anything, so a panic before a member has proved itself costs one connection.
    let isolated = scope.with_policy(Policy::Isolate);
    while let Ok(seat) = room.clone().acquire_owned().await {
        let Ok((stream, from)) = listener.accept().await else {
            tokio::time::sleep(limits::ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let (network, address, isolated) =
            (network.clone(), scope.address().clone(), isolated.clone());
        scope.spawn("peer's connection", async move {
            let greeting = timeout(limits::PEER_CONNECT_TIMEOUT, greet(&network, stream));
            let Ok(greeted) = isolated.catch("a peer's hello", greeting).await else { return };
            let ended = match greeted {
                Ok(Ok((stream, caller @ PeerCaller::Member(peer)))) => {
                    drop(seat);
                    address.tell(NetworkMessage::Heard(peer));
                    answer(&network, stream, caller).await
                }
                Ok(Ok((stream, caller))) => {
                    let visit = timeout(
                        limits::ONE_SHOT_CONNECTION_TIMEOUT,
                        answer(&network, stream, caller),
                    );
                    isolated
                        .catch("a stranger's call", visit)
                        .await
                        .map_or(Ok(()), |it| it.unwrap_or(Ok(())))
                }
                Ok(Err(fault)) => Err(fault),
                Err(_) => Err(ConnectError::Other("it said no hello in time".into())),
            };
            // One that hangs up at once was a probe, or gave up waiting for this node to start.
            if let Err(fault) = ended
                && fault != ConnectError::HungUp
            {
                address.tell(NetworkMessage::Refused { from, why: fault.to_string() });
            }
        });
    }
}

async fn greet(
    network: &PeerNetwork,
    stream: Stream,
) -> Result<(Stream, PeerCaller), ConnectError> {
    let (me, credentials) = network.me()?;
    let (mut stream, certified) = credentials.accept(stream, std::time::SystemTime::now()).await?;
    let theirs = me.exchange(&mut stream).await?;
    let caller = me.standing_of(&theirs, certified);
    if let PeerCaller::Member(_) = caller {
        network.announce(PeerEvent::Heard(theirs));
    }
    Ok((stream, caller))
}

/// A connection that merely ends is no fault.
async fn answer(
    network: &PeerNetwork,
    stream: Stream,
    caller: PeerCaller,
) -> Result<(), ConnectError> {
    let (from, to) = tokio::io::split(stream);
    let (mut from, mut to) =
        (BufReader::with_capacity(BUFFER_BYTES, from), BufWriter::with_capacity(BUFFER_BYTES, to));
    let (most_bytes, most_calls) = match caller {
        PeerCaller::Member(_) => (limits::FRAME_BYTES, limits::CALLS_IN_FLIGHT),
        _ => (limits::UNAUTHENTICATED_FRAME_BYTES, 1),
    };
    let (arrived, mut calls) = mpsc::channel(1);
    let receive = async {
        // A member pings, so one that is silent has gone without a word.
        while let Ok(frame) =
            timeout(limits::BULK_CHANNEL_TIMEOUT * 2, frame::read(&mut from, most_bytes)).await
        {
            let _ = arrived.send(frame?).await;
        }
        std::io::Result::Ok(())
    };
    let serve = async {
        let mut running = FuturesUnordered::new();
        loop {
            let mut done = tokio::select! {
                biased;
                Some(done) = running.next() => Some(done),
                Some(frame) = calls.recv(), if running.len() < most_calls => {
                    let mut call = Box::pin(dispatch(network, caller, frame));
                    // Begun here, and with no yield, so that appends reach the engine in order.
                    let done = unconstrained(&mut call).now_or_never();
                    running.extend(done.is_none().then_some(call));
                    done
                }
            };
            let answered = done.is_some();
            while let Some((number, route, payload)) = done {
                frame::write(&mut to, number, route, &[payload]).await?;
                done = running.next().now_or_never().flatten();
            }
            if answered {
                to.flush().await?;
            }
        }
    };
    let ended: std::io::Result<()> = tokio::select! {
        biased;
        ended = receive => ended,
        ended = serve => ended,
    };
    match ended {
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

async fn dispatch(
    network: &PeerNetwork,
    caller: PeerCaller,
    PeerFrame { number, route, payload }: PeerFrame,
) -> (u64, CallKind, Bytes) {
    let allowed =
        |route: &CallKind| matches!(caller, PeerCaller::Member(_)) || *route == CallKind::Petition;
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

//! Tests of the network subsystem: its states against a mock, the check of hellos, and real TLS
//! connections over an in-memory transport.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use nightdesk_actors::System;
use nightdesk_states::{Event, Rig, Trace};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::connection::PeerConnection;
use super::*;
use crate::model::{Authority, ClusterId, NodeId, NodeIdentity};

crate::scenarios::scenarios!(each_wanted_peer_has_one_actor, a_refusal_is_logged_once_a_minute);

/// The subsystem in its `Listening` state. The mock notes each call in the trace.
fn listening() -> Rig<NetworkSubsystem> {
    let mut io = MockNetworkIo::new();
    let trace = Trace::new();
    let [a, b, c, d, e] = std::array::from_fn(|_| trace.clone());
    io.expect_listen().once().returning(move || a.note("listen"));
    io.expect_connect()
        .returning(move |peer, address| b.note(format!("connect {} at {address}", peer.0)));
    io.expect_disconnect().returning(move |peer| c.note(format!("disconnect {}", peer.0)));
    io.expect_retry_now().returning(move |peer| d.note(format!("hurry {}", peer.0)));
    io.expect_warn().returning(move |from, why| e.note(format!("warn of {from}: {why}")));
    let mut rig = Rig::with_trace(NetworkSubsystem { io: Box::new(io) }, trace);
    rig.send(NetworkMessage::Listen);
    rig
}

fn each_wanted_peer_has_one_actor() -> Trace {
    let peers = |all: &[(u64, &str)]| {
        NetworkMessage::SetPeers(all.iter().map(|(id, at)| (NodeId(*id), at.to_string())).collect())
    };
    let mut rig = listening();
    rig.send(peers(&[(2, "b:1"), (3, "c:1")]))
        .send(NetworkMessage::MemberConnected(NodeId(2)))
        .send(peers(&[(2, "moved:1")]));
    rig.send(NetworkMessage::PeerActorEnded(NodeId(2)))
        .send(NetworkMessage::PeerActorEnded(NodeId(3)));
    rig.dispatch(Event::Stop).trace()
}

fn a_refusal_is_logged_once_a_minute() -> Trace {
    let refused =
        || NetworkMessage::Refused { from: "10.0.0.9".into(), why: "a wrong secret".into() };
    listening()
        .send(refused())
        .send(refused())
        .advance(Duration::from_secs(60))
        .send(refused())
        .trace()
}

#[test]
fn both_sides_refuse_another_cluster_and_a_version_too_far_apart() {
    let hello = |protocols, cluster: Option<u64>| Hello {
        protocols,
        cluster: cluster.map(ClusterId),
        ..Hello::new(NodeId(1), String::new())
    };
    let ours = hello((2, 3), Some(1));
    let cases = [
        ((1, 2), Some(1), true),
        ((3, 4), None, true),
        ((1, 1), Some(1), false),
        ((4, 5), None, false),
        ((2, 3), Some(2), false),
    ];
    for (protocols, cluster, is_compatible) in cases {
        let theirs = hello(protocols, cluster);
        assert_eq!(
            (ours.check_compatible(&theirs).is_ok(), theirs.check_compatible(&ours).is_ok()),
            (is_compatible, is_compatible),
            "{theirs:?}"
        );
    }
}

/// Answers each call with who called, and the length of the payload.
struct Echo;

impl PeerService for Echo {
    fn call(
        self: Arc<Self>,
        caller: PeerCaller,
        _: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(async move { Ok(format!("{caller:?} sent {}", payload.len()).into()) })
    }
}

const AUTHORITY: Authority = Authority([1; 32]);

/// Starts the network of a member of cluster 1. `port` is also its node id.
async fn start_member(net: &MemoryNet, port: u16) -> PeerNetwork {
    let config =
        NetworkConfig { transport: Arc::new(net.for_host(port)), ..NetworkConfig::default() };
    let config = config.listen(([127, 0, 0, 1], port).into()).bind().unwrap();
    let hello = Hello::new(NodeId(port.into()), config.local_address().unwrap().to_string());
    let network = super::start::start_actor(&System::new(), config, hello).await.unwrap().peers;
    network.set_identity(
        PeerCredentials::member(AUTHORITY),
        Some(&NodeIdentity::new(AUTHORITY, ClusterId(1), String::new())),
    );
    network.serve(&[CallKind::Append, CallKind::Membership], Arc::new(Echo));
    network.listen();
    network
}

#[tokio::test(start_paused = true)]
async fn stray_bytes_and_an_oversized_frame_close_their_own_connection_and_no_other() {
    let net = MemoryNet::default();
    let _one = start_member(&net, 1).await;
    let two = start_member(&net, 2).await;
    let (watcher, mut events) = mpsc::unbounded_channel();
    two.watch(move |it| _ = watcher.send(it));
    two.set_peers(BTreeMap::from([(NodeId(1), "127.0.0.1:1".into())]));
    while events.recv().await != Some(PeerEvent::Up(NodeId(1))) {}

    let mut stray = net.connect("127.0.0.1:1").await.unwrap();
    stray.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    let mut oversized = two.dial("127.0.0.1:1").await.unwrap();
    two.hello().exchange(&mut oversized).await.unwrap();
    oversized.write_all(&[0xff; 13]).await.unwrap();
    for mut stream in [stray, oversized] {
        assert!(
            tokio::time::timeout(Duration::from_secs(1), stream.read_to_end(&mut Vec::new()))
                .await
                .is_ok()
        );
    }
    let answer = two
        .call(NodeId(1), Channel::Bulk, CallKind::Append, vec![vec![0; 100_000].into(), "x".into()])
        .await;
    assert_eq!(answer.unwrap(), "Member(0000000000000002) sent 100001");
    assert!(events.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_caller_without_a_certificate_can_make_only_membership_calls() {
    let net = MemoryNet::default();
    let _one = start_member(&net, 1).await;
    let two = start_member(&net, 2).await;
    // Node 2 now shows no certificate, although its hello still names the cluster.
    two.set_identity(
        PeerCredentials::Pinned(AuthorityPin::of(AUTHORITY)),
        Some(&NodeIdentity::new(AUTHORITY, ClusterId(1), String::new())),
    );
    assert_eq!(two.call_membership_at("127.0.0.1:1", "x".into()).await.unwrap(), "Stranger sent 1");
    let mut stream = two.dial("127.0.0.1:1").await.unwrap();
    let (connection, calls) = PeerConnection::new();
    two.hello().exchange(&mut stream).await.unwrap();
    tokio::spawn(calls.run(stream));
    assert!(matches!(
        PeerConnection::call(Some(&connection), CallKind::Append, Vec::new()).await,
        Err(CallError::Failed(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn idle_strangers_do_not_keep_a_member_from_connecting() {
    let net = MemoryNet::default();
    let _one = start_member(&net, 1).await;
    let two = start_member(&net, 2).await;
    let mut idle = Vec::new();
    for _ in 0..crate::model::limits::UNAUTHENTICATED_PEER_CONNECTIONS * 2 {
        idle.push(net.connect("127.0.0.1:1").await.unwrap());
    }
    // The clock is paused, so this fails only if the member waits for a stranger's timeout.
    let hello = tokio::time::timeout(Duration::from_secs(1), two.probe("127.0.0.1:1")).await;
    assert_eq!(hello.unwrap().unwrap().node, NodeId(1));
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0, "the oldest stranger is closed");
}

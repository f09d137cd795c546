//! Tests the states of a peer's actor against mock connections. Each scenario returns a trace of
//! messages, transitions and I/O calls, which is compared with a snapshot.

use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};

use super::LinkMessage::*;
use super::{MockLinkIo, PeerLink};
use crate::model::{ClusterId, NodeId};
use crate::network::{ConnectError, Hello, PeerEvent};

crate::scenarios::scenarios!(
    a_peer_is_greeted_and_is_hung_up_on_before_a_stop,
    one_that_has_died_is_tried_ever_more_slowly,
    silence_and_the_wrong_node_are_given_up_on
);

/// The actor for node 2, in its first attempt. The mock notes each call in the trace.
fn dialing() -> Rig<PeerLink> {
    let mut io = MockLinkIo::new();
    let trace = Trace::new();
    let [a, b, c, d, e] = std::array::from_fn(|_| trace.clone());
    io.expect_dial().returning(move |_| a.note("dial"));
    io.expect_open().returning(move || b.note("open"));
    io.expect_close().returning(move || c.note("hang up"));
    io.expect_notify_watchers().returning(move |event| {
        d.note(if let PeerEvent::HelloReceived(_) = event {
            "Heard".into()
        } else {
            format!("{event:?}")
        })
    });
    io.expect_warn().returning(move |error| e.note(format!("warn: {error}")));
    Rig::with_trace(PeerLink { io: Box::new(io), id: NodeId(2) }, trace)
}

fn hello(node: u64) -> Hello {
    Hello { cluster: Some(ClusterId(9)), ..Hello::new(NodeId(node), "b:1".into()) }
}

fn a_peer_is_greeted_and_is_hung_up_on_before_a_stop() -> Trace {
    dialing()
        .send(Connected)
        .send(HelloReceived(hello(2)))
        .send(RetryNow)
        .dispatch(Event::Stop)
        .trace()
}

fn one_that_has_died_is_tried_ever_more_slowly() -> Trace {
    let mut rig = dialing();
    rig.send(Connected)
        .send(HelloReceived(hello(2)))
        .send(Failed(ConnectError::Other("reset".into())));
    rig.advance(Duration::from_millis(5)).send(Failed(ConnectError::ConnectionRefused));
    rig.advance(Duration::from_millis(10))
        .send(Failed(ConnectError::ConnectionRefused))
        .send(RetryNow)
        .trace()
}

fn silence_and_the_wrong_node_are_given_up_on() -> Trace {
    let mut rig = dialing();
    rig.advance(Duration::from_millis(5005)).send(Connected).advance(Duration::from_millis(5010));
    rig.send(Connected).send(HelloReceived(hello(7))).trace()
}

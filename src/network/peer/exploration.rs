//! The inputs with which the explorer drives a peer's actor.

use nightdesk_states::Exploration;

use super::LinkMessage::*;
use super::states::{AwaitingHello, Connecting, Dialed};
use super::{MockLinkIo, PeerLink};
use crate::exploration::{accept_calls, explorer};
use crate::model::{ClusterId, NodeId};
use crate::network::{ConnectError, Hello};

pub(crate) fn explore() -> Exploration {
    let hello =
        |node, cluster| HelloReceived(Hello { cluster, ..Hello::new(NodeId(node), "b:1".into()) });
    explorer(|_| {
        let mut io = MockLinkIo::new();
        accept_calls!(io: expect_dial, expect_open, expect_close, expect_notify_watchers, expect_warn);
        PeerLink { io: Box::new(io), id: NodeId(2) }
    })
    // An attempt's task sends these in order, and only while its `Dialed` is active.
    .messages(|it| it.is_active::<Connecting>().then_some(Connected))
    .messages(move |it| {
        let hellos = [hello(2, Some(ClusterId(9))), hello(2, None), hello(7, Some(ClusterId(9)))];
        it.is_active::<AwaitingHello>().then_some(hellos).into_iter().flatten()
    })
    .messages(|it| it.is_active::<Dialed>().then_some(Failed(ConnectError::ConnectionRefused)))
    .messages(|_| [RetryNow])
    .run()
}

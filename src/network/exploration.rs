//! The inputs with which the explorer drives the network.

use nightdesk_states::Exploration;

use super::NetworkMessage::*;
pub(crate) use super::peer::exploration::explore as explore_peer;
use super::states::Listening;
use super::{MockNetworkIo, NetworkSubsystem};
use crate::exploration::{accept_calls, answer, explorer};
use crate::model::NodeId;

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut io = MockNetworkIo::new();
        accept_calls!(io: expect_listen, expect_connect, expect_retry_now, expect_warn);
        answer!(replies, io.expect_disconnect(), (peer) => [PeerActorEnded(peer)]);
        NetworkSubsystem { io: Box::new(io) }
    })
    .messages(|machine| {
        let at = |address: &str| SetPeers([(NodeId(2), address.into())].into());
        let at_port = match machine.is_active::<Listening>() {
            true => Refused { from: "a stranger".into(), why: "a wrong secret".into() },
            false => Listen,
        };
        [at_port, at("a:1"), at("moved:1"), SetPeers([].into()), MemberConnected(NodeId(2))]
    })
    .run()
}

//! The inputs with which the explorer drives the nodes subsystem.

use std::collections::BTreeMap;

use nightdesk_actors::Reply;
use nightdesk_states::{Exploration, Replies};

use super::request::{LeaderRequest, NodeStatus};
use super::{
    JoinMethod, MembershipError, MockMembershipIo, NodesMessage, NodesSubsystem, PeerView,
};
use crate::consensus::FollowerProgress;
use crate::exploration::{ROLES, accept_calls, answer, explorer};
use crate::model::{Authority, FORMAT_LEVEL, LogIndex, Member, Members, NodeId};

fn member(id: u64) -> Member {
    Member { address: format!("n{id}:1"), name: format!("n{id}"), learner: false }
}

/// What node 2 says about itself. If it leads, this node is not among its members.
fn status(founded: bool, leads: bool) -> NodeStatus {
    NodeStatus {
        id: NodeId(2),
        member: member(2),
        founded,
        applied: LogIndex(9),
        leads,
        members: BTreeMap::new(),
    }
}

/// Node 1, in a cluster of two voters that are connected.
fn node(join_method: Option<JoinMethod>, replies: &Replies<NodesMessage>) -> NodesSubsystem {
    use NodesMessage::{ChangeFinished, JoinFailed, Joined, Polled, Surveyed};
    let mut io = MockMembershipIo::new();
    accept_calls!(io: expect_fail_start, expect_set_peers, expect_hand_over, expect_warn, expect_save_contacts);
    answer!(replies, io.expect_found_cluster(), (_) => [Joined]);
    answer!(replies, io.expect_survey(), () => [Ok(status(false, false)), Ok(status(true, false)), Err("down".into())].map(|it| Surveyed(vec![("n2:1".into(), it)])));
    answer!(replies, io.expect_request_join(), (_, _) => [Joined, JoinFailed(MembershipError::later("no leader")), JoinFailed(MembershipError::Refused("no".into()))]);
    answer!(replies, io.expect_change_members(), (_) => [ChangeFinished(Ok(())), ChangeFinished(Err("lost".into()))]);
    answer!(replies, io.expect_poll_members(), () => [false, true].map(|leads| Polled(vec![status(true, leads)])));
    let progress =
        FollowerProgress { matched: Some(LogIndex(9)), is_responsive: true, is_full: false };
    io.expect_followers().return_const(BTreeMap::from([(NodeId(2), progress)]));
    io.expect_unadopted_secrets_key().return_const(None);
    io.expect_contacts().returning(BTreeMap::new);
    io.expect_is_abstaining().return_const(false);
    io.expect_applied_index().return_const(LogIndex(9));
    io.expect_format_level().return_const(FORMAT_LEVEL);
    let members = Members {
        voters: vec![[1, 2].map(NodeId).into()],
        nodes: [1, 2].map(|id| (NodeId(id), member(id))).into(),
    };
    let view = PeerView { members, connected: [NodeId(2)].into(), ..PeerView::default() };
    NodesSubsystem { io: Box::new(io), id: NodeId(1), me: member(1), join_method, view }
}

/// One exploration for each way in which a node can start.
pub(crate) fn explore() -> Vec<Exploration> {
    let authority = Authority([0; 32]);
    let methods = [
        None,
        Some(JoinMethod::Alone(authority)),
        Some(JoinMethod::Rejoin(vec!["n2:1".into()])),
        Some(JoinMethod::Peers { addresses: Vec::new(), authority, advertised: true }),
    ];
    let explore = |method: Option<JoinMethod>| {
        explorer(move |replies| node(method.clone(), replies))
            .messages(|_| ROLES.map(NodesMessage::Role))
            .messages(|_| {
                [NodesMessage::ChangeRequested(
                    LeaderRequest::Remove(NodeId(2)),
                    Reply::channel().0,
                )]
            })
            .distinguish(|machine| machine.subsystem().view.role)
            .run()
    };
    methods.map(explore).into()
}

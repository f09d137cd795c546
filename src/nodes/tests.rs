//! Tests the state machine of the nodes subsystem, which founds or joins a cluster and changes its
//! members, against a mock of its I/O. Each scenario sends messages, and returns a trace of the
//! transitions and I/O calls. The trace is compared with the file of the same name in `snapshots/`.

use std::collections::BTreeMap;
use std::time::Duration;

use nightdesk_actors::Reply;
use nightdesk_states::{Event, Rig, Trace};

use super::request::{JoinCandidate, LeaderRequest, NodeStatus};
use super::{
    JoinMethod, JoinToken, MembershipError, MockMembershipIo, NodesMessage, NodesSubsystem,
    PeerView,
};
use crate::consensus::{FollowerProgress, Role};
use crate::model::{Authority, KeyId, Keyring, LogIndex, Member, Members, NodeId};
use crate::network::{AuthorityPin, Hello, PeerEvent};

crate::scenarios::scenarios!(
    a_node_alone_founds_a_cluster,
    peers_found_one_only_when_all_are_empty,
    a_node_does_not_join_under_a_wildcard_address,
    an_invited_node_asks_until_it_is_refused,
    a_follower_whose_leader_has_died_does_not_wait_for_a_timeout,
    a_learner_is_admitted_and_votes_once_it_has_caught_up,
    a_dead_members_name_is_taken_over_and_a_live_ones_is_not,
    a_removal_that_would_lose_the_quorum_is_refused,
    a_leader_hands_over_before_it_stops,
    a_leader_that_is_out_of_space_hands_over_if_a_majority_is_not,
    a_node_with_no_leader_asks_around,
);

/// Equal to both `MEMBERSHIP_REVIEW_INTERVAL` and `JOIN_RETRY_DELAY`.
const INTERVAL: Duration = Duration::from_millis(200);

thread_local! {
/// Whether the disk of node 2 is full.
static NODE_2_IS_FULL: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
static NEW_KEY: std::cell::Cell<Option<KeyId>> = const { std::cell::Cell::new(None) };
}

fn member(id: u64) -> Member {
    Member { address: format!("n{id}:1"), name: format!("n{id}"), learner: false }
}

/// The machine of node 1. Followers 2 and 4 have its whole log, and follower 3 lags. `join_method`
/// is `None` for a node that is already a member.
fn rig(join_method: Option<JoinMethod>) -> Rig<NodesSubsystem> {
    let mut io = MockMembershipIo::new();
    let trace = Trace::new();
    let note = || {
        let trace = trace.clone();
        move |text: String| trace.note(text)
    };
    let [a, b, c, d, e, f, g, h, i, j, k] = std::array::from_fn(|_| note());
    io.expect_found_cluster()
        .returning(move |members| a(format!("found with {} voters", members.voters[0].len())));
    io.expect_survey().returning(move || b("survey".into()));
    io.expect_advertise().returning(move |address| c(format!("advertise {address}")));
    io.expect_request_join().returning(move |addresses, _| d(format!("apply at {addresses:?}")));
    io.expect_fail_start().returning(move |why| e(format!("give up: {why}")));
    io.expect_change_members().returning(move |change| f(format!("{change:?}")));
    io.expect_hand_over().returning(move |to| g(format!("hand over to {}", to.0)));
    io.expect_replace_dead_leader().returning(move |leader| h(format!("succeed {}", leader.0)));
    io.expect_poll_members().returning(move || i("poll".into()));
    io.expect_warn().returning(move |text| j(format!("warn: {text}")));
    io.expect_set_peers().returning(move |peers| k(format!("keep {:?}", peers.values())));
    let progress = |id| {
        (
            NodeId(id),
            FollowerProgress {
                matched: Some(LogIndex(if id == 3 { 5 } else { 9 })),
                is_responsive: true,
                is_full: id == 2 && NODE_2_IS_FULL.get(),
            },
        )
    };
    io.expect_followers().returning(move || BTreeMap::from([2, 3, 4].map(progress)));
    io.expect_unadopted_secrets_key().returning(|| NEW_KEY.get());
    let adoptions = note();
    io.expect_adopt_secrets_key().returning(move |_| adoptions("adopt the key".into()));
    io.expect_contacts().returning(BTreeMap::new);
    io.expect_save_contacts().return_const(());
    io.expect_is_abstaining().return_const(false);
    io.expect_majority_has_space().returning(|| !NODE_2_IS_FULL.get());
    io.expect_applied_index().return_const(LogIndex(9));
    io.expect_format_level().return_const(crate::model::FORMAT_LEVEL);
    Rig::with_trace(
        NodesSubsystem {
            io: Box::new(io),
            id: NodeId(1),
            me: member(1),
            join_method,
            view: PeerView::default(),
        },
        trace,
    )
}

fn members(voters: &[u64], learners: &[u64]) -> NodesMessage {
    let nodes = voters.iter().chain(learners).map(|id| (NodeId(*id), member(*id))).collect();
    NodesMessage::Members(Members {
        voters: vec![voters.iter().copied().map(NodeId).collect()],
        nodes,
    })
}

/// Node 1 as the leader of three voters, connected to the nodes in `connected`. The trace starts
/// empty.
fn leading(connected: &[u64]) -> Rig<NodesSubsystem> {
    let mut rig = rig(None);
    rig.send(members(&[1, 2, 3], &[]));
    connected.iter().for_each(|id| _ = rig.send(NodesMessage::Peer(PeerEvent::Up(NodeId(*id)))));
    rig.send(NodesMessage::Role(Role::Leading { term: 1 })).trace().clear();
    rig
}

/// Sends `request`, completes any change that it starts, and notes the reply in the trace.
fn request_change(rig: &mut Rig<NodesSubsystem>, request: LeaderRequest) {
    let (reply, mut result) = Reply::channel();
    rig.send(NodesMessage::ChangeRequested(request, reply))
        .send(NodesMessage::ChangeFinished(Ok(())));
    rig.trace().note(format!("verdict: {:?}", result.try_take().unwrap()));
}

fn admit(id: u64, member: Member) -> LeaderRequest {
    LeaderRequest::Admit(JoinCandidate {
        id: NodeId(id),
        member,
        level: crate::model::FORMAT_LEVEL,
        replaces: None,
    })
}

fn a_node_alone_founds_a_cluster() -> Trace {
    rig(Some(JoinMethod::Alone(Authority([0; 32]))))
        .send(NodesMessage::Role(Role::Leading { term: 1 }))
        .send(NodesMessage::Joined)
        .trace()
}

fn peers_found_one_only_when_all_are_empty() -> Trace {
    let empty = |id| {
        Ok(NodeStatus {
            id: NodeId(id),
            member: member(id),
            founded: false,
            applied: LogIndex(0),
            leads: false,
            members: BTreeMap::new(),
        })
    };
    let surveyed = |third| {
        NodesMessage::Surveyed(vec![
            ("me:1".into(), empty(1)),
            ("b:1".into(), empty(2)),
            ("c:1".into(), third),
        ])
    };
    let mut rig = rig(Some(JoinMethod::Peers {
        addresses: Vec::new(),
        authority: Authority([0; 32]),
        advertised: false,
    }));
    rig.send(surveyed(Err("nothing listens there".into()))).advance(INTERVAL);
    rig.send(surveyed(empty(3).map(|it| NodeStatus { founded: true, ..it })))
        .send(NodesMessage::JoinFailed(MembershipError::later("no leader")));
    rig.advance(INTERVAL).send(surveyed(empty(3))).send(NodesMessage::Joined).trace()
}

fn an_invited_node_asks_until_it_is_refused() -> Trace {
    let mut rig = rig(Some(JoinMethod::Invited(JoinToken {
        pin: AuthorityPin([0; 32]),
        secret: [0; 16],
        addresses: vec!["b:1".into()],
    })));
    rig.send(NodesMessage::JoinFailed(MembershipError::later("no leader"))).advance(INTERVAL);
    rig.send(NodesMessage::JoinFailed(MembershipError::Refused("the token has been used".into())))
        .trace()
}

fn a_follower_whose_leader_has_died_does_not_wait_for_a_timeout() -> Trace {
    let mut rig = rig(None);
    rig.send(NodesMessage::Peer(PeerEvent::HelloReceived(Hello::new(NodeId(2), "moved:1".into()))));
    rig.send(NodesMessage::Role(Role::Following { leader: NodeId(2), term: 1 }))
        .send(NodesMessage::Peer(PeerEvent::ConnectionRefused(NodeId(2))));
    rig.send(NodesMessage::Role(Role::Leaderless))
        .send(NodesMessage::Role(Role::Leading { term: 2 }))
        .trace()
}

fn a_learner_is_admitted_and_votes_once_it_has_caught_up() -> Trace {
    let mut rig = leading(&[2, 3]);
    request_change(&mut rig, admit(4, member(4)));
    rig.send(members(&[1, 2], &[3, 4]))
        .advance(INTERVAL)
        .send(NodesMessage::ChangeFinished(Ok(())));
    rig.send(members(&[1, 2, 4], &[3])).advance(INTERVAL * 2).trace()
}

fn a_dead_members_name_is_taken_over_and_a_live_ones_is_not() -> Trace {
    let mut rig = leading(&[2]);
    for name in ["n1", "n2", "n3"] {
        request_change(&mut rig, admit(4, Member { name: name.into(), ..member(4) }));
    }
    request_change(
        &mut rig,
        LeaderRequest::Admit(JoinCandidate {
            id: NodeId(4),
            member: member(4),
            level: 0,
            replaces: None,
        }),
    );
    rig.trace()
}

fn a_removal_that_would_lose_the_quorum_is_refused() -> Trace {
    let mut rig = leading(&[2]);
    [1, 2, 3]
        .into_iter()
        .for_each(|id| request_change(&mut rig, LeaderRequest::Remove(NodeId(id))));
    rig.trace()
}

fn a_leader_hands_over_before_it_stops() -> Trace {
    let mut rig = leading(&[2, 3]);
    rig.dispatch(Event::Stop).send(NodesMessage::Role(Role::Leaderless));
    rig.send(NodesMessage::Role(Role::Following { leader: NodeId(2), term: 2 })).trace()
}

fn a_node_with_no_leader_asks_around() -> Trace {
    let poll = Duration::from_secs(2);
    let members = BTreeMap::from([(NodeId(3), "moved:1".into())]);
    let ahead = NodeStatus {
        id: NodeId(2),
        member: member(2),
        founded: true,
        applied: LogIndex(99),
        leads: false,
        members,
    };
    let mut rig = rig(None);
    rig.advance(poll).send(NodesMessage::Polled(vec![ahead.clone()]));
    rig.advance(poll).send(NodesMessage::Polled(vec![NodeStatus { leads: true, ..ahead }])).trace()
}

#[test]
fn a_leader_from_before_the_node_joined_cannot_tell_it_that_it_is_removed() {
    let stale = NodeStatus {
        id: NodeId(2),
        member: member(2),
        founded: true,
        applied: LogIndex(60),
        leads: true,
        members: BTreeMap::new(),
    };
    let members = BTreeMap::from([(NodeId(1), "n1:1".into())]);
    let current =
        NodeStatus { id: NodeId(3), applied: LogIndex(99), leads: false, members, ..stale.clone() };
    let is_removed = |statuses| {
        let mut rig = rig(None);
        rig.advance(Duration::from_secs(2))
            .send(NodesMessage::Polled(statuses))
            .trace()
            .to_string()
            .contains("enter Removed")
    };
    assert!(!is_removed(vec![stale.clone(), current.clone()]));
    assert!(is_removed(vec![NodeStatus { applied: LogIndex(100), ..stale }, current]));
}

#[test]
fn a_node_that_was_told_it_is_removed_returns_when_a_leader_calls() {
    let report = NodeStatus {
        id: NodeId(2),
        member: member(2),
        founded: true,
        applied: LogIndex(60),
        leads: true,
        members: BTreeMap::new(),
    };
    let mut rig = rig(None);
    rig.advance(Duration::from_secs(2)).send(NodesMessage::Polled(vec![report]));
    let trace = rig
        .send(NodesMessage::Role(Role::Following { leader: NodeId(3), term: 9 }))
        .trace()
        .to_string();
    assert!(trace.contains("Removed -> Following"), "{trace}");
}

fn a_node_does_not_join_under_a_wildcard_address() -> Trace {
    let mut rig = rig(Some(JoinMethod::Peers {
        addresses: Vec::new(),
        authority: Authority([0; 32]),
        advertised: false,
    }));
    rig.machine().subsystem_mut().me.address = "0.0.0.0:1".into();
    let founded = NodeStatus {
        id: NodeId(2),
        member: member(2),
        founded: true,
        applied: LogIndex(0),
        leads: false,
        members: BTreeMap::new(),
    };
    rig.send(NodesMessage::Surveyed(vec![
        ("me:1".into(), Err("no such name".into())),
        ("b:1".into(), Ok(founded)),
    ]))
    .trace()
}

fn a_leader_that_is_out_of_space_hands_over_if_a_majority_is_not() -> Trace {
    let mut rig = leading(&[2, 3]);
    NODE_2_IS_FULL.set(true);
    rig.send(NodesMessage::OutOfSpace).trace().note("node 2 has space again");
    NODE_2_IS_FULL.set(false);
    rig.send(NodesMessage::OutOfSpace)
        .send(NodesMessage::OutOfSpace)
        .advance(Duration::from_secs(5));
    rig.send(NodesMessage::OutOfSpace).trace()
}

#[test]
fn a_secrets_key_is_adopted_only_when_every_member_has_it_first() {
    let [old, new] = ["a", "b"].map(|it| Keyring::parse(&it.repeat(32)).unwrap().ids().next());
    NEW_KEY.set(new);
    let mut rig = leading(&[2, 3]);
    for (id, key, is_adopted) in
        [(2, new, false), (3, None, false), (3, old, false), (3, new, true)]
    {
        let mut hello = Hello::new(NodeId(id), member(id).address);
        hello.secrets_key = key;
        rig.send(NodesMessage::Peer(PeerEvent::HelloReceived(hello))).advance(INTERVAL);
        assert_eq!(rig.trace().to_string().contains("adopt the key"), is_adopted);
    }
    NEW_KEY.set(None);
}

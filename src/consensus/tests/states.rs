//! Tests the consensus states against a mock Raft engine. Each scenario returns a trace of
//! messages, transitions and engine calls, which is compared with a snapshot.

use nightdesk_states::{Event, Rig, Trace};

use crate::consensus::ConsensusMessage::*;
use crate::consensus::{Consensus, EngineState, EngineStatus, MockRaftEngine, Role, VoterLogEnds};
use crate::model::{LogId, LogIndex, NodeId};

crate::scenarios::scenarios!(
    it_follows_the_engine_and_stops_it,
    a_node_leads_only_with_its_lease_and_follows_only_a_leader_that_it_hears,
    one_that_abstains_stands_only_with_the_newest_of_all_logs,
    one_that_abstains_votes_again_once_it_has_its_leaders_log,
    one_compaction_at_a_time_with_the_newest_checkpoints
);

/// The subsystem just after its engine has started. The mock notes each call in the trace.
fn started(abstaining: bool) -> Rig<Consensus> {
    let mut engine = MockRaftEngine::new();
    let trace = Trace::new();
    let [a, b, c, d, e, f, g] = std::array::from_fn(|_| trace.clone());
    engine.expect_start().once().returning(move || a.note("start"));
    engine.expect_publish_role().returning(move |role| b.note(format!("announce {role:?}")));
    engine.expect_compact_log().returning(move |snapshot, purge| {
        c.note(format!("snapshot at {snapshot}, purge to {purge:?}"))
    });
    engine.expect_poll_voters().returning(move || e.note("tally"));
    engine.expect_campaign().returning(move || f.note("campaign"));
    engine.expect_stop_abstaining().returning(move || g.note("stop abstaining"));
    engine.expect_shut_down().returning(move || d.note("shut down"));
    let mut rig = Rig::with_trace(Consensus { engine: Box::new(engine) }, trace);
    rig.send(Started(abstaining));
    rig
}

fn it_follows_the_engine_and_stops_it() -> Trace {
    let mut rig = started(false);
    rig.send(RoleChanged(Role::Leading { term: 1 })).send(RoleChanged(Role::Leaderless));
    rig.send(RoleChanged(Role::Following { leader: NodeId(2), term: 2 }));
    rig.dispatch(Event::Stop).send(Failed("stopped".into())).send(ShutDown).trace()
}

fn one_compaction_at_a_time_with_the_newest_checkpoints() -> Trace {
    let checkpointed = |newer, older: Option<u64>| Checkpointed {
        newer: LogIndex(newer),
        older: older.map(LogIndex),
    };
    let mut rig = started(false);
    rig.send(checkpointed(10, None))
        .send(checkpointed(20, Some(10)))
        .send(checkpointed(30, Some(20)));
    rig.send(LogCompacted).send(LogCompacted).trace()
}

#[test]
fn a_fatal_error_of_the_engine_is_a_panic() {
    let panic = started(false).try_dispatch(Event::Message(Failed("no disk".into()))).unwrap_err();
    assert_eq!((panic.subsystem, &*panic.cause), ("consensus", "no disk"));
}

/// A poll's result: this node's log ends at the index `own`, node 2's ends at `other`, and `silent`
/// voters have not answered.
fn voters_polled(own: u64, other: u64, silent: usize) -> crate::consensus::ConsensusMessage {
    let last = |index| Some(LogId { term: 1, leader: NodeId(2), index: LogIndex(index) });
    VotersPolled(VoterLogEnds { own: last(own), others: [(NodeId(2), last(other))].into(), silent })
}

fn one_that_abstains_stands_only_with_the_newest_of_all_logs() -> Trace {
    let mut rig = started(true);
    rig.advance(std::time::Duration::from_secs(1))
        .send(voters_polled(5, 5, 1))
        .send(voters_polled(5, 6, 0))
        .send(voters_polled(5, 5, 0));
    rig.send(RoleChanged(Role::Leading { term: 2 })).send(voters_polled(6, 6, 0)).trace()
}

fn one_that_abstains_votes_again_once_it_has_its_leaders_log() -> Trace {
    started(true)
        .send(RoleChanged(Role::Following { leader: NodeId(2), term: 1 }))
        .send(voters_polled(5, 9, 1))
        .send(voters_polled(9, 12, 1))
        .trace()
}

fn a_node_leads_only_with_its_lease_and_follows_only_a_leader_that_it_hears() -> Trace {
    let mut rig = started(false);
    for (term, leader, state) in [
        (1, 1, EngineState::Candidate),
        (1, 1, EngineState::Leader { has_applied_own_term: false, has_lease: true }),
        (1, 1, EngineState::Leader { has_applied_own_term: true, has_lease: true }),
        (1, 1, EngineState::Leader { has_applied_own_term: true, has_lease: false }),
        (2, 2, EngineState::Follower { hears_leader: false }),
        (2, 2, EngineState::Follower { hears_leader: true }),
        (2, 2, EngineState::Follower { hears_leader: false }),
    ] {
        rig.send(StatusChanged(EngineStatus { term, leader: NodeId(leader), state }));
    }
    rig.trace()
}

use nightdesk_states::{Event, Rig, Trace};

use crate::consensus::Request::*;
use crate::consensus::{Consensus, MockEngine, Role};
use crate::model::{LogIndex, NodeId};

crate::stories::stories!(
    it_follows_the_engine_and_stops_it,
    one_compaction_at_a_time_with_the_newest_checkpoints
);

fn started() -> Rig<Consensus> {
    let (mut engine, trace) = (MockEngine::new(), Trace::new());
    let [a, b, c, d] = std::array::from_fn(|_| trace.clone());
    engine.expect_start().once().returning(move || a.note("start"));
    engine.expect_announce().returning(move |role| b.note(format!("announce {role:?}")));
    engine.expect_compact().returning(move |snapshot, purge| {
        c.note(format!("snapshot at {snapshot}, purge to {purge:?}"))
    });
    engine.expect_shut_down().returning(move || d.note("shut down"));
    let mut rig = Rig::with_trace(Consensus { engine: Box::new(engine) }, trace);
    rig.send(Started);
    rig
}

fn it_follows_the_engine_and_stops_it() -> Trace {
    let mut rig = started();
    rig.send(Observed(Role::Leading { term: 1 })).send(Observed(Role::Leaderless));
    rig.send(Observed(Role::Following { leader: NodeId(2), term: 2 }));
    rig.dispatch(Event::Stop).send(Failed("stopped".into())).send(ShutDown).trace()
}

fn one_compaction_at_a_time_with_the_newest_checkpoints() -> Trace {
    let checkpointed = |newer, older: Option<u64>| Checkpointed {
        newer: LogIndex(newer),
        older: older.map(LogIndex),
    };
    let mut rig = started();
    rig.send(checkpointed(10, None))
        .send(checkpointed(20, Some(10)))
        .send(checkpointed(30, Some(20)));
    rig.send(Compacted).send(Compacted).trace()
}

#[test]
fn a_fatal_error_of_the_engine_is_a_panic() {
    let panic = started().try_dispatch(Event::Message(Failed("no disk".into()))).unwrap_err();
    assert_eq!((panic.subsystem, &*panic.cause), ("consensus", "no disk"));
}

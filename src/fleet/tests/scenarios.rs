use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};
use parking_lot::Mutex;

use crate::consensus::Role;
use crate::fleet::register::{BoardSnapshot, TipError};
use crate::fleet::{Board, LogFleet, LogFleetMessage, MockLogFleetIo, NodeHealth};
use crate::model::{LogIndex, NodeId};

crate::scenarios::scenarios!(
    reports_are_few_while_nobody_reads,
    the_last_to_report_moves_the_tip,
    a_frozen_node_holds_the_tip_until_its_lease_ends,
    one_that_is_behind_is_silent_until_it_has_the_tip,
    one_that_stays_a_lease_behind_the_commits_withdraws,
    with_no_register_nothing_is_kept_for_long,
    a_stop_withdraws_after_the_report_that_is_under_way,
);

const LEASE: Duration = Duration::from_secs(2);

struct Bench(Rig<LogFleet>, Arc<Mutex<(u64, NodeHealth)>>);

impl Bench {
    /// Node 1 has applied entry 5, and has made its first report.
    fn new() -> Self {
        let (mut post, trace, log) =
            (MockLogFleetIo::new(), Trace::new(), Arc::new(Mutex::new((5, NodeHealth::default()))));
        let (a, b, c, d) = (trace.clone(), trace.clone(), log.clone(), log.clone());
        post.expect_ask().returning(move |step| a.note(format!("ask {step:?}")));
        post.expect_forget_before()
            .returning(move |position| b.note(format!("forget before {position}")));
        let e = trace.clone();
        post.expect_pace().returning(move |gap| e.note(format!("pace {gap:?}")));
        post.expect_views().returning(move || LogIndex(0)..=LogIndex(c.lock().0));
        post.expect_health().returning(move || d.lock().1);
        let mut rig = Rig::with_trace(
            LogFleet { post: Box::new(post), node: NodeId(1), lease: LEASE },
            trace,
        );
        rig.send(LogFleetMessage::Role(Role::Following { leader: NodeId(2), term: 1 }));
        Bench(rig, log)
    }

    fn apply(&mut self, through: u64) -> &mut Self {
        self.1.lock().0 = through;
        self.0.send(LogFleetMessage::Applied);
        self
    }

    /// Each report is a node, its newest position, and the milliseconds that are left to it.
    fn sheet(&mut self, tip: u64, reports: &[(u64, u64, u64)]) -> &mut Self {
        let report = |&(node, to, left)| {
            (NodeId(node), (LogIndex(tip)..=LogIndex(to), Duration::from_millis(left)))
        };
        let board =
            Board { tip: Some(LogIndex(tip)), reports: reports.iter().map(report).collect() };
        self.0.send(LogFleetMessage::Answered(Ok(BoardSnapshot(board, true))));
        self
    }

    fn wait(&mut self, millis: u64) -> &mut Self {
        self.0.advance(Duration::from_millis(millis));
        self
    }
}

fn the_last_to_report_moves_the_tip() -> Trace {
    let mut bench = Bench::new();
    bench.sheet(5, &[(1, 5, 2000)]).apply(7).apply(8).sheet(5, &[(1, 7, 2000), (2, 9, 1900)]);
    bench.sheet(7, &[(1, 7, 2000), (2, 9, 1900)]).0.trace()
}

fn a_frozen_node_holds_the_tip_until_its_lease_ends() -> Trace {
    let mut bench = Bench::new();
    bench.sheet(3, &[(1, 5, 2000), (2, 3, 100)]).wait(0).sheet(3, &[(1, 5, 2000), (2, 3, 100)]);
    bench.wait(100).sheet(3, &[(1, 5, 2000)]).0.trace()
}

fn one_that_is_behind_is_silent_until_it_has_the_tip() -> Trace {
    Bench::new()
        .sheet(9, &[(2, 9, 2000)])
        .apply(8)
        .apply(9)
        .sheet(9, &[(1, 9, 2000), (2, 9, 2000)])
        .0
        .trace()
}

fn one_that_stays_a_lease_behind_the_commits_withdraws() -> Trace {
    let mut bench = Bench::new();
    bench.1.lock().1.committed = LogIndex(50);
    bench.sheet(5, &[(1, 5, 2000)]).wait(0);
    for _ in 0..4 {
        bench.sheet(5, &[(1, 5, 2000)]).wait(500);
    }
    bench.sheet(5, &[]).apply(50).wait(500).sheet(50, &[(1, 50, 2000)]).0.trace()
}

fn with_no_register_nothing_is_kept_for_long() -> Trace {
    let (mut bench, down) =
        (Bench::new(), || LogFleetMessage::Answered(Err(TipError::Redis("that is down".into()))));
    bench.sheet(5, &[(1, 5, 2000)]).wait(0).0.send(down());
    bench.apply(20).wait(500).0.send(down());
    bench.wait(500).0.trace()
}

fn a_stop_withdraws_after_the_report_that_is_under_way() -> Trace {
    let mut bench = Bench::new();
    bench.0.dispatch(Event::Stop);
    bench.sheet(5, &[(1, 5, 2000)]).sheet(5, &[]).0.trace()
}

fn reports_are_few_while_nobody_reads() -> Trace {
    let mut bench = Bench::new();
    for is_read in [false, false, true] {
        let reports = [(NodeId(1), (LogIndex(5)..=LogIndex(5), LEASE))].into();
        bench.0.send(LogFleetMessage::Answered(Ok(BoardSnapshot(
            Board { tip: Some(LogIndex(5)), reports },
            is_read,
        ))));
        bench.apply(5);
    }
    bench.0.trace()
}

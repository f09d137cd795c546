//! Tests of the fleet states, which report a node's log positions to a register and move the fleet
//! tip. The test plays the register. Each scenario returns a trace of the inputs and of what the
//! states did, which is compared with a snapshot.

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

/// The states under test, and the applied index and health that their mock I/O returns.
struct Fixture(Rig<LogFleet>, Arc<Mutex<(u64, NodeHealth)>>);

impl Fixture {
    /// Node 1 has applied entry 5, and has made its first report.
    fn new() -> Self {
        let mut io = MockLogFleetIo::new();
        let trace = Trace::new();
        let log = Arc::new(Mutex::new((5, NodeHealth::default())));
        let op_trace = trace.clone();
        let release_trace = trace.clone();
        let positions_log = log.clone();
        let health_log = log.clone();
        io.expect_send_to_register().returning(move |op| op_trace.note(format!("ask {op:?}")));
        io.expect_release_before()
            .returning(move |position| release_trace.note(format!("forget before {position}")));
        let interval_trace = trace.clone();
        io.expect_set_report_interval()
            .returning(move |interval| interval_trace.note(format!("pace {interval:?}")));
        io.expect_retain_positions()
            .returning(move || LogIndex(0)..=LogIndex(positions_log.lock().0));
        io.expect_health().returning(move || health_log.lock().1);
        let mut rig =
            Rig::with_trace(LogFleet { io: Box::new(io), node: NodeId(1), lease: LEASE }, trace);
        rig.send(LogFleetMessage::Role(Role::Following { leader: NodeId(2), term: 1 }));
        Fixture(rig, log)
    }

    fn apply(&mut self, through: u64) -> &mut Self {
        self.1.lock().0 = through;
        self.0.send(LogFleetMessage::Applied);
        self
    }

    /// Delivers a response from the register. Each report is a node, its newest position, and the
    /// milliseconds left of its lease.
    fn respond(&mut self, tip: u64, reports: &[(u64, u64, u64)]) -> &mut Self {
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
    let mut fixture = Fixture::new();
    fixture.respond(5, &[(1, 5, 2000)]).apply(7).apply(8).respond(5, &[(1, 7, 2000), (2, 9, 1900)]);
    fixture.respond(7, &[(1, 7, 2000), (2, 9, 1900)]).0.trace()
}

fn a_frozen_node_holds_the_tip_until_its_lease_ends() -> Trace {
    let mut fixture = Fixture::new();
    fixture
        .respond(3, &[(1, 5, 2000), (2, 3, 100)])
        .wait(0)
        .respond(3, &[(1, 5, 2000), (2, 3, 100)]);
    fixture.wait(100).respond(3, &[(1, 5, 2000)]).0.trace()
}

fn one_that_is_behind_is_silent_until_it_has_the_tip() -> Trace {
    Fixture::new()
        .respond(9, &[(2, 9, 2000)])
        .apply(8)
        .apply(9)
        .respond(9, &[(1, 9, 2000), (2, 9, 2000)])
        .0
        .trace()
}

fn one_that_stays_a_lease_behind_the_commits_withdraws() -> Trace {
    let mut fixture = Fixture::new();
    fixture.1.lock().1.committed = LogIndex(50);
    fixture.respond(5, &[(1, 5, 2000)]).wait(0);
    for _ in 0..4 {
        fixture.respond(5, &[(1, 5, 2000)]).wait(500);
    }
    fixture.respond(5, &[]).apply(50).wait(500).respond(50, &[(1, 50, 2000)]).0.trace()
}

fn with_no_register_nothing_is_kept_for_long() -> Trace {
    let mut fixture = Fixture::new();
    let down = || LogFleetMessage::Answered(Err(TipError::Redis("that is down".into())));
    fixture.respond(5, &[(1, 5, 2000)]).wait(0).0.send(down());
    fixture.apply(20).wait(500).0.send(down());
    fixture.wait(500).0.trace()
}

fn a_stop_withdraws_after_the_report_that_is_under_way() -> Trace {
    let mut fixture = Fixture::new();
    fixture.0.dispatch(Event::Stop);
    fixture.respond(5, &[(1, 5, 2000)]).respond(5, &[]).0.trace()
}

fn reports_are_few_while_nobody_reads() -> Trace {
    let mut fixture = Fixture::new();
    for is_read in [false, false, true] {
        let reports = [(NodeId(1), (LogIndex(5)..=LogIndex(5), LEASE))].into();
        fixture.0.send(LogFleetMessage::Answered(Ok(BoardSnapshot(
            Board { tip: Some(LogIndex(5)), reports },
            is_read,
        ))));
        fixture.apply(5);
    }
    fixture.0.trace()
}

//! Runs the explorer on every subsystem, and draws `docs/statecharts.md` from what it reaches. Each
//! subsystem's own `exploration` module says which inputs to try, and how its mocked I/O answers.

use std::fmt::Write;

use nightdesk_states::{Chart, Exploration, Explorer, Replies, Subsystem};

use crate::consensus::Role;
use crate::model::NodeId;
use crate::{
    alerts, catchup, clock, compaction, consensus, delivery, fleet, http, market, network, nodes,
    storage, topics, users,
};

pub(crate) const ROLES: [Role; 3] =
    [Role::Leaderless, Role::Leading { term: 1 }, Role::Following { leader: NodeId(2), term: 1 }];

/// An explorer with a bound that keeps the test short in a debug build.
pub(crate) fn explorer<S: Subsystem>(
    build: impl Fn(&Replies<S::Message>) -> S + 'static,
) -> Explorer<S> {
    Explorer::new(build).max_configurations(1500)
}

/// Lets the states call these methods of a mock, which return nothing.
macro_rules! accept_calls {
    ($mock:ident: $($expect:ident),+) => { $($mock.$expect().return_const(());)+ };
}
pub(crate) use accept_calls;

/// Makes each call of a mock's method promise one of the answers.
macro_rules! answer {
    ($replies:ident, $expectation:expr, ($($argument:pat_param),*) => $answers:expr) => {{
        let replies = $replies.clone();
        $expectation.returning(move |$($argument),*| replies.one_of($answers));
    }};
}
pub(crate) use answer;

const CHARTS_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/statecharts.md");
const INTRODUCTION: &str = "# Statecharts

These charts show the states and transitions that [the explorer](framework.md) reaches in each subsystem. It tries
every order of the subsystem's inputs, its mocked I/O's answers, its timeouts and a stop, up to 1,500 configurations. The
inputs are listed in each subsystem's `exploration.rs`.

An arrow from a state that has children can be taken from any of them. `always` marks a transition that needs no event.

A test fails if the explorer finds a panic, an event that nothing handles or a state that cannot stop, or if this page is
stale. `UPDATE_CHARTS=1 cargo test charts` writes the page again.
";

#[test]
fn the_explorer_finds_no_fault_and_the_charts_show_what_it_reaches() {
    let subsystems: [(&str, Vec<Exploration>); _] = [
        ("storage", vec![storage::exploration::explore()]),
        ("network", vec![network::exploration::explore()]),
        ("peer, a child of network", vec![network::exploration::explore_peer()]),
        ("consensus", vec![consensus::exploration::explore()]),
        ("nodes", nodes::exploration::explore()),
        ("clock", vec![clock::exploration::explore()]),
        ("sync", vec![catchup::exploration::explore()]),
        ("range, of which sync drives eight", vec![catchup::exploration::explore_fetch()]),
        ("compaction", compaction::exploration::explore()),
        ("fleet", vec![fleet::exploration::explore()]),
        ("custom fleet, for a host's store", vec![fleet::custom::exploration::explore()]),
        ("topics", vec![topics::exploration::explore()]),
        ("timers", vec![topics::timers::exploration::explore()]),
        ("founding", vec![topics::bootstrap::exploration::explore()]),
        ("delivery", vec![delivery::exploration::explore()]),
        ("subscriber, a child of delivery", delivery::exploration::explore_subscriber()),
        ("alerts", vec![alerts::exploration::explore()]),
        ("market", vec![market::exploration::explore()]),
        ("socket, one for each connection", vec![market::protocol::exploration::explore()]),
        ("users", vec![users::exploration::explore()]),
        ("http", vec![http::exploration::explore()]),
    ];
    let mut page = String::from(INTRODUCTION);
    let mut faults = String::new();
    for (name, explorations) in subsystems {
        let mut chart = Chart::default();
        for found in explorations {
            println!(
                "{name}: {} configurations, complete: {}",
                found.configurations, found.is_complete
            );
            if !found.findings.is_empty() || !found.unhandled.is_empty() {
                writeln!(faults, "{name}: {found}").unwrap();
            }
            chart.merge(found.chart);
        }
        write!(page, "\n## {name}\n\n```mermaid\n{chart}```\n").unwrap();
    }
    if std::env::var_os("UPDATE_CHARTS").is_some() {
        std::fs::write(CHARTS_PATH, &page).unwrap();
    }
    assert!(faults.is_empty(), "{faults}");
    assert_eq!(
        std::fs::read_to_string(CHARTS_PATH).unwrap(),
        page,
        "run `UPDATE_CHARTS=1 cargo test charts`"
    );
}

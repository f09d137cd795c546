//! Support for scenario tests. A scenario is a function that drives a subsystem's states and
//! returns the trace of what they did. Each trace is compared with an insta snapshot, and together
//! the traces generate the charts in `docs/statecharts.md`.

use std::fmt::Write;

use nightdesk_states::{Chart, Trace};

/// Defines a snapshot test for each of the named scenarios, and a function `traces` that runs them
/// all for the charts.
macro_rules! scenarios {
    ($($name:ident),+ $(,)?) => {
        pub(crate) fn traces() -> Vec<nightdesk_states::Trace> {
            vec![$($name()),+]
        }

        mod scenario {
            $(#[test]
            fn $name() {
                insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
                    insta::assert_snapshot!(stringify!($name), super::$name());
                });
            })+
        }
    };
}
pub(crate) use scenarios;

const CHARTS_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/statecharts.md");
const INTRODUCTION: &str = "# Statecharts

Each subsystem's states, and the transitions that its tests take. An arrow from a state that has children can be
taken from any of them. A test fails when this page is stale; `UPDATE_CHARTS=1 cargo test charts` writes it anew.
";

#[test]
fn the_charts_in_the_docs_match_the_scenarios() {
    let subsystems: [(&str, Vec<Trace>); _] = [
        ("storage", crate::storage::tests::states::traces()),
        ("network", crate::network::tests::traces()),
        ("peer, a child of network", crate::network::tests::peer_traces()),
        ("consensus", crate::consensus::tests::states::traces()),
        ("nodes", crate::nodes::tests::traces()),
        ("clock", crate::clock::tests::traces()),
        ("sync", crate::catchup::tests::scenarios::traces()),
        ("range, of which sync drives eight", vec![crate::catchup::tests::scenarios::a_range()]),
        ("fleet", crate::fleet::tests::scenarios::traces()),
        ("custom fleet, for a host's store", crate::fleet::custom::tests::traces()),
        ("topics", crate::topics::tests::traces()),
        ("delivery", crate::delivery::tests::traces()),
        ("subscriber, a child of delivery", crate::delivery::tests::subscriber_traces()),
        ("alerts", crate::alerts::tests::traces()),
        ("market", crate::market::tests::scenarios::traces()),
        ("socket, one for each connection", crate::market::protocol::tests::traces()),
        ("users", crate::users::tests::traces()),
        ("http", crate::http::tests::traces()),
    ];
    let mut page = String::from(INTRODUCTION);
    for (name, traces) in subsystems {
        write!(page, "\n## {name}\n\n```mermaid\n{}```\n", Chart::from_iter(traces)).unwrap();
    }
    if std::env::var_os("UPDATE_CHARTS").is_some() {
        std::fs::write(CHARTS_PATH, &page).unwrap();
    }
    assert_eq!(
        std::fs::read_to_string(CHARTS_PATH).unwrap(),
        page,
        "run `UPDATE_CHARTS=1 cargo test charts`"
    );
}

//! Tests the explorer on small machines with planted faults.

use std::time::Duration;

use nightdesk_states::statechart::*;
use nightdesk_states::{Explorer, Problem, Replies};

/// A lock that opens for one sequence of six keys.
struct Lock;

const COMBINATION: [u8; 6] = [3, 1, 4, 1, 0, 2];

machine! {
    subsystem Lock("lock", u8), start Shut(0), with(self, event, cx);

    state Shut(usize) in Top {
        on {
            Message(key) if key != COMBINATION[self.0] => goto(Shut(0)),
            Message(_) if self.0 == 5 => panic!("the planted bug"),
            Message(_) => goto(Shut(self.0 + 1)),
        }
    }
}

#[test]
fn it_finds_a_panic_that_needs_six_particular_events_in_a_row() {
    let explorer = || Explorer::new(|_| Lock).messages(|_| 0..5);
    let found = explorer().run();
    assert!(found.is_complete && found.findings.len() == 1, "{found}");
    let trace = found.findings[0].trace.to_string();
    let keys = trace.lines().filter_map(|line| line.strip_prefix("> ")?.parse::<u8>().ok());
    assert_eq!(Vec::from_iter(keys), COMBINATION);
    assert!(trace.contains("the planted bug"));

    let bounded = explorer().max_depth(5).run();
    assert!(!bounded.is_complete && bounded.findings.is_empty(), "{bounded}");
}

/// A pump whose faults show only after a timeout or a failed write.
struct Pump {
    is_on: bool,
    replies: Replies<Input>,
}

#[derive(Debug)]
enum Input {
    Start,
    Logged,
    LogFailed,
}

machine! {
    subsystem Pump("pump", Input), start Resting, with(self, event, cx);

    state Resting in Top { on { Message(Input::Start) => goto(Logging) } }
    state Logging in Top {
        enter { cx.subsystem.replies.one_of([Input::Logged, Input::LogFailed]) }
        on {
            Message(Input::Logged) => goto(Pumping),
            Message(Input::LogFailed) => Handled,
            Stop => Postpone(event),
        }
    }
    state Pumping in Top {
        enter {
            cx.subsystem.is_on = true;
            cx.timeout(Duration::from_secs(5));
        }
        on { Timeout => goto(Resting) }
    }
}

#[test]
fn it_reports_broken_invariants_states_that_cannot_stop_and_unhandled_events() {
    let found = Explorer::new(|replies| Pump { is_on: false, replies: replies.clone() })
        .messages(|_| [Input::Start])
        .invariant("off at rest", |it| !(it.is_active::<Resting>() && it.subsystem().is_on))
        .run();
    let problems = Vec::from_iter(found.findings.iter().map(|it| (it.problem.clone(), it.inputs)));
    assert_eq!(
        problems,
        [(Problem::BrokenInvariant("off at rest"), 3), (Problem::CannotStop(vec!["Logging"]), 3)]
    );
    insta::assert_snapshot!(format!("{found}\n{}", found.chart));
}

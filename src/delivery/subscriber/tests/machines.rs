//! Tests of a machine's actor. The test plays the handler.

use serde_json::json;

use super::{AttemptResult, Fixture, OK, SECOND, connection_refused};
use crate::catalog::SubscriptionAction;
use crate::model::{Offset, SubscriptionAlert};

pub(super) fn machine(waits: &[&str]) -> Fixture {
    Fixture::new(
        json!({ "kind": "machine", "order": { "kind": "path", "segments": 1 }, "retry": { "waits": waits } }),
    )
}

fn fails_first(offset: Offset) -> AttemptResult {
    if offset.0 == 0 { AttemptResult::InvalidStep } else { OK }
}

#[test]
fn an_input_out_of_retries_holds_up_only_its_instance_until_it_is_retried_or_skipped() {
    let mut bench = machine(&["1s"]);
    bench.add(["/a", "/a", "/b"]);
    assert_eq!(bench.run(SECOND * 86_400, fails_first), [0, 2, 0]);
    assert_eq!((bench.counts(), bench.progress.parked.exhausted), ((1, 0, 0), 1));
    bench.restart().apply_action(SubscriptionAction::RetryEvent(Offset(0)));
    assert_eq!(bench.run(SECOND * 60, fails_first), [0]);
    assert_eq!(bench.alerts, vec![SubscriptionAlert::Parked(vec![Offset(0)]); 2]);
    bench.apply_action(SubscriptionAction::Cancel(vec![Offset(0)..Offset(1)]));
    assert_eq!((bench.run(SECOND, fails_first), bench.progress.parked.exhausted), (vec![1], 0));
    bench.apply_action(SubscriptionAction::RetryEvent(Offset(1)));
    assert!(bench.run(SECOND, fails_first).is_empty(), "a late retry is no replay");
}

#[test]
fn invalid_answers_are_no_outage_and_end_one() {
    let mut bench = machine(&[]);
    let paths = Vec::from_iter((0..20).map(|it| format!("/{it}")));
    bench.add(paths.iter().map(String::as_str)).run(SECOND * 5, |_| connection_refused());
    assert!(bench.progress.standing.down && bench.progress.parked.exhausted == 0);
    bench.run(SECOND * 60, |_| AttemptResult::InvalidStep);
    assert_eq!((bench.progress.standing.down, bench.progress.parked.exhausted), (false, 20));
}

#[test]
fn a_replay_of_the_input_in_flight_waits_for_its_commit() {
    let mut bench = machine(&[]);
    bench.add(["/a"]).answer_scans_and_saves();
    bench
        .apply_action(SubscriptionAction::Replay(vec![Offset(0)..Offset(1)]))
        .answer_scans_and_saves();
    bench.answer_with(|_| OK);
    assert!(bench.calls.lock().sends.is_empty());
    assert_eq!(bench.run(SECOND, |_| OK), [0]);
}

//! Short scenarios for a subscription's state machine. Each returns a trace of its inputs,
//! transitions and calls, which is compared with the file of the same name in `snapshots/`.

use nightdesk_states::{Event, Trace};
use serde_json::json;

use super::{
    AttemptResult, Fixture, IDLE_TIMEOUT, OK, SECOND, SubscriberMessage, TopicView,
    connection_refused,
};
use crate::catalog::{Candidates, SubscriptionAction};
use crate::model::Offset;

crate::scenarios::scenarios!(
    an_outage_is_probed_and_then_the_pace_rises,
    the_next_of_a_key_waits_until_the_last_is_committed,
    a_refused_event_follows_its_schedule_and_ends_as_a_dead_letter,
    a_503_is_an_outage_when_nothing_else_can_be_tried,
    a_stop_waits_a_little_for_what_is_under_way,
    progress_that_is_not_taken_ends_the_actor,
    it_is_paused_resumed_and_disabled,
    an_idle_actor_parks_its_retries_and_ends,
    only_candidates_are_read,
    a_worker_waits_is_given_a_lease_and_acknowledges,
    an_instance_is_parked_and_an_event_without_a_key_is_dead,
);

fn an_outage_is_probed_and_then_the_pace_rises() -> Trace {
    let mut bench = Fixture::new(json!({ "concurrency": 3 }));
    bench
        .post(6)
        .answer(connection_refused())
        .answer(connection_refused())
        .answer(connection_refused());
    bench
        .wait(SECOND)
        .answer(connection_refused())
        .wait(SECOND * 2)
        .answer(OK)
        .answer(OK)
        .rig
        .trace()
}

/// The second event for `/a` is sent only after the first one's result is committed.
fn the_next_of_a_key_waits_until_the_last_is_committed() -> Trace {
    Fixture::new(json!({}))
        .add(["/a", "/a", "/b", ""])
        .answer_scans_and_saves()
        .answer(OK)
        .rig
        .trace()
}

fn a_refused_event_follows_its_schedule_and_ends_as_a_dead_letter() -> Trace {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["10s"] } }));
    bench.add(["/a", "/a"]).answer_scans_and_saves().answer(AttemptResult::Answered(403));
    bench
        .wait(SECOND * 11)
        .answer(AttemptResult::Answered(302))
        .answer(AttemptResult::Answered(410))
        .wait(SECOND)
        .rig
        .trace()
}

fn a_503_is_an_outage_when_nothing_else_can_be_tried() -> Trace {
    let mut bench = Fixture::new(json!({}));
    bench.post(2).answer(AttemptResult::Answered(503)).answer(AttemptResult::Answered(503));
    bench.wait(SECOND).answer(OK).answer(connection_refused()).rig.trace()
}

fn a_stop_waits_a_little_for_what_is_under_way() -> Trace {
    let mut bench = Fixture::new(json!({ "concurrency": 2 }));
    bench.post(3).rig.dispatch(Event::Stop);
    bench.answer(OK).wait(SECOND * 2).rig.trace()
}

/// The actor stops when the log does not accept its save.
fn progress_that_is_not_taken_ends_the_actor() -> Trace {
    let mut bench = Fixture::new(json!({}));
    bench.post(1).rig.advance(SECOND).send(SubscriberMessage::NotSaved).advance(SECOND).trace()
}

fn it_is_paused_resumed_and_disabled() -> Trace {
    use crate::catalog::SubscriptionAction::*;
    let mut bench = Fixture::new(json!({ "retry": { "disable_on": [401] } }));
    bench
        .apply_action(Pause)
        .post(1)
        .apply_action(Resume)
        .answer_scans_and_saves()
        .answer(connection_refused())
        .apply_action(Pause)
        .apply_action(Resume)
        .wait(SECOND)
        .answer(AttemptResult::Answered(401))
        .rig
        .trace()
}

fn an_idle_actor_parks_its_retries_and_ends() -> Trace {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["2000d"] } }));
    bench.post(2).answer(AttemptResult::Answered(403)).answer(OK).wait(IDLE_TIMEOUT).rig.trace()
}

fn only_candidates_are_read() -> Trace {
    let mut bench = Fixture::new(json!({ "filter": { "path_prefix": "/a" } }));
    bench
        .apply_action(SubscriptionAction::Pause)
        .add(["", "", "/a", "", "/a", "/b", ""])
        .answer_scans_and_saves();
    let mut candidates = Candidates::default();
    [2..3, 4..6].into_iter().for_each(|it| candidates.add(Offset(it.start)..Offset(it.end)));
    let view = TopicView { candidates: Some((Offset(0), candidates)), ..bench.view() };
    bench.rig.send(SubscriberMessage::TopicChanged(view));
    bench
        .apply_action(SubscriptionAction::Resume)
        .answer_scans_and_saves()
        .answer(OK)
        .answer(OK)
        .wait(SECOND);
    assert_eq!((bench.progress.cursor, bench.progress.counts.filtered), (Offset(7), 5));
    bench.rig.trace()
}

fn a_worker_waits_is_given_a_lease_and_acknowledges() -> Trace {
    let mut bench = super::leases::pull(json!({}));
    let _answer = bench.ask(1, 1, SECOND * 20);
    assert!(bench.post(1).settle(0, 1, crate::delivery::workers::Settlement::Ack));
    bench.rig.trace()
}

fn an_instance_is_parked_and_an_event_without_a_key_is_dead() -> Trace {
    let mut bench = super::machines::machine(&[]);
    bench.add(["/a", "", "/a"]).answer_scans_and_saves();
    bench.answer(AttemptResult::InvalidStep).answer(AttemptResult::Unfit).wait(SECOND).rig.trace()
}

//! The inputs with which the explorer drives a subscription's actor.

use std::sync::Arc;

use nightdesk_states::Exploration;

use super::SubscriberMessage::*;
use super::tracker::{FoundRows, Scan, TopicView};
use super::{AttemptDetails, AttemptResult, MockDeliveryClient, Subscriber, SubscriptionSnapshot};
use crate::budget::DeliveryBudget;
use crate::catalog::{Progress, SubscriptionAction};
use crate::delivery::workers::{Demand, Settlement, WorkerCall, WorkerMessage};
use crate::exploration::{answer, explorer};
use crate::model::*;
use nightdesk_actors::Reply;

const EVENTS: u64 = 2;

fn events(scan: Scan) -> Vec<Event> {
    let (from, count) = scan.page();
    let event = |offset| {
        let record = RecordBuilder::new(TopicId(1), Caller::HOST, Method::Post, "", None);
        Event::new(Offset(offset), Timestamp(0), record.finish(EventId::new(0, 0), None).into())
            .unwrap()
    };
    (from.0..EVENTS).take(count).map(event).collect()
}

pub(crate) fn explore() -> Vec<Exploration> {
    let push = serde_json::json!({ "name": "s", "url": "http://h", "concurrency": 3, "retry": { "disable_on": [410] } });
    vec![explore_with(push), explore_with(serde_json::json!({ "name": "s", "kind": "pull" }))]
}

fn explore_with(spec: serde_json::Value) -> Exploration {
    let snapshot = SubscriptionSnapshot {
        topic: TopicId(1),
        topic_name: Name::new_unchecked("t"),
        view: TopicView { retained: Offset(0)..Offset(EVENTS), candidates: None },
        has_tables: true,
        revision: LogIndex(2),
        id: SubscriptionId(2),
        spec: Arc::new(serde_json::from_value(spec).unwrap()),
        progress: Progress::default(),
        actions: Vec::new(),
        secrets: Vec::new(),
        guarded: false,
        leading_since: Timestamp(0),
    };
    let results = || {
        [
            AttemptResult::Answered(200),
            AttemptResult::Answered(410),
            AttemptResult::NoConnection(String::new()),
        ]
    };
    explorer(move |replies| {
        let mut client = MockDeliveryClient::new();
        answer!(replies, client.expect_scan(), (scan) => [Scanned(scan, events(scan), FoundRows::default())]);
 answer!(replies, client.expect_load(), (_) => [LoadFailed(String::new())]);
 client.expect_idle_timeout().return_const(limits::IDLE_ACTOR_TIMEOUT);
        answer!(replies, client.expect_send(), (it) => results().map(|result| Sent(it.offset, result, AttemptDetails::default())));
        answer!(replies, client.expect_save(), (_, _) => [Saved, NotSaved]);
        let read_ahead = DeliveryBudget::new(8, limits::DELIVERY_MEMORY).read_ahead();
        Subscriber::with_client(snapshot.clone(), client, read_ahead, Timestamp(0))
    })
    .messages(|machine| {
        let is_halted = machine.subsystem().tracker.halt_reason().is_some();
        let action = if is_halted { SubscriptionAction::Resume } else { SubscriptionAction::Pause };
        // A later action has a higher log index.
        let action = Actions(vec![(LogIndex(1 + machine.transitions()), action)]);
let demand = Some(Demand { max: 1, wait: limits::DEFAULT_LEASE, lease: limits::DEFAULT_LEASE });
let call = WorkerCall { ticket: 1, leases: Vec::new(), settlement: Settlement::Ack, demand };
let may_call = machine.subsystem().spec.is_pull() && machine.subsystem().workers.is_empty();
Vec::from_iter([action].into_iter().chain(may_call.then(|| Worker(WorkerMessage::Call(call, Reply::channel().0)))))
    })
    .distinguish(|machine| (machine.subsystem().tracker.is_down(), machine.subsystem().tracker.halt_reason()))
    .invariant("no more deliveries than events are in flight", |it| it.subsystem().tracker.in_flight() <= EVENTS as usize)
    .run()
}

//! Scenario tests of the delivery subsystem's states, with the child actors mocked. The expected
//! traces are in `snapshots/`.

use nightdesk_states::{Event, Rig, Trace};

use super::{Activity, Delivery, DeliveryMessage, MockSubscriberActors, SubscriptionKey};
use crate::catalog::CatalogUpdate;
use crate::consensus::Role;
use crate::model::{Offset, SubscriptionId, TopicId};

crate::scenarios::scenarios!(
    only_the_leader_delivers,
    a_change_replaces_one_actor_and_leaves_the_others,
    a_stop_reaches_every_child,
    an_actor_that_keeps_panicking_waits_longer_each_time,
    an_idle_subscription_has_an_actor_only_while_it_has_work,
);

/// A subscription that exists for its first start only, as if it were deleted after that.
const DELETED: SubscriptionKey = key(3);

const fn key(id: u64) -> SubscriptionKey {
    (TopicId(1), SubscriptionId(id))
}

/// A rig whose node has just become the leader, with the subscriptions 2 and `DELETED`.
fn leader_rig() -> Rig<Delivery> {
    let mut subscribers = MockSubscriberActors::new();
    subscribers.expect_begin_term().return_const(());
    let trace = Trace::new();
    let [start_trace, stop_trace, range_trace, crash_trace] =
        std::array::from_fn(|_| trace.clone());
    let mut starts_left = 1;
    subscribers.expect_subscriptions().returning(|| vec![key(2), DELETED]);
    subscribers.expect_start().returning(move |key| {
        let exists = key != DELETED || std::mem::take(&mut starts_left) > 0;
        start_trace.note(format!("start {}{}", key.1, if exists { "" } else { ", which is gone" }));
        if exists { Activity::Started } else { Activity::Idle }
    });
    subscribers.expect_subscriptions_of().returning(|_, _| vec![key(2)]);
    subscribers.expect_stop().returning(move |key| stop_trace.note(format!("stop {}", key.1)));
    subscribers
        .expect_forward_topic()
        .returning(move |key| range_trace.note(format!("tell {} about its topic", key.1)));
    subscribers
        .expect_report_crash()
        .returning(move |key| crash_trace.note(format!("alert: {} has crashed", key.1)));
    let mut rig = Rig::with_trace(Delivery { subscribers: Box::new(subscribers) }, trace);
    rig.send(DeliveryMessage::Role(Role::Leading { term: 1 }));
    rig
}

fn only_the_leader_delivers() -> Trace {
    let topic_grew = || {
        DeliveryMessage::CatalogUpdated(CatalogUpdate::Range {
            topic: TopicId(1),
            first: Offset(0),
            next: Offset(5),
            subscribed: true,
        })
    };
    let mut rig = leader_rig();
    rig.send(topic_grew())
        .send(DeliveryMessage::Role(Role::Leaderless))
        .send(topic_grew())
        .send(DeliveryMessage::Ended(DELETED));
    rig.send(DeliveryMessage::Role(Role::Leading { term: 2 }))
        .send(DeliveryMessage::Ended(key(2)))
        .trace()
}

fn a_change_replaces_one_actor_and_leaves_the_others() -> Trace {
    let changed = |(topic, id): SubscriptionKey| {
        DeliveryMessage::CatalogUpdated(CatalogUpdate::Subscription(topic, id))
    };
    let mut rig = leader_rig();
    rig.send(changed(key(2))).send(DeliveryMessage::Ended(key(2)));
    rig.send(changed(DELETED)).send(DeliveryMessage::Ended(DELETED)).send(changed(key(4))).trace()
}

fn a_stop_reaches_every_child() -> Trace {
    leader_rig().dispatch(Event::Stop).trace()
}

fn an_actor_that_keeps_panicking_waits_longer_each_time() -> Trace {
    let mut rig = leader_rig();
    for seconds in [1, 2, 64, 1] {
        rig.send(DeliveryMessage::Crashed(key(2))).advance(std::time::Duration::from_secs(seconds));
    }
    rig.trace()
}

fn an_idle_subscription_has_an_actor_only_while_it_has_work() -> Trace {
    let mut subscribers = MockSubscriberActors::new();
    subscribers.expect_begin_term().return_const(());
    let trace = Trace::new();
    let start_trace = trace.clone();
    let minute = std::time::Duration::from_secs(60);
    let mut answers =
        [Activity::Idle, Activity::Started, Activity::IdleFor(minute), Activity::Started]
            .into_iter();
    subscribers.expect_subscriptions().returning(|| vec![key(2)]);
    subscribers.expect_start().returning(move |key| {
        answers.next().inspect(|it| start_trace.note(format!("start {}: {it:?}", key.1))).unwrap()
    });
    let mut rig = Rig::with_trace(Delivery { subscribers: Box::new(subscribers) }, trace);
    rig.send(DeliveryMessage::Role(Role::Leading { term: 1 }));
    rig.send(DeliveryMessage::CatalogUpdated(CatalogUpdate::Candidate(
        TopicId(1),
        SubscriptionId(2),
    )));
    rig.send(DeliveryMessage::Ended(key(2))).advance(minute).trace()
}

#[test]
fn many_actors_start_in_groups() {
    let (group, youth) = crate::model::limits::STARTING_ACTORS;
    let started = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
    let mut subscribers = MockSubscriberActors::new();
    subscribers.expect_begin_term().return_const(());
    subscribers.expect_subscriptions().returning(move || (0..3 * group as u64).map(key).collect());
    let log = started.clone();
    subscribers.expect_start().returning(move |key| {
        log.lock().push(key);
        Activity::Started
    });
    let mut rig = Rig::new(Delivery { subscribers: Box::new(subscribers) });
    rig.send(DeliveryMessage::Role(Role::Leading { term: 1 }));
    assert_eq!(started.lock().len(), group);
    rig.send(DeliveryMessage::Ended(key(0)));
    assert_eq!(started.lock().len(), group + 1);
    rig.advance(youth);
    assert_eq!(started.lock().len(), 2 * group + 1);
}

use nightdesk_states::{Event, Rig, Trace};

pub(crate) use super::subscriber::tests::scenarios::traces as subscriber_traces;
use super::{Delivery, DeliveryMessage, MockSubscriberActors, SubscriptionKey};
use crate::catalog::CatalogUpdate;
use crate::consensus::Role;
use crate::model::{Offset, SubscriptionId, TopicId};

crate::scenarios::scenarios!(
    only_the_leader_delivers,
    a_change_replaces_one_actor_and_leaves_the_others,
    a_stop_waits_for_every_child,
    an_actor_that_keeps_panicking_waits_longer_each_time,
);

const DELETED: SubscriptionKey = key(3);

const fn key(id: u64) -> SubscriptionKey {
    (TopicId(1), SubscriptionId(id))
}

fn leading() -> Rig<Delivery> {
    let (mut subscribers, trace) = (MockSubscriberActors::new(), Trace::new());
    let [a, b, c, d] = std::array::from_fn(|_| trace.clone());
    let mut lives = 1;
    subscribers.expect_all().returning(|| vec![key(2), DELETED]);
    subscribers.expect_start().returning(move |key| {
        let exists = key != DELETED || std::mem::take(&mut lives) > 0;
        a.note(format!("start {}{}", key.1, if exists { "" } else { ", which is gone" }));
        exists
    });
    subscribers.expect_stop().returning(move |key| b.note(format!("stop {}", key.1)));
    subscribers
        .expect_range()
        .returning(move |topic, first, next| c.note(format!("topic {topic} has {first}..{next}")));
    subscribers
        .expect_report_crash()
        .returning(move |key| d.note(format!("alert: {} has crashed", key.1)));
    let mut rig = Rig::with_trace(Delivery { subscribers: Box::new(subscribers) }, trace);
    rig.send(DeliveryMessage::Role(Role::Leading { term: 1 }));
    rig
}

fn only_the_leader_delivers() -> Trace {
    let grown = || {
        DeliveryMessage::Notice(CatalogUpdate::Range {
            topic: TopicId(1),
            first: Offset(0),
            next: Offset(5),
            subscribed: true,
        })
    };
    let mut rig = leading();
    rig.send(grown())
        .send(DeliveryMessage::Role(Role::Leaderless))
        .send(grown())
        .send(DeliveryMessage::Ended(DELETED));
    rig.send(DeliveryMessage::Role(Role::Leading { term: 2 }))
        .send(DeliveryMessage::Ended(key(2)))
        .trace()
}

fn a_change_replaces_one_actor_and_leaves_the_others() -> Trace {
    let changed = |(topic, id): SubscriptionKey| {
        DeliveryMessage::Notice(CatalogUpdate::Subscription(topic, id))
    };
    let mut rig = leading();
    rig.send(changed(key(2))).send(DeliveryMessage::Ended(key(2)));
    rig.send(changed(DELETED)).send(DeliveryMessage::Ended(DELETED)).send(changed(key(4))).trace()
}

fn a_stop_waits_for_every_child() -> Trace {
    leading()
        .dispatch(Event::Stop)
        .send(DeliveryMessage::Ended(key(2)))
        .send(DeliveryMessage::Ended(DELETED))
        .trace()
}

fn an_actor_that_keeps_panicking_waits_longer_each_time() -> Trace {
    let mut rig = leading();
    for seconds in [1, 2, 64, 1] {
        rig.send(DeliveryMessage::Crashed(key(2))).advance(std::time::Duration::from_secs(seconds));
    }
    rig.trace()
}

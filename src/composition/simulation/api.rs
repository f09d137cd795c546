//! The calls to a node that several of the simulation's workloads make. Each returns `None` on failure.

use serde_json::{Value, from_value};

use crate::catalog::Precondition;
use crate::model::{Caller, SubscriptionSpec};
use crate::{Event, Offset, Topics};

pub(super) async fn put_topic(topics: &Topics, settings: Value) -> Option<()> {
    let (admin, spec) = (topics.handles.topic_admin(), from_value(settings).unwrap());
    admin.put_topic(Caller::HOST, spec, Precondition::Anything).await.ok().map(drop)
}

pub(super) async fn put_subscription(topics: &Topics, topic: &str, settings: Value) -> Option<()> {
    let (admin, topic) = (topics.handles.subscription_admin(), topic.parse().unwrap());
    let spec = from_value::<SubscriptionSpec>(settings).unwrap().into();
    admin.put_subscription(Caller::HOST, topic, spec, Precondition::Anything).await.ok().map(drop)
}

/// Reads a topic from which no event has expired.
pub(super) async fn read_all(topics: &Topics, topic: &str) -> Option<Vec<Event>> {
    let mut events = Vec::new();
    while let page = topics.read(topic, Offset(events.len() as u64), 500).await.ok()?
        && !page.events.is_empty()
    {
        events.extend(page.events);
    }
    Some(events)
}

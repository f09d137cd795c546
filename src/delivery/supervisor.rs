//! Starts, stops and sends messages to the child actors that deliver events, one for each
//! subscription. The delivery subsystem's states decide when, and call this through
//! `SubscriberActors`.

use std::collections::BTreeMap;

use nightdesk_actors::{Address, Policy, Scope};

use super::subscriber::{
    DeliveryResources, Subscriber, SubscriberMessage, SubscriptionSnapshot, report_crash,
};
use super::{Delivery, DeliveryMessage, SubscriberActors, SubscriptionKey};
use crate::model::{Offset, SubscriptionId, TopicId};

pub(super) struct SubscriberSupervisor {
    scope: Scope<Delivery>,
    resources: DeliveryResources,
    children: BTreeMap<SubscriptionKey, Address<Subscriber>>,
}

impl SubscriberSupervisor {
    pub(super) fn new(scope: &Scope<Delivery>, resources: DeliveryResources) -> Self {
        // A child can be rebuilt from the progress in the log, so its panic need not stop the node.
        SubscriberSupervisor {
            scope: scope.with_policy(Policy::Isolate),
            resources,
            children: BTreeMap::new(),
        }
    }
}

impl SubscriberActors for SubscriberSupervisor {
    fn subscriptions(&self) -> Vec<SubscriptionKey> {
        let catalog = self.resources.catalog.read();
        catalog
            .topics("")
            .flat_map(|topic| topic.subscriptions.values().map(|it| (topic.id, it.id)))
            .collect()
    }

    fn start(&mut self, key: SubscriptionKey) -> bool {
        let Some(snapshot) = SubscriptionSnapshot::read(&self.resources.catalog, key.0, key.1)
        else {
            self.children.remove(&key);
            return false;
        };
        let resources = self.resources.clone();
        let build = move |scope: &_| Subscriber::new(scope, snapshot.clone(), &resources);
        let on_end = move |panic| match panic {
            Some(_) => DeliveryMessage::Crashed(key),
            None => DeliveryMessage::Ended(key),
        };
        let scope = self.scope.stopping_children_within(crate::model::limits::CHILD_STOP_TIMEOUT);
        self.children.insert(key, scope.supervise(build, on_end));
        true
    }

    fn report_crash(&self, (topic, id): SubscriptionKey) {
        let now = self.scope.clock().wall().into();
        self.scope.spawn("report of a crash", report_crash(self.resources.clone(), topic, id, now));
    }

    fn stop(&mut self, key: SubscriptionKey) {
        if let Some(child) = self.children.remove(&key) {
            child.stop();
        }
    }

    fn forward_actions(&self, key: SubscriptionKey) {
        let catalog = self.resources.catalog.read();
        let subscription = catalog.topic(key.0).and_then(|it| it.subscription_by_id(key.1));
        if let Some((child, subscription)) = self.children.get(&key).zip(subscription) {
            child.tell(SubscriberMessage::Actions(subscription.actions.clone()));
        }
    }

    fn forward_retained_range(&self, topic: TopicId, first: Offset, next: Offset) {
        for (_, child) in
            self.children.range((topic, SubscriptionId(0))..=(topic, SubscriptionId(u64::MAX)))
        {
            child.tell(SubscriberMessage::Range { first, next });
        }
    }
}

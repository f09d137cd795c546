//! The states' partner: it starts the child actors, and knows their addresses.

use std::collections::BTreeMap;

use nightdesk_actors::{Address, Policy, Scope};

use super::subscriber::{
    DeliveryResources, Subscriber, SubscriberMessage, SubscriptionSnapshot, report_crash,
};
use super::{Delivery, DeliveryMessage, SubscriberActors, SubscriptionKey};
use crate::model::{Offset, SubscriptionId, TopicId};

pub(super) struct SubscriberSupervisor {
    scope: Scope<Delivery>,
    means: DeliveryResources,
    children: BTreeMap<SubscriptionKey, Address<Subscriber>>,
}

impl SubscriberSupervisor {
    pub(super) fn new(scope: &Scope<Delivery>, means: DeliveryResources) -> Self {
        // An actor keeps nothing that the log cannot give back, so its panic need stop no other.
        SubscriberSupervisor {
            scope: scope.with_policy(Policy::Isolate),
            means,
            children: BTreeMap::new(),
        }
    }
}

impl SubscriberActors for SubscriberSupervisor {
    fn all(&self) -> Vec<SubscriptionKey> {
        let catalog = self.means.catalog.read();
        catalog
            .topics("")
            .flat_map(|topic| topic.subscriptions.values().map(|it| (topic.id, it.id)))
            .collect()
    }

    fn start(&mut self, key: SubscriptionKey) -> bool {
        let Some(brief) = SubscriptionSnapshot::read(&self.means.catalog, key.0, key.1) else {
            self.children.remove(&key);
            return false;
        };
        let means = self.means.clone();
        let build = move |scope: &_| Subscriber::new(scope, brief.clone(), &means);
        let ended = move |panic| match panic {
            Some(_) => DeliveryMessage::Crashed(key),
            None => DeliveryMessage::Ended(key),
        };
        self.children.insert(key, self.scope.supervise(build, ended));
        true
    }

    fn report_crash(&self, (topic, id): SubscriptionKey) {
        let now = self.scope.clock().wall().into();
        self.scope.spawn("report of a crash", report_crash(self.means.clone(), topic, id, now));
    }

    fn stop(&mut self, key: SubscriptionKey) {
        if let Some(child) = self.children.remove(&key) {
            child.stop();
        }
    }

    fn errands(&self, key: SubscriptionKey) {
        let catalog = self.means.catalog.read();
        let subscription = catalog.topic(key.0).and_then(|it| it.subscription_by_id(key.1));
        if let Some((child, subscription)) = self.children.get(&key).zip(subscription) {
            child.tell(SubscriberMessage::Errands(subscription.errands.clone()));
        }
    }

    fn range(&self, topic: TopicId, first: Offset, next: Offset) {
        for (_, child) in
            self.children.range((topic, SubscriptionId(0))..=(topic, SubscriptionId(u64::MAX)))
        {
            child.tell(SubscriberMessage::Range { first, next });
        }
    }
}

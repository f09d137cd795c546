//! The states' partner: it starts the child actors, and knows their addresses.

use std::collections::BTreeMap;

use nightdesk_actors::{Address, Scope};

use super::subscriber::{Brief, Means, Report, Subscriber};
use super::{Delivery, Key, Request, Subscribers};

use crate::model::{Offset, SubscriptionId, TopicId};

pub(super) struct Roster {
    scope: Scope<Delivery>,
    means: Means,
    children: BTreeMap<Key, Address<Subscriber>>,
}

impl Roster {
    pub(super) fn new(scope: &Scope<Delivery>, means: Means) -> Self {
        Roster { scope: scope.clone(), means, children: BTreeMap::new() }
    }
}

impl Subscribers for Roster {
    fn all(&self) -> Vec<Key> {
        let catalog = self.means.store.catalog();
        catalog
            .topics("")
            .flat_map(|topic| topic.subscriptions.values().map(|it| (topic.id, it.id)))
            .collect()
    }

    fn start(&mut self, key: Key) -> bool {
        let catalog = self.means.store.catalog();
        let brief = catalog
            .topic(key.0)
            .and_then(|topic| Some(Brief::new(topic, topic.subscription_by_id(key.1)?)));
        let Some(brief) = brief else {
            self.children.remove(&key);
            return false;
        };
        let means = self.means.clone();
        let build = move |scope: &_| Subscriber::new(scope, brief.clone(), &means);
        self.children.insert(key, self.scope.child(build, Request::Ended(key)));
        true
    }

    fn stop(&mut self, key: Key) {
        if let Some(child) = self.children.remove(&key) {
            child.stop();
        }
    }

    fn errands(&self, key: Key) {
        let catalog = self.means.store.catalog();
        let subscription = catalog.topic(key.0).and_then(|it| it.subscription_by_id(key.1));
        if let Some((child, subscription)) = self.children.get(&key).zip(subscription) {
            child.tell(Report::Errands(subscription.errands.clone()));
        }
    }

    fn range(&self, topic: TopicId, first: Offset, next: Offset) {
        for (_, child) in
            self.children.range((topic, SubscriptionId(0))..=(topic, SubscriptionId(u64::MAX)))
        {
            child.tell(Report::Range { first, next });
        }
    }
}

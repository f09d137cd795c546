//! The states' partner: it starts the child actors, and knows their addresses.

use std::collections::BTreeMap;

use nightdesk_actors::{Address, Scope};

use super::subscriber::{self, Brief, Report, Subscriber};
use super::{Delivery, Key, Request, Subscribers};
use crate::consensus::Group;
use crate::model::{Offset, SubscriptionId, TopicId};
use crate::storage::Store;

pub(super) struct Roster {
    scope: Scope<Delivery>,
    store: Store,
    group: Group,
    connectors: subscriber::Connectors,
    children: BTreeMap<Key, Address<Subscriber>>,
}

impl Roster {
    pub(super) fn new(scope: &Scope<Delivery>, store: Store, group: Group) -> Self {
        Roster {
            scope: scope.clone(),
            store,
            group,
            connectors: Default::default(),
            children: BTreeMap::new(),
        }
    }
}

impl Subscribers for Roster {
    fn all(&self) -> Vec<Key> {
        let catalog = self.store.catalog();
        catalog
            .topics("")
            .flat_map(|topic| topic.subscriptions.values().map(|it| (topic.id, it.id)))
            .collect()
    }

    fn start(&mut self, key: Key) -> bool {
        let catalog = self.store.catalog();
        let brief = catalog
            .topic(key.0)
            .and_then(|topic| Some(Brief::new(topic, topic.subscription_by_id(key.1)?)));
        let Some(brief) = brief else {
            self.children.remove(&key);
            return false;
        };
        let (store, group, connectors) =
            (self.store.clone(), self.group.clone(), self.connectors.clone());
        let build =
            move |scope: &_| Subscriber::new(scope, brief.clone(), &store, &group, &connectors);
        self.children.insert(key, self.scope.child(build, Request::Ended(key)));
        true
    }

    fn stop(&mut self, key: Key) {
        if let Some(child) = self.children.remove(&key) {
            child.stop();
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

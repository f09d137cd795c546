//! Starts, stops and sends messages to the child actors that deliver events, one for each
//! subscription that has work. The delivery subsystem's states decide when, and call this through
//! `SubscriberActors`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Address, Policy, Scope};

use super::subscriber::{
    ActorCensus, DeliveryResources, Subscriber, SubscriberMessage, SubscriptionSnapshot, TopicView,
    report_crash,
};
use super::workers::WorkerMessage;
use super::{Activity, Delivery, DeliveryMessage, SubscriberActors, SubscriptionKey};
use crate::model::{LogIndex, Timestamp, TopicId};

pub(super) struct SubscriberSupervisor {
    scope: Scope<Delivery>,
    resources: DeliveryResources,
    /// Each actor, with the revision of the settings that it uses.
    children: BTreeMap<SubscriptionKey, (Address<Subscriber>, LogIndex)>,
    census: ActorCensus,
    /// On the monotonic clock, because the time of day may be corrected during a term.
    leading_since: Duration,
}

impl SubscriberSupervisor {
    pub(super) fn new(scope: &Scope<Delivery>, resources: DeliveryResources) -> Self {
        // A child can be rebuilt from the progress in the log, so its panic need not stop the node.
        SubscriberSupervisor {
            scope: scope.with_policy(Policy::Isolate),
            resources,
            children: BTreeMap::new(),
            census: ActorCensus::default(),
            leading_since: Duration::ZERO,
        }
    }
}

impl SubscriberActors for SubscriberSupervisor {
    fn subscriptions(&self) -> Vec<SubscriptionKey> {
        let catalog = self.resources.catalog.read();
        catalog
            .all_topics()
            .flat_map(|topic| topic.subscriptions.values().map(|it| (topic.id, it.id)))
            .collect()
    }

    fn subscriptions_of(&self, topic: TopicId, only_unfiltered: bool) -> Vec<SubscriptionKey> {
        match self.resources.catalog.read().topic(topic).map(|it| &it.subscriptions) {
            Some(all) if only_unfiltered => all.reading_all().map(|id| (topic, id)).collect(),
            Some(all) => all.values().map(|it| (topic, it.id)).collect(),
            None => Vec::new(),
        }
    }

    fn start(&mut self, key: SubscriptionKey) -> Activity {
        self.children.remove(&key);
        let catalog = self.resources.catalog.read();
        let Some((topic, subscription)) = catalog.subscription(key.0, key.1) else {
            return Activity::Idle;
        };
        // At format level 1, what an actor knows cannot all be stored, so each subscription keeps one.
        if catalog.has_tables() {
            let Some(due) = subscription.next_work(topic.retained()) else { return Activity::Idle };
            // A clock that has gone back must not lengthen the wait.
            let now = Timestamp::from(self.scope.clock().wall())
                .max(subscription.progress.standing.clock);
            if due > now {
                return Activity::IdleFor(due.since(now));
            }
        }
        drop(catalog);
        self.start_for_worker(key)
    }

    fn start_for_worker(&mut self, key: SubscriptionKey) -> Activity {
        let snapshot = SubscriptionSnapshot::read(&self.resources.catalog.read(), key.0, key.1);
        let Some(mut snapshot) = snapshot else { return Activity::Idle };
        let clock = self.scope.clock();
        snapshot.leading_since =
            Timestamp::from(clock.wall()).minus(clock.now() - self.leading_since);
        let (revision, resources, census) =
            (snapshot.revision, self.resources.clone(), Arc::downgrade(&self.census));
        let build = move |scope: &_| {
            Subscriber::new(
                scope,
                snapshot.clone(),
                &resources,
                census.upgrade().unwrap_or_default(),
            )
        };
        let on_end = move |panic| match panic {
            Some(_) => DeliveryMessage::Crashed(key),
            None => DeliveryMessage::Ended(key),
        };
        let scope = self.scope.stopping_children_within(crate::model::limits::CHILD_STOP_TIMEOUT);
        self.children.insert(key, (scope.supervise(build, on_end), revision));
        Activity::Started
    }

    fn begin_term(&mut self) {
        self.leading_since = self.scope.clock().now();
    }

    fn forward_worker(&self, key: SubscriptionKey, message: WorkerMessage) {
        if let Some((child, _)) = self.children.get(&key) {
            child.tell(SubscriberMessage::Worker(message));
        }
    }

    fn report_crash(&self, (topic, id): SubscriptionKey) {
        let now = self.scope.clock().wall().into();
        self.scope.spawn("report of a crash", report_crash(self.resources.clone(), topic, id, now));
    }

    fn stop(&mut self, key: SubscriptionKey) {
        if let Some((child, _)) = self.children.remove(&key) {
            child.stop();
        }
    }

    fn forward_actions(&self, key: SubscriptionKey) {
        let catalog = self.resources.catalog.read();
        if let Some(((child, _), (_, subscription))) =
            self.children.get(&key).zip(catalog.subscription(key.0, key.1))
        {
            child.tell(SubscriberMessage::Actions(subscription.actions.clone()));
        }
    }

    fn forward_topic(&self, key: SubscriptionKey) {
        let catalog = self.resources.catalog.read();
        // After a change of settings, the candidates are those of another filter, and the actor is replaced.
        if let Some((child, revision)) = self.children.get(&key)
            && let Some((topic, subscription)) = catalog.subscription(key.0, key.1)
            && subscription.revision == *revision
        {
            child.tell(SubscriberMessage::TopicChanged(TopicView::new(topic, subscription)));
        }
    }
}

//! The delivery subsystem's data, its messages, and the trait through which its states control the
//! child actors. Each child actor delivers the events of one subscription.

use nightdesk_actors::Address;

use crate::catalog::CatalogUpdate;
use crate::consensus::Role;
use crate::model::{Offset, SubscriptionId, TopicId};
use crate::storage::CatalogObserver;

pub(super) struct Delivery {
    pub(super) subscribers: Box<dyn SubscriberActors>,
}

pub(super) type SubscriptionKey = (TopicId, SubscriptionId);

#[derive(Debug)]
pub(super) enum DeliveryMessage {
    /// This node's Raft role has changed.
    Role(Role),
    /// A committed entry has changed a subscription, or the range of offsets in a subscribed topic.
    CatalogUpdated(CatalogUpdate),
    /// The subscription's actor has stopped without a panic.
    Ended(SubscriptionKey),
    /// The subscription's actor has panicked.
    Crashed(SubscriptionKey),
}

/// Controls the child actors. No call blocks: each only enqueues work or reads memory.
#[cfg_attr(test, mockall::automock)]
pub(super) trait SubscriberActors: Send {
    /// Lists every subscription in the catalog.
    fn subscriptions(&self) -> Vec<SubscriptionKey>;
    /// Starts an actor from the subscription's committed settings and progress. Returns false if
    /// the subscription does not exist. Otherwise `Ended` or `Crashed` follows when the actor ends.
    fn start(&mut self, key: SubscriptionKey) -> bool;
    /// Asks the actor to stop. It first waits briefly for its deliveries, and saves its progress.
    fn stop(&mut self, key: SubscriptionKey);
    /// Raises an alert, and shows the subscription as down.
    fn report_crash(&self, key: SubscriptionKey);
    /// Sends the actor the operators' actions, such as a pause or a replay, that the catalog has
    /// queued for it.
    fn forward_actions(&self, key: SubscriptionKey);
    /// Tells the actors of a topic's subscriptions that the topic now retains `first..next`.
    fn forward_retained_range(&self, topic: TopicId, first: Offset, next: Offset);
}

/// Forwards only the catalog updates that concern delivery.
impl CatalogObserver for Address<Delivery> {
    fn catalog_updated(&self, notice: CatalogUpdate) {
        if matches!(
            notice,
            CatalogUpdate::Range { subscribed: true, .. }
                | CatalogUpdate::Subscription(..)
                | CatalogUpdate::ActionQueued(..)
        ) {
            self.tell(DeliveryMessage::CatalogUpdated(notice));
        }
    }
}

//! The delivery subsystem's data, its messages, and the trait through which its states control the
//! child actors. Each child actor delivers the events of one subscription.

use std::time::Duration;

use nightdesk_actors::Address;

use super::workers::WorkerMessage;
use crate::catalog::CatalogUpdate;
use crate::consensus::Role;
use crate::model::{SubscriptionId, TopicId};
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
    /// A worker has called a pull subscription. The call is dropped if no actor can take it now.
    Worker(SubscriptionKey, WorkerMessage),
    /// The subscription's actor has stopped without a panic.
    Ended(SubscriptionKey),
    /// The subscription's actor has panicked.
    Crashed(SubscriptionKey),
}

/// What came of a request to start a subscription's actor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activity {
    /// `Ended` or `Crashed` follows when the actor ends.
    Started,
    /// The subscription's next work is a retry after this long.
    IdleFor(Duration),
    /// The subscription has no work, or does not exist.
    Idle,
}

/// Controls the child actors. No call blocks: each only enqueues work or reads memory.
#[cfg_attr(test, mockall::automock)]
pub(super) trait SubscriberActors: Send {
    /// Lists every subscription in the catalog.
    fn subscriptions(&self) -> Vec<SubscriptionKey>;
    /// Lists the subscriptions of a topic, or only those that read every event.
    fn subscriptions_of(&self, topic: TopicId, only_unfiltered: bool) -> Vec<SubscriptionKey>;
    /// Starts an actor from the subscription's committed settings and progress, if it has work.
    fn start(&mut self, key: SubscriptionKey) -> Activity;

    /// Like `start`, even if the subscription has no work.
    fn start_for_worker(&mut self, key: SubscriptionKey) -> Activity;

    /// Notes that this node has just become the leader.
    fn begin_term(&mut self);

    fn forward_worker(&self, key: SubscriptionKey, message: WorkerMessage);
    /// Asks the actor to stop. It first waits briefly for its deliveries, and saves its progress.
    fn stop(&mut self, key: SubscriptionKey);
    /// Raises an alert, and shows the subscription as down.
    fn report_crash(&self, key: SubscriptionKey);
    /// Sends the actor the operators' actions, such as a pause or a replay, that the catalog has
    /// queued for it.
    fn forward_actions(&self, key: SubscriptionKey);
    /// Tells the actor which events its topic now has for it.
    fn forward_topic(&self, key: SubscriptionKey);
}

/// Forwards only the catalog updates that concern delivery.
impl CatalogObserver for Address<Delivery> {
    fn catalog_updated(&self, notice: CatalogUpdate) {
        if matches!(
            notice,
            CatalogUpdate::Range { subscribed: true, .. }
                | CatalogUpdate::Trimmed(_)
                | CatalogUpdate::Candidate(..)
                | CatalogUpdate::Subscription(..)
                | CatalogUpdate::ActionQueued(..)
        ) {
            self.tell(DeliveryMessage::CatalogUpdated(notice));
        }
    }
}

//! The delivery subsystem's data, its messages, and the trait through which its states do I/O.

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
    Role(Role),
    Notice(CatalogUpdate),
    Ended(SubscriptionKey),
    /// As `Ended`, by a panic.
    Crashed(SubscriptionKey),
}

/// The child actors. A call only enqueues, or reads memory.
#[cfg_attr(test, mockall::automock)]
pub(super) trait SubscriberActors: Send {
    /// Every subscription of the catalog.
    fn all(&self) -> Vec<SubscriptionKey>;
    /// Starts one from its committed settings and progress, if it exists. `Ended` or
    /// `Crashed` follows in time.
    fn start(&mut self, key: SubscriptionKey) -> bool;
    /// Lets it finish what it is sending, and save its progress.
    fn stop(&mut self, key: SubscriptionKey);
    /// Raises an alert, and shows the subscription as down.
    fn report_crash(&self, key: SubscriptionKey);
    /// Hands it what operators have asked of it.
    fn errands(&self, key: SubscriptionKey);
    /// Tells those of a topic which offsets it keeps.
    fn range(&self, topic: TopicId, first: Offset, next: Offset);
}

impl CatalogObserver for Address<Delivery> {
    fn notice(&self, notice: CatalogUpdate) {
        if matches!(
            notice,
            CatalogUpdate::Range { subscribed: true, .. }
                | CatalogUpdate::Subscription(..)
                | CatalogUpdate::ActionQueued(..)
        ) {
            self.tell(DeliveryMessage::Notice(notice));
        }
    }
}

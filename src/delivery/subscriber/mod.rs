//! Delivery for one subscription. Its states tell a subscriber that is down from an event that is
//! refused; the [`Ledger`] knows which event may go next.

mod client;
mod courier;
mod ledger;
mod request;
mod states;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use nightdesk_actors::Scope;

pub(super) use self::client::Connectors;
use self::ledger::{Ledger, Parcel, Scan};
use crate::catalog::{Advance, Progress, Subscription, Topic};
use crate::consensus::Group;
use crate::model::{Event, Name, Offset, SubscriptionId, SubscriptionSpec, TopicId};
use crate::storage::Store;

pub(super) struct Subscriber {
    courier: Box<dyn Courier>,
    ledger: Ledger,
    spec: Arc<SubscriptionSpec>,
    topic: Name,
}

/// What the catalog says of a subscription when its actor starts.
#[derive(Clone)]
pub(super) struct Brief {
    topic: TopicId,
    topic_name: Name,
    first: Offset,
    next: Offset,
    id: SubscriptionId,
    spec: Arc<SubscriptionSpec>,
    progress: Progress,
}

#[derive(Debug)]
pub(super) enum Report {
    /// The offsets that the topic keeps.
    Range {
        first: Offset,
        next: Offset,
    },
    /// Consecutive events. They start later than was asked if the first had expired.
    Scanned(Scan, Vec<Event>),
    ScanFailed,
    Sent(Offset, Attempt),
    Saved,
    /// Another actor or another leader may have moved the progress.
    NotSaved,
}

/// What came of one try.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Attempt {
    Answered(u16),
    NoConnection(String),
    /// There was a connection, but no answer.
    Broken(String),
    /// The rest were not sent.
    Expired,
    Unreadable,
    /// Another node may be the leader by now.
    Withheld,
}

/// A call only enqueues, and each is answered once.
#[cfg_attr(test, mockall::automock)]
trait Courier: Send {
    /// Answers `Scanned` or `ScanFailed`.
    fn scan(&self, scan: Scan);
    /// Answers `Sent`, within the subscription's timeout.
    fn send(&self, parcel: Parcel);
    /// Answers `Saved` once it is committed, or `NotSaved`.
    fn save(&self, advance: Advance);
}

impl Brief {
    pub(super) fn new(topic: &Topic, subscription: &Subscription) -> Self {
        Brief {
            topic: topic.id,
            topic_name: topic.spec.name.clone(),
            first: topic.first,
            next: topic.next,
            id: subscription.id,
            spec: subscription.spec.clone(),
            progress: subscription.progress.clone(),
        }
    }
}

impl Subscriber {
    pub(super) fn new(
        scope: &Scope<Self>,
        brief: Brief,
        store: &Store,
        group: &Group,
        connectors: &Connectors,
    ) -> Self {
        let courier =
            courier::HttpCourier::new(scope, &brief, store.clone(), group.clone(), connectors);
        Subscriber::with(brief, courier)
    }

    fn with(brief: Brief, courier: impl Courier + 'static) -> Self {
        let ledger = Ledger::new(brief.progress, brief.spec.order.clone(), brief.first, brief.next);
        Subscriber { courier: Box::new(courier), ledger, spec: brief.spec, topic: brief.topic_name }
    }
}

//! Delivery for one subscription. Its states tell a subscriber that is down from an event that is
//! refused; the [`Ledger`] knows which event may go next.

mod client;
mod connector;
mod courier;
mod ledger;
mod request;
mod route;
mod states;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::Scope;

pub(crate) use self::connector::Connectors;
pub(super) use self::courier::report_crash;
use self::ledger::{Ledger, Notes, Parcel, Scan};
use crate::budget::{DeliveryBudget, Permit, ReadAhead};
use crate::catalog::{Advance, Errand, Progress, Subscription, Topic};
use crate::consensus::Group;
use crate::model::{
    AttemptRecord, Entropy, Event, LogIndex, Name, Offset, Secret, SubscriptionId,
    SubscriptionSpec, Timestamp, TopicId,
};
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
    errands: Vec<(LogIndex, Errand)>,
    /// And until when each signs.
    secrets: Vec<(Secret, Timestamp)>,
    guarded: bool,
}

/// What all subscriptions share.
#[derive(Clone)]
pub(super) struct Means {
    pub(super) store: Store,
    pub(super) group: Group,
    pub(super) entropy: Entropy,
    pub(super) connectors: Connectors,
    pub(super) budget: Arc<DeliveryBudget>,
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
    /// Follows the scan of a large event, whose memory counts until the states have seen it.
    Release(#[expect(dead_code, reason = "dropping it is its purpose")] Permit),
    Sent(Offset, Attempt, Remarks),
    /// Some may have been told before.
    Errands(Vec<(LogIndex, Errand)>),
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
    /// Another node may be the leader by now, or the subscription was paused while the event waited.
    Withheld,
}

#[derive(Default)]
pub(super) struct Remarks {
    retry_after: Option<Duration>,
    /// If a request was made.
    record: Option<AttemptRecord>,
    /// The event has a sender's credential, which the request did not carry.
    credentials_withheld: bool,
}

impl std::fmt::Debug for Remarks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.retry_after {
            Some(wait) => write!(f, "retry after {wait:?}"),
            None => f.write_str("_"),
        }
    }
}

/// A call only enqueues, and each is answered once.
#[cfg_attr(test, mockall::automock)]
trait Courier: Send {
    /// Answers `Scanned` or `ScanFailed`.
    fn scan(&self, scan: Scan);
    /// Answers `Sent`, within the subscription's timeout once the node's budget has let it begin.
    fn send(&self, parcel: Parcel);
    /// Answers `Saved` once it is committed, or `NotSaved`.
    fn save(&self, advance: Advance, notes: Notes);
}

impl Brief {
    /// `None` if there is no such subscription.
    pub(super) fn read(store: &Store, topic: TopicId, id: SubscriptionId) -> Option<Self> {
        let catalog = store.catalog();
        let topic = catalog.topic(topic)?;
        Some(Brief::new(topic, topic.subscription_by_id(id)?))
    }

    fn new(topic: &Topic, subscription: &Subscription) -> Self {
        Brief {
            topic: topic.id,
            topic_name: topic.spec.name.clone(),
            first: topic.first,
            next: topic.next,
            id: subscription.id,
            spec: subscription.spec.clone(),
            progress: subscription.progress.clone(),
            errands: subscription.errands.clone(),
            guarded: subscription.guarded,
            secrets: [(subscription.secret.clone(), Timestamp(u64::MAX))]
                .into_iter()
                .chain(subscription.retired.clone())
                .collect(),
        }
    }
}

impl Subscriber {
    pub(super) fn new(scope: &Scope<Self>, brief: Brief, means: &Means) -> Self {
        let courier = courier::HttpCourier::new(scope, &brief, means.clone());
        Subscriber::with(brief, courier, means.budget.read_ahead())
    }

    fn with(brief: Brief, courier: impl Courier + 'static, read_ahead: ReadAhead) -> Self {
        let mut ledger =
            Ledger::new(brief.progress, brief.spec.clone(), brief.first, brief.next, read_ahead);
        ledger.take_up(brief.errands);
        Subscriber { courier: Box::new(courier), ledger, spec: brief.spec, topic: brief.topic_name }
    }
}

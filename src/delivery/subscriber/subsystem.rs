//! The subscriber subsystem's data, its messages, and the trait through which its states do I/O.

use std::sync::Arc;
use std::time::Duration;

use super::connector::Connectors;
use super::tracker::{DeliveryTracker, OutgoingEvent, PendingRecords, Scan};
use crate::budget::{DeliveryBudget, Permit, ReadAhead};
use crate::catalog::{Progress, ProgressDelta, Subscription, SubscriptionAction, Topic};
use crate::consensus::{ClusterStatus, LogWriter};
use crate::model::{
    AttemptRecord, Entropy, Event, LogIndex, Name, Offset, Secret, SubscriptionId,
    SubscriptionSpec, Timestamp, TopicId,
};
use crate::storage::{CatalogView, EventStore};

pub(in crate::delivery) struct Subscriber {
    pub(super) courier: Box<dyn DeliveryClient>,
    pub(super) ledger: DeliveryTracker,
    pub(super) spec: Arc<SubscriptionSpec>,
    pub(super) topic: Name,
}

/// What the catalog says of a subscription when its actor starts.
#[derive(Clone)]
pub(in crate::delivery) struct SubscriptionSnapshot {
    pub(super) topic: TopicId,
    pub(super) topic_name: Name,
    pub(super) first: Offset,
    pub(super) next: Offset,
    pub(super) id: SubscriptionId,
    pub(super) spec: Arc<SubscriptionSpec>,
    pub(super) progress: Progress,
    pub(super) errands: Vec<(LogIndex, SubscriptionAction)>,
    /// And until when each signs.
    pub(super) secrets: Vec<(Secret, Timestamp)>,
    pub(super) guarded: bool,
}

/// What all subscriptions share.
#[derive(Clone)]
pub(crate) struct DeliveryResources {
    pub(crate) catalog: CatalogView,
    pub(crate) events: EventStore,
    pub(crate) cluster: ClusterStatus,
    pub(crate) writer: LogWriter,
    pub(crate) entropy: Entropy,
    pub(crate) connectors: Connectors,
    pub(crate) budget: Arc<DeliveryBudget>,
}

#[derive(Debug)]
pub(in crate::delivery) enum SubscriberMessage {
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
    Sent(Offset, AttemptResult, AttemptDetails),
    /// Some may have been told before.
    Errands(Vec<(LogIndex, SubscriptionAction)>),
    Saved,
    /// Another actor or another leader may have moved the progress.
    NotSaved,
}

/// What came of one try.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::delivery) enum AttemptResult {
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
pub(in crate::delivery) struct AttemptDetails {
    pub(super) retry_after: Option<Duration>,
    /// If a request was made.
    pub(super) record: Option<AttemptRecord>,
    /// The event has a sender's credential, which the request did not carry.
    pub(super) credentials_withheld: bool,
}

impl std::fmt::Debug for AttemptDetails {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.retry_after {
            Some(wait) => write!(f, "retry after {wait:?}"),
            None => f.write_str("_"),
        }
    }
}

/// A call only enqueues, and each is answered once.
#[cfg_attr(test, mockall::automock)]
pub(super) trait DeliveryClient: Send {
    /// Answers `Scanned` or `ScanFailed`.
    fn scan(&self, scan: Scan);
    /// Answers `Sent`, within the subscription's timeout once the node's budget has let it begin.
    fn send(&self, parcel: OutgoingEvent);
    /// Answers `Saved` once it is committed, or `NotSaved`.
    fn save(&self, advance: ProgressDelta, notes: PendingRecords);
}

impl SubscriptionSnapshot {
    /// `None` if there is no such subscription.
    pub(in crate::delivery) fn read(
        catalog: &CatalogView,
        topic: TopicId,
        id: SubscriptionId,
    ) -> Option<Self> {
        let catalog = catalog.read();
        let topic = catalog.topic(topic)?;
        Some(SubscriptionSnapshot::new(topic, topic.subscription_by_id(id)?))
    }

    pub(super) fn new(topic: &Topic, subscription: &Subscription) -> Self {
        SubscriptionSnapshot {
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
    pub(super) fn with(
        brief: SubscriptionSnapshot,
        courier: impl DeliveryClient + 'static,
        read_ahead: ReadAhead,
    ) -> Self {
        let mut ledger = DeliveryTracker::new(
            brief.progress,
            brief.spec.clone(),
            brief.first,
            brief.next,
            read_ahead,
        );
        ledger.apply_actions(brief.errands);
        Subscriber { courier: Box::new(courier), ledger, spec: brief.spec, topic: brief.topic_name }
    }
}

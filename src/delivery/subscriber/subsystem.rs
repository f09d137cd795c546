//! The data and messages of the actor that delivers one subscription's events, and the trait
//! through which its states do I/O. To *scan* is to read events from the topic. To *save* is to
//! commit the subscription's progress to the Raft log.

use std::sync::Arc;
use std::time::Duration;

use super::meters::DeliveryMeters;
use super::report_writer::ReportWriter;
use super::tracker::{
    DeliveryTracker, FoundRows, OutgoingEvent, PendingAnswer, PendingRecords, RowScan, Scan,
    TopicView,
};
use super::worker_queue::WorkerQueue;
use crate::budget::{BufferBudget, DeliveryBudget, Permit, ReadAhead};
use crate::catalog::{Catalog, Progress, ProgressDelta, SubscriptionAction};
use crate::consensus::ClusterStatus;
use crate::delivery::machines::{Handlers, PendingStep};
use crate::delivery::outbound::Connectors;
use crate::delivery::workers::WorkerMessage;
use crate::model::{
    AttemptRecord, Entropy, Event, LogIndex, Name, Offset, Secret, SubscriptionId,
    SubscriptionSpec, Timestamp, TopicId,
};
use crate::storage::{CatalogView, EventStore, TableStore};

/// The data that the actor's states share. The actor is named after the service that it delivers
/// to.
pub(in crate::delivery) struct Subscriber {
    pub(super) client: Box<dyn DeliveryClient>,
    pub(super) tracker: DeliveryTracker,
    pub(super) workers: WorkerQueue,
    pub(super) spec: Arc<SubscriptionSpec>,
    pub(super) topic_name: Name,
}

/// A copy of a subscription's settings and progress, taken from the catalog when its actor starts.
#[derive(Clone)]
pub(in crate::delivery) struct SubscriptionSnapshot {
    pub(super) topic: TopicId,
    pub(super) topic_name: Name,
    pub(super) view: TopicView,
    /// Whether the cluster's format level has tables.
    pub(super) has_tables: bool,
    pub(super) id: SubscriptionId,
    pub(in crate::delivery) revision: LogIndex,
    pub(super) spec: Arc<SubscriptionSpec>,
    pub(super) progress: Progress,
    /// Operators' actions that no actor has processed yet, each with the index of the entry that
    /// requested it.
    pub(super) actions: Vec<(LogIndex, SubscriptionAction)>,
    /// The signing secrets, current one first, each with the time at which it stops signing.
    pub(super) secrets: Vec<(Secret, Timestamp)>,
    /// The subscription may reach only public addresses, and networks that the operator allows.
    pub(super) guarded: bool,
    /// When this node became the leader.
    pub(in crate::delivery) leading_since: Timestamp,
}

/// The handles and the budget that all subscriptions' actors share.
#[derive(Clone)]
pub(crate) struct DeliveryResources {
    pub(crate) catalog: CatalogView,
    pub(crate) events: EventStore,
    pub(crate) cluster: ClusterStatus,
    pub(crate) tables: TableStore,
    pub(crate) reports: ReportWriter,
    pub(crate) entropy: Entropy,
    pub(crate) connectors: Connectors,
    pub(crate) budget: Arc<DeliveryBudget>,
    pub(crate) answer_memory: Arc<BufferBudget>,
    pub(crate) meters: Arc<DeliveryMeters>,
    pub(crate) handlers: Handlers,
}

#[derive(Debug)]
pub(in crate::delivery) enum SubscriberMessage {
    /// The topic has gained or lost events.
    TopicChanged(TopicView),
    /// The consecutive events that a scan has read, and the rows that concern them. The events start later
    /// than requested if the first ones have expired.
    Scanned(Scan, Vec<Event>, FoundRows),
    /// It says why, if the events could be read but not their rows.
    ScanFailed(Option<String>),
    /// The result of a read of the tables alone.
    Loaded(RowScan, FoundRows),
    /// The tables cannot be read, for this reason.
    LoadFailed(String),
    /// Follows the `Scanned` of a large event. It carries the event's permit, so that the event
    /// counts against the memory budget until the states have handled it.
    ReleasePermit(#[expect(dead_code, reason = "dropping it is its purpose")] Permit),
    /// An attempt to deliver the event at this offset has ended, successfully or not.
    Sent(Offset, AttemptResult, AttemptDetails),
    /// The operators' actions that are queued in the catalog. An earlier message may have included
    /// some of them.
    Actions(Vec<(LogIndex, SubscriptionAction)>),
    /// A call from a pull subscription's worker.
    Worker(WorkerMessage),
    /// The save was committed.
    Saved,
    /// The save was rejected, or its outcome is unknown. Another actor or another leader may have
    /// changed the progress.
    NotSaved,
    /// Made by the outermost state for its child, in place of an input that it has applied to the tracker.
    Applied(Applied),
}

/// What an input has shown.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::delivery) struct Applied {
    pub(super) signal: Option<SubscriberSignal>,
    /// The event whose attempt has ended.
    pub(super) attempted: Option<Offset>,
    /// That attempt got a status below 502, other than 429. This suggests that the subscriber is running.
    pub(super) was_refused: bool,
    /// A scan has succeeded or failed.
    pub(super) scan_has_ended: bool,
}

/// News about the subscriber that may make the actor change state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::delivery) enum SubscriberSignal {
    /// A delivery has succeeded, or a subscriber that was down has answered with a 4xx.
    Up,
    /// The failures amount to an outage.
    Down,
    /// An operator's action calls for an attempt now.
    AttemptRequested,
}

/// The result of one attempt. With `Expired`, `Cancelled`, `Unreadable` and `Withheld`, no request was sent.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::delivery) enum AttemptResult {
    /// The subscriber responded with this HTTP status.
    Answered(u16),
    /// Connecting failed, for this reason.
    NoConnection(String),
    /// No response came, for this reason: the connection broke, the attempt timed out or was
    /// preempted, or the event could not be made into a request.
    NoResponse(String),
    /// A machine's handler has given an invalid result. Other instances' steps may well succeed.
    InvalidStep,
    /// The event cannot be an input of the machine.
    Unfit,
    /// The event is no longer in the topic.
    Expired,
    /// An operator has erased the event, or the owner that the subscription was handed to may not get it. Or it is a timer
    /// that a step has replaced or cleared.
    Cancelled,
    /// The event could not be read from storage.
    Unreadable,
    /// The event must not be sent now. Another node may have become the leader, or the subscription
    /// was removed, or it was paused or disabled while the event waited for the budget.
    Withheld,
}

#[derive(Default)]
pub(in crate::delivery) struct AttemptDetails {
    /// The wait that the response's `Retry-After` header asks for.
    pub(super) retry_after: Option<Duration>,
    /// The attempt as the delivery history stores it. `None` if the event was not tried.
    pub(super) record: Option<AttemptRecord>,
    /// The event has a sender's credential (`Authorization` or `Cookie`) that was left out of the
    /// request.
    pub(super) credentials_withheld: bool,
    /// What to store for the event's caller if this attempt is the last. `None` unless the topic's `respond` names
    /// the subscription.
    pub(super) answer: Option<Box<PendingAnswer>>,
    /// The result of a machine's step that has succeeded.
    pub(super) step: Option<Box<PendingStep>>,
}

impl std::fmt::Debug for AttemptDetails {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.retry_after {
            Some(wait) => write!(f, "retry after {wait:?}"),
            None => f.write_str("_"),
        }
    }
}

/// The actor's I/O. No call blocks, and each call is answered with one of the messages that its
/// comment names.
#[cfg_attr(test, mockall::automock)]
pub(super) trait DeliveryClient: Send {
    /// Reads events from the topic. Answers `Scanned` or `ScanFailed`.
    fn scan(&self, scan: Scan);
    /// Reads rows from the tables. Answers `Loaded` or `LoadFailed`.
    fn load(&self, scan: RowScan);
    /// How long the actor stays after it has fallen idle. There is no answer.
    fn idle_timeout(&self) -> Duration;
    /// Makes one attempt, and answers `Sent`. The attempt may first wait for the node's delivery
    /// budget. The subscription's timeout limits it from then on.
    fn send(&self, outgoing: OutgoingEvent);
    /// Proposes the change of progress, with its attempts and alerts, to the log. Answers `Saved`
    /// once that is committed, or else `NotSaved`.
    fn save(&self, delta: ProgressDelta, records: PendingRecords);
}

impl SubscriptionSnapshot {
    /// Returns `None` if there is no such subscription.
    pub(in crate::delivery) fn read(
        catalog: &Catalog,
        topic: TopicId,
        id: SubscriptionId,
    ) -> Option<Self> {
        let (topic, subscription) = catalog.subscription(topic, id)?;
        Some(SubscriptionSnapshot {
            topic: topic.id,
            topic_name: topic.spec.name.clone(),
            view: TopicView::new(topic, subscription),
            has_tables: catalog.has_tables(),
            revision: subscription.revision,
            id: subscription.id,
            spec: subscription.spec.clone(),
            progress: subscription.progress.clone(),
            actions: subscription.actions.clone(),
            guarded: subscription.guarded,
            leading_since: Timestamp::default(),
            secrets: subscription.secrets(),
        })
    }
}

impl Subscriber {
    pub(super) fn with_client(
        snapshot: SubscriptionSnapshot,
        client: impl DeliveryClient + 'static,
        read_ahead: ReadAhead,
        now: Timestamp,
    ) -> Self {
        let mut tracker = DeliveryTracker::new(
            snapshot.progress,
            snapshot.spec.clone(),
            snapshot.view,
            snapshot.has_tables,
            read_ahead,
            snapshot.leading_since,
        );
        tracker.observe_clock(now);
        tracker.apply_actions(snapshot.actions);
        Subscriber {
            client: Box::new(client),
            tracker,
            workers: WorkerQueue::default(),
            spec: snapshot.spec,
            topic_name: snapshot.topic_name,
        }
    }
}

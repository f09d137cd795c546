//! Runs what a subscription's states ask for as tasks, and proposes its progress.

use std::sync::Arc;

use nightdesk_actors::Scope;

use super::sender::EventSender;
use super::tracker::{OutgoingEvent, PendingRecords, Scan};
use super::{
    AttemptDetails, DeliveryClient, DeliveryResources, Subscriber, SubscriberMessage,
    SubscriptionSnapshot,
};
use crate::catalog::{self, ApplyResult, ProgressDelta, to_json};
use crate::model::{
    Alert, AttemptRecord, EntryKind, Name, SubscriptionAlert, SubscriptionId, Timestamp, TopicId,
    limits,
};
use crate::storage::PageRequest;

/// A save of the actor that has crashed may still be on its way, and then comes first.
const CRASH_REPORT_TRIES: usize = 3;

pub(super) struct HttpDeliveryClient {
    scope: Scope<Subscriber>,
    means: DeliveryResources,
    names: SubscriptionIds,
    route: Arc<EventSender>,
}

/// What an entry of progress calls a subscription.
struct SubscriptionIds {
    topic: TopicId,
    topic_name: Name,
    id: SubscriptionId,
    name: Name,
}

impl SubscriptionIds {
    fn of(brief: &SubscriptionSnapshot) -> Self {
        SubscriptionIds {
            topic: brief.topic,
            topic_name: brief.topic_name.clone(),
            id: brief.id,
            name: brief.spec.name.clone(),
        }
    }

    /// The data of an entry of progress.
    fn entry(
        &self,
        advance: ProgressDelta,
        notes: PendingRecords,
        now: Timestamp,
        means: &DeliveryResources,
    ) -> bytes::Bytes {
        let report = catalog::ProgressReport { topic: self.topic, subscription: self.id, advance };
        let mut data = [&to_json(&report), &b"\n"[..]].concat();
        AttemptRecord::write_all(&notes.attempts, self.topic, self.id, &mut data);
        // Or else a subscriber of alerts that fails would feed itself.
        for news in notes.alerts.into_iter().filter(|_| self.topic != TopicId::ALERTS) {
            let alert = Alert::Subscription {
                topic: self.topic_name.clone(),
                subscription: self.name.clone(),
                alert: news,
            };
            data.extend(alert.record(now, (means.entropy)()));
        }
        data.into()
    }
}

/// Commits an alert, and marks the subscription as down until a delivery succeeds again.
pub(in crate::delivery) async fn report_crash(
    means: DeliveryResources,
    topic: TopicId,
    id: SubscriptionId,
    now: Timestamp,
) {
    for _ in 0..CRASH_REPORT_TRIES {
        let Some(brief) = SubscriptionSnapshot::read(&means.catalog, topic, id) else { return };
        let mut standing = brief.progress.standing.clone();
        // The panic's own text stays in the node's log, since it may quote what the owner may not read.
        (standing.down, standing.error) =
            (true, Some("its delivery has panicked; see the leader's log".into()));
        let notes = PendingRecords {
            alerts: vec![SubscriptionAlert::Crashed],
            ..PendingRecords::default()
        };
        let data = SubscriptionIds::of(&brief).entry(
            brief.progress.status_delta(standing),
            notes,
            now,
            &means,
        );
        if means.writer.submit(EntryKind::Progress, data).await != Ok(ApplyResult::Stale) {
            return;
        }
    }
}

impl HttpDeliveryClient {
    pub(super) fn new(
        scope: &Scope<Subscriber>,
        brief: &SubscriptionSnapshot,
        means: DeliveryResources,
    ) -> Self {
        let route = EventSender::new(scope, brief, means.clone()).into();
        HttpDeliveryClient { scope: scope.clone(), means, names: SubscriptionIds::of(brief), route }
    }
}

impl DeliveryClient for HttpDeliveryClient {
    fn scan(&self, scan: Scan) {
        let (route, address) = (self.route.clone(), self.scope.address().clone());
        let wanted = match scan {
            Scan::Onward(from) | Scan::Again(from) => {
                PageRequest { from, events: limits::SCAN_EVENTS, bytes: limits::SCAN_BYTES }
            }
            Scan::Ahead(offset) => PageRequest::only(offset),
            Scan::Replay(from, count) => {
                PageRequest { from, events: count, bytes: limits::SCAN_BYTES }
            }
        };
        self.scope.spawn("scan", async move {
            let Some((events, permit)) = route.scan(wanted).await else {
                address.tell(SubscriberMessage::ScanFailed);
                return;
            };
            address.tell(SubscriberMessage::Scanned(scan, events));
            permit
                .into_iter()
                .for_each(|permit| _ = address.tell(SubscriberMessage::Release(permit)));
        });
    }

    fn send(&self, parcel: OutgoingEvent) {
        let route = self.route.clone();
        self.scope.spawn_for("delivery", async move {
            let offset = parcel.offset;
            let (attempt, remarks) = route
                .send(parcel)
                .await
                .unwrap_or_else(|unsent| (unsent, AttemptDetails::default()));
            SubscriberMessage::Sent(offset, attempt, remarks)
        });
    }

    fn save(&self, advance: ProgressDelta, notes: PendingRecords) {
        let data = self.names.entry(advance, notes, self.scope.clock().wall().into(), &self.means);
        let address = self.scope.address().clone();
        self.means.writer.propose_here(EntryKind::Progress, data, move |answer| {
            address.tell(if answer == Ok(ApplyResult::Done) {
                SubscriberMessage::Saved
            } else {
                SubscriberMessage::NotSaved
            });
        });
    }
}

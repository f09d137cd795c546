//! The real `DeliveryClient`, which does the I/O for one subscription's actor. It runs reads of the
//! topic and delivery attempts as tasks, proposes the subscription's progress to the Raft log, and
//! reports each result to the actor as a message. `report_crash` records a panic of that actor.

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

/// A crash report is rejected as stale if the crashed actor's last save commits just before it, so
/// the report is tried more than once.
const CRASH_REPORT_TRIES: usize = 3;

pub(super) struct HttpDeliveryClient {
    scope: Scope<Subscriber>,
    resources: DeliveryResources,
    ids: SubscriptionIds,
    sender: Arc<EventSender>,
}

/// The ids and names by which a progress entry and its alerts refer to a subscription.
struct SubscriptionIds {
    topic: TopicId,
    topic_name: Name,
    id: SubscriptionId,
    name: Name,
}

impl SubscriptionIds {
    fn from_snapshot(snapshot: &SubscriptionSnapshot) -> Self {
        SubscriptionIds {
            topic: snapshot.topic,
            topic_name: snapshot.topic_name.clone(),
            id: snapshot.id,
            name: snapshot.spec.name.clone(),
        }
    }

    /// Encodes the data of a progress entry: a line of JSON with `delta`, then the attempts, then
    /// the alerts.
    fn encode_progress_entry(
        &self,
        delta: ProgressDelta,
        records: PendingRecords,
        now: Timestamp,
        resources: &DeliveryResources,
    ) -> bytes::Bytes {
        let report =
            catalog::ProgressReport { topic: self.topic, subscription: self.id, advance: delta };
        let mut data = [&to_json(&report), &b"\n"[..]].concat();
        AttemptRecord::write_all(&records.attempts, self.topic, self.id, &mut data);
        // A subscription to `_alerts` raises no alerts, or each failure would give it another event
        // to fail on.
        for alert in records.alerts.into_iter().filter(|_| self.topic != TopicId::ALERTS) {
            let alert = Alert::Subscription {
                topic: self.topic_name.clone(),
                subscription: self.name.clone(),
                alert,
            };
            data.extend(alert.record(now, (resources.entropy)()));
        }
        data.into()
    }
}

/// Commits a `subscription.crashed` alert, and marks the subscription as down until a delivery
/// succeeds again.
pub(in crate::delivery) async fn report_crash(
    resources: DeliveryResources,
    topic: TopicId,
    id: SubscriptionId,
    now: Timestamp,
) {
    for _ in 0..CRASH_REPORT_TRIES {
        let Some(snapshot) = SubscriptionSnapshot::read(&resources.catalog, topic, id) else {
            return;
        };
        let mut status = snapshot.progress.standing.clone();
        // The panic's message goes only to the node's own log output, because it may quote data
        // that the subscription's owner may not read.
        (status.down, status.error) =
            (true, Some("the delivery actor has panicked; see the leader's log".into()));
        let records = PendingRecords {
            alerts: vec![SubscriptionAlert::Crashed],
            ..PendingRecords::default()
        };
        let data = SubscriptionIds::from_snapshot(&snapshot).encode_progress_entry(
            snapshot.progress.status_delta(status),
            records,
            now,
            &resources,
        );
        if resources.writer.submit(EntryKind::Progress, data).await != Ok(ApplyResult::Stale) {
            return;
        }
    }
}

impl HttpDeliveryClient {
    pub(super) fn new(
        scope: &Scope<Subscriber>,
        snapshot: &SubscriptionSnapshot,
        resources: DeliveryResources,
    ) -> Self {
        let sender = EventSender::new(scope, snapshot, resources.clone()).into();
        HttpDeliveryClient {
            scope: scope.clone(),
            resources,
            ids: SubscriptionIds::from_snapshot(snapshot),
            sender,
        }
    }
}

impl DeliveryClient for HttpDeliveryClient {
    fn scan(&self, scan: Scan) {
        let sender = self.sender.clone();
        let address = self.scope.address().clone();
        let page_request = match scan {
            Scan::Onward(from) | Scan::Again(from) => {
                PageRequest { from, events: limits::SCAN_EVENTS, bytes: limits::SCAN_BYTES }
            }
            Scan::Ahead(offset) => PageRequest::only(offset),
            Scan::Replay(from, count) => {
                PageRequest { from, events: count, bytes: limits::SCAN_BYTES }
            }
        };
        self.scope.spawn("scan", async move {
            let Some((events, permit)) = sender.scan(page_request).await else {
                address.tell(SubscriberMessage::ScanFailed);
                return;
            };
            address.tell(SubscriberMessage::Scanned(scan, events));
            permit
                .into_iter()
                .for_each(|permit| _ = address.tell(SubscriberMessage::ReleasePermit(permit)));
        });
    }

    fn send(&self, outgoing: OutgoingEvent) {
        let sender = self.sender.clone();
        self.scope.spawn_for("delivery", async move {
            let offset = outgoing.offset;
            let (result, details) = sender
                .send(outgoing)
                .await
                .unwrap_or_else(|unsent| (unsent, AttemptDetails::default()));
            SubscriberMessage::Sent(offset, result, details)
        });
    }

    fn save(&self, delta: ProgressDelta, records: PendingRecords) {
        let data = self.ids.encode_progress_entry(
            delta,
            records,
            self.scope.clock().wall().into(),
            &self.resources,
        );
        let address = self.scope.address().clone();
        self.resources.writer.propose_as_leader(EntryKind::Progress, data, move |result| {
            address.tell(if result == Ok(ApplyResult::Done) {
                SubscriberMessage::Saved
            } else {
                SubscriberMessage::NotSaved
            });
        });
    }
}

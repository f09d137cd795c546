//! The real `DeliveryClient`, which does the I/O for one subscription's actor. It runs reads of the
//! topic and delivery attempts as tasks, proposes the subscription's progress to the Raft log, and
//! reports each result to the actor as a message. `report_crash` records a panic of that actor.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Reply, Scope};

use super::sender::EventSender;
use super::tracker::{OutgoingEvent, PendingRecords, RowScan, Scan};
use super::{
    AttemptDetails, DeliveryClient, DeliveryResources, Subscriber, SubscriberMessage,
    SubscriptionSnapshot,
};
use crate::catalog::{self, ProgressDelta, to_json};
use crate::model::{
    Alert, AttemptRecord, LogIndex, Name, SubscriptionAlert, SubscriptionId, Timestamp, TopicId,
    limits,
};
use crate::storage::PageRequest;

/// Each subscription's actor holds a clone, so the number of clones says how many actors there are.
pub(in crate::delivery) type ActorCensus = Arc<()>;

/// A crash report is rejected as stale if the crashed actor's last save commits just before it, so
/// the report is tried more than once.
const CRASH_REPORT_TRIES: usize = 3;

pub(super) struct HttpDeliveryClient {
    scope: Scope<Subscriber>,
    resources: DeliveryResources,
    ids: SubscriptionIds,
    sender: Arc<EventSender>,
    census: ActorCensus,
}

/// What a report of progress and its alerts say about their subscription.
struct SubscriptionIds {
    topic: TopicId,
    topic_name: Name,
    id: SubscriptionId,
    name: Name,
    revision: LogIndex,
    has_tables: bool,
    is_pull: bool,
}

impl SubscriptionIds {
    fn from_snapshot(snapshot: &SubscriptionSnapshot) -> Self {
        SubscriptionIds {
            topic: snapshot.topic,
            topic_name: snapshot.topic_name.clone(),
            id: snapshot.id,
            name: snapshot.spec.name.clone(),
            revision: snapshot.revision,
            has_tables: snapshot.has_tables,
            is_pull: snapshot.spec.is_pull(),
        }
    }

    /// Proposes a report: a line of JSON with `delta`, then a machine's events, the attempts, the answers and the alerts.
    fn commit(
        &self,
        delta: ProgressDelta,
        mut records: PendingRecords,
        now: Timestamp,
        resources: &DeliveryResources,
        done: impl FnOnce(bool) + Send + Sync + 'static,
    ) {
        let report = catalog::ProgressReport {
            topic: self.topic,
            subscription: self.id,
            advance: delta,
            revision: self.revision,
            steps: catalog::Steps {
                changes: records.steps.iter_mut().filter_map(|it| it.change.take()).collect(),
                published_bytes: records.steps.iter().map(|it| it.published.len()).sum(),
            },
        };
        let mut data = [&to_json(&report), &b"\n"[..]].concat();
        records.steps.iter().for_each(|it| data.extend_from_slice(&it.published));
        AttemptRecord::write_all(&records.attempts, self.topic, self.id, &mut data);
        for answer in &records.answers {
            answer.write(self.topic, now, (resources.entropy)(), &mut data);
        }
        // A subscription to `_alerts` raises no alerts, or each failure would give it another event
        // to fail on.
        for alert in records.alerts.into_iter().filter(|_| self.topic != TopicId::ALERTS) {
            let alert = Alert::Subscription {
                topic: self.topic_name.clone(),
                subscription: self.name.clone(),
                owner: resources
                    .catalog
                    .read()
                    .subscription(self.topic, self.id)
                    .and_then(|(_, it)| it.owner.clone()),
                alert,
            };
            data.extend(alert.record(now, (resources.entropy)()));
        }
        // The answers and the steps hold their share of the memory budget until their copy in `data` is committed.
        let budgeted = (records.answers, records.steps);
        let done = move |accepted| {
            drop(budgeted);
            done(accepted);
        };
        resources.reports.commit(data, self.has_tables, Box::new(done));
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
        let Some(snapshot) = SubscriptionSnapshot::read(&resources.catalog.read(), topic, id)
        else {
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
        let (reply, accepted) = Reply::channel();
        let delta = snapshot.progress.status_delta(status);
        SubscriptionIds::from_snapshot(&snapshot)
            .commit(delta, records, now, &resources, |it| reply.send(it));
        if accepted.await != Some(false) {
            return;
        }
    }
}

impl HttpDeliveryClient {
    pub(super) fn new(
        scope: &Scope<Subscriber>,
        snapshot: &SubscriptionSnapshot,
        resources: DeliveryResources,
        census: ActorCensus,
    ) -> Self {
        let sender = EventSender::new(scope, snapshot, resources.clone()).into();
        HttpDeliveryClient {
            scope: scope.clone(),
            resources,
            ids: SubscriptionIds::from_snapshot(snapshot),
            sender,
            census,
        }
    }
}

impl DeliveryClient for HttpDeliveryClient {
    fn scan(&self, scan: Scan) {
        let sender = self.sender.clone();
        let address = self.scope.address().clone();
        let (from, events) = scan.page();
        let page_request = PageRequest { from, events, bytes: limits::SCAN_BYTES };
        self.scope.spawn("scan", async move {
            let Some((events, permit)) = sender.scan(page_request).await else {
                address.tell(SubscriberMessage::ScanFailed(None));
                return;
            };
            address.tell(match sender.rows_for(scan, &events).await {
                Ok(rows) => SubscriberMessage::Scanned(scan, events, rows),
                Err(why) => SubscriberMessage::ScanFailed(Some(why)),
            });
            permit
                .into_iter()
                .for_each(|permit| _ = address.tell(SubscriberMessage::ReleasePermit(permit)));
        });
    }

    fn load(&self, scan: RowScan) {
        let sender = self.sender.clone();
        self.scope.spawn_for("load", async move {
            let job = scan.clone();
            match sender.read_rows(move |rows| job.read(rows)).await {
                Ok(rows) => SubscriberMessage::Loaded(scan, rows),
                Err(why) => SubscriberMessage::LoadFailed(why),
            }
        });
    }

    fn idle_timeout(&self) -> Duration {
        let is_crowded = Arc::strong_count(&self.census) > limits::LINGERING_ACTORS;
        // A worker's call that has started the actor must find it.
        if is_crowded && self.ids.is_pull {
            limits::RECEIVE_GRACE
        } else if is_crowded {
            Duration::ZERO
        } else {
            limits::IDLE_ACTOR_TIMEOUT
        }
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
        let address = self.scope.address().clone();
        self.ids.commit(
            delta,
            records,
            self.scope.clock().wall().into(),
            &self.resources,
            move |accepted| {
                address.tell(if accepted {
                    SubscriberMessage::Saved
                } else {
                    SubscriberMessage::NotSaved
                });
            },
        );
    }
}

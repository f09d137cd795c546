//! The states' partner.

use nightdesk_actors::Scope;

use super::{Alerts, AlertsIo, AlertsMessage, ExpiringBacklog, Observation};
use crate::consensus::ClusterStatus;
use crate::model::{Alert, Timestamp, TopicId, limits};
use crate::storage::{CatalogView, DiskSpace, EventStore};
use crate::topics::Publisher;

/// What alerts are read from, and the handle that publishes them.
#[derive(Clone)]
pub(crate) struct AlertSources {
    pub(crate) catalog: CatalogView,
    pub(crate) events: EventStore,
    pub(crate) disk: DiskSpace,
    pub(crate) cluster: ClusterStatus,
    pub(crate) publisher: Publisher,
}

pub(super) struct AlertPublisher {
    pub(super) scope: Scope<Alerts>,
    pub(super) sources: AlertSources,
}

/// An event is near its end in the last tenth of its retention.
async fn arrears(sources: &AlertSources, now: Timestamp) -> Vec<ExpiringBacklog> {
    let mut topics = Vec::new();
    for topic in sources
        .catalog
        .read()
        .topics("")
        .filter(|it| it.id != TopicId::ALERTS && !it.subscriptions.is_empty())
    {
        let cutoff = Some(now.minus(topic.spec.retention.length() * 9 / 10))
            .filter(|cutoff| topic.oldest < *cutoff);
        let all = topic.subscriptions.values().map(|it| ExpiringBacklog {
            id: it.id,
            topic: topic.spec.name.clone(),
            name: it.spec.name.clone(),
            expired: it.progress.counts.expired,
            expiring: cutoff
                .map(|_| it.progress.oldest_unfinished().max(topic.first))
                .filter(|oldest| *oldest < topic.next),
        });
        topics.push((
            topic.id,
            cutoff,
            Vec::from_iter(all.filter(|it| it.expired > 0 || it.expiring.is_some())),
        ));
    }
    let mut found = Vec::new();
    for (topic, cutoff, all) in topics.into_iter().filter(|(.., all)| !all.is_empty()) {
        let safe = match cutoff {
            Some(cutoff) => sources.events.offset_at(topic, cutoff).await.ok().flatten(),
            None => None,
        };
        found.extend(all.into_iter().map(|it| ExpiringBacklog {
            expiring: it.expiring.filter(|oldest| Some(*oldest) < safe),
            ..it
        }));
    }
    found
}

impl AlertsIo for AlertPublisher {
    fn look(&self, as_leader: bool) {
        let (sources, now) = (self.sources.clone(), self.scope.clock().wall().into());
        self.scope.spawn_for("lookout", async move {
            let mut sight =
                Observation { space: sources.disk.space().await, ..Observation::default() };
            if as_leader {
                let (mut members, followers) =
                    (sources.cluster.members().nodes, sources.cluster.followers());
                sight.peers.extend(
                    followers.into_iter().filter_map(|(id, pace)| {
                        Some((id, members.remove(&id)?.name, pace.answers))
                    }),
                );
                sight.arrears = arrears(&sources, now).await;
                sight.time_ahead = Some(sources.catalog.read().time())
                    .filter(|time| time.since(now) > limits::LOG_TIME_AHEAD);
            }
            AlertsMessage::Looked(sight)
        });
    }

    fn raise(&self, alert: Alert) {
        let (sources, address, body) = (
            self.sources.clone(),
            self.scope.address().clone(),
            alert.body(self.scope.clock().wall().into()),
        );
        self.scope.spawn("alert", async move {
            match sources.publisher.publish_json("_alerts", &body).await {
                Ok(()) => tracing::warn!("alert: {body}"),
                Err(_) => _ = address.tell(AlertsMessage::Unsent(alert)),
            }
        });
    }
}

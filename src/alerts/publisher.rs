//! Does the I/O of the alerts states. It measures disk space and, on the leader, the followers'
//! health and the subscriptions' backlogs. It also publishes each alert to the built-in topic
//! `_alerts`.

use nightdesk_actors::Scope;

use super::{Alerts, AlertsIo, AlertsMessage, ExpiringBacklog, Observation};
use crate::consensus::ClusterStatus;
use crate::model::{Alert, Timestamp, TopicId, limits};
use crate::storage::{CatalogView, DiskSpace, EventStore};
use crate::topics::Publisher;

/// The handles from which measurements are taken, and the one that publishes alerts.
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

/// Finds the subscriptions that have lost undelivered events to retention, or have one in the last
/// tenth of its retention. Those on `_alerts` are skipped, so that alerts cannot cause alerts.
async fn expiring_backlogs(sources: &AlertSources, now: Timestamp) -> Vec<ExpiringBacklog> {
    // First collect candidates from the catalog, whose lock must not be held across an await.
    let mut topics = Vec::new();
    for topic in sources
        .catalog
        .read()
        .all_topics()
        .filter(|it| it.id != TopicId::ALERTS && !it.subscriptions.is_empty())
    {
        let cutoff = Some(now.minus(topic.spec.retention.length() * 9 / 10))
            .filter(|cutoff| topic.oldest < *cutoff);
        let candidates = topic.subscriptions.values().filter_map(|it| {
            let oldest = || {
                it.progress.oldest_unfinished().into_iter().chain(it.first_unread(topic.next)).min()
            };
            let expiring = cutoff
                .and_then(|_| oldest())
                .map(|it| it.max(topic.first))
                .filter(|it| *it < topic.next);
            let expired = it.progress.counts.expired;
            (expired > 0 || expiring.is_some()).then(|| ExpiringBacklog {
                id: it.id,
                topic: topic.spec.name.clone(),
                name: it.spec.name.clone(),
                expired,
                expiring,
            })
        });
        topics.push((topic.id, cutoff, Vec::from_iter(candidates)));
    }
    // Then look up the offset of each cutoff time. Only events before it are close to expiry.
    let mut found = Vec::new();
    for (topic, cutoff, candidates) in
        topics.into_iter().filter(|(.., candidates)| !candidates.is_empty())
    {
        let cutoff_offset = match cutoff {
            Some(cutoff) => sources.events.offset_at(topic, cutoff).await.ok().flatten(),
            None => None,
        };
        found.extend(candidates.into_iter().map(|it| ExpiringBacklog {
            expiring: it.expiring.filter(|oldest| Some(*oldest) < cutoff_offset),
            ..it
        }));
    }
    found
}

impl AlertsIo for AlertPublisher {
    fn observe(&self, as_leader: bool) {
        let sources = self.sources.clone();
        let now = self.scope.clock().wall().into();
        self.scope.spawn_for("observation", async move {
            let mut observation = Observation {
                is_partial: !as_leader,
                disk_space: sources.disk.free_and_total().await,
                ..Observation::default()
            };
            if as_leader {
                let mut members = sources.cluster.members().nodes;
                let followers = sources.cluster.followers();
                observation.peers.extend(followers.into_iter().filter_map(|(id, follower)| {
                    Some((id, members.remove(&id)?.name, follower.is_responsive))
                }));
                observation.backlogs = expiring_backlogs(&sources, now).await;
                observation.time_ahead = Some(sources.catalog.read().time())
                    .filter(|time| time.since(now) > limits::LOG_TIME_AHEAD);
            }
            AlertsMessage::Observed(observation)
        });
    }

    fn raise(&self, alert: Alert) {
        let sources = self.sources.clone();
        let address = self.scope.address().clone();
        let body = alert.body(self.scope.clock().wall().into());
        self.scope.spawn("alert", async move {
            match sources.publisher.publish_json("_alerts", &body).await {
                Ok(()) => tracing::warn!("alert: {body}"),
                Err(_) => _ = address.tell(AlertsMessage::PublishFailed(alert)),
            }
        });
    }
}

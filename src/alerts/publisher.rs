//! Does the I/O of the alerts states. It measures disk space and, on the leader, the followers'
//! health and the subscriptions' backlogs. It also publishes each alert to the built-in topic
//! `_alerts`.

use std::collections::BTreeMap;
use std::sync::Arc;

use nightdesk_actors::Scope;
use parking_lot::Mutex;

use super::{Alerts, AlertsIo, AlertsMessage, ExpiringBacklog, FailingSubscription, Observation};
use crate::catalog::{Catalog, DeliveryState};
use crate::consensus::ClusterStatus;
use crate::model::{Alert, SubscriptionAlert, Timestamp, TopicId, limits};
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
    pub(super) last_survey: Arc<Mutex<Survey>>,
}

/// What a pass over all subscriptions has found. With very many of them, several observations share one pass.
#[derive(Default)]
pub(super) struct Survey {
    backlogs: Vec<ExpiringBacklog>,
    failing: Vec<FailingSubscription>,
    overdue: BTreeMap<TopicId, Alert>,
    /// How many more observations may use it.
    reuses: usize,
}

impl Survey {
    /// Returns `self` if it may be used again, and otherwise a new survey.
    async fn renewed(self, sources: &AlertSources, now: Timestamp) -> Survey {
        if let Some(reuses) = self.reuses.checked_sub(1) {
            return Survey { reuses, ..self };
        }
        let backlogs = expiring_backlogs(sources, now).await;
        let catalog = sources.catalog.read();
        let count: usize = catalog.all_topics().map(|it| it.subscriptions.len()).sum();
        Survey {
            backlogs,
            failing: failing_subscriptions(&catalog, now),
            overdue: overdue_topics(&catalog, now),
            reuses: count / limits::SUBSCRIPTIONS_PER_ALERT_CHECK,
        }
    }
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
            // A machine's inputs outlive the retention.
            let expiring = cutoff
                .filter(|_| !it.spec.is_machine())
                .and_then(|_| it.oldest_pending(topic.retained()));
            let expired = it.progress.counts.expired;
            (expired > 0 || expiring.is_some()).then(|| ExpiringBacklog {
                id: it.id,
                topic: topic.spec.name.clone(),
                name: it.spec.name.clone(),
                owner: it.owner.clone(),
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

fn failing_subscriptions(catalog: &Catalog, now: Timestamp) -> Vec<FailingSubscription> {
    let topics = catalog.all_topics().filter(|it| it.id != TopicId::ALERTS);
    let all = topics.flat_map(|topic| topic.subscriptions.values().map(move |it| (topic, it)));
    all.filter_map(|(topic, it)| {
        let (_, since) = it.state_since.filter(|(state, _)| *state == DeliveryState::Failing)?;
        let alert = Alert::Subscription {
            topic: topic.spec.name.clone(),
            subscription: it.spec.name.clone(),
            owner: it.owner.clone(),
            alert: SubscriptionAlert::Failing(
                it.oldest_pending(topic.retained()),
                it.progress.standing.error.clone(),
            ),
        };
        Some(FailingSubscription { id: it.id, duration: now.since(since), alert })
    })
    .collect()
}

fn overdue_topics(catalog: &Catalog, now: Timestamp) -> BTreeMap<TopicId, Alert> {
    let cutoff = now.minus(limits::OVERDUE_ALERT_AFTER);
    let runs =
        catalog.schedules().due(cutoff).filter_map(|(topic, it)| Some((it.next_run?, topic)));
    let alert = |(due, id)| Some((id, Alert::Overdue(catalog.topic(id)?.spec.name.clone(), due)));
    runs.chain(catalog.due_queues(cutoff).map(|(due, it)| (due, it.topic)))
        .filter_map(alert)
        .collect()
}

impl AlertsIo for AlertPublisher {
    fn observe(&self, as_leader: bool) {
        let sources = self.sources.clone();
        let now = self.scope.clock().wall().into();
        let last_survey = self.last_survey.clone();
        self.scope.spawn_for("observation", async move {
            let mut observation = Observation {
                is_partial: !as_leader,
                disk_space: sources.disk.free_and_total().await,
                ..Observation::default()
            };
            // A node that does not lead drops its survey.
            let survey = std::mem::take(&mut *last_survey.lock());
            if as_leader {
                let mut members = sources.cluster.members().nodes;
                let followers = sources.cluster.followers();
                observation.peers.extend(followers.into_iter().filter_map(|(id, follower)| {
                    Some((id, members.remove(&id)?.name, follower.is_responsive))
                }));
                let survey = survey.renewed(&sources, now).await;
                (observation.backlogs, observation.failing) =
                    (survey.backlogs.clone(), survey.failing.clone());
                observation.overdue = survey.overdue.clone();
                *last_survey.lock() = survey;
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

//! The states' partner.

use nightdesk_actors::Scope;

use super::{Alerts, AlertsIo, AlertsMessage, ExpiringBacklog, Observation};
use crate::model::{Alert, Timestamp, TopicId, limits};
use crate::topics::Desk;

pub(super) struct AlertPublisher {
    pub(super) scope: Scope<Alerts>,
    pub(super) desk: Desk,
}

/// An event is near its end in the last tenth of its retention.
async fn arrears(desk: &Desk, now: Timestamp) -> Vec<ExpiringBacklog> {
    let mut topics = Vec::new();
    for topic in desk
        .store
        .catalog()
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
                .map(|_| it.progress.oldest().max(topic.first))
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
            Some(cutoff) => desk.store.offset_at(topic, cutoff).await.ok().flatten(),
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
        let (desk, now) = (self.desk.clone(), self.scope.clock().wall().into());
        self.scope.spawn_for("lookout", async move {
            let mut sight =
                Observation { space: desk.store.space().await, ..Observation::default() };
            if as_leader {
                let (mut members, followers) = (desk.group.members().nodes, desk.group.followers());
                sight.peers.extend(
                    followers.into_iter().filter_map(|(id, pace)| {
                        Some((id, members.remove(&id)?.name, pace.answers))
                    }),
                );
                sight.arrears = arrears(&desk, now).await;
                sight.time_ahead = Some(desk.store.catalog().time())
                    .filter(|time| time.since(now) > limits::LOG_TIME_AHEAD);
            }
            AlertsMessage::Looked(sight)
        });
    }

    fn raise(&self, alert: Alert) {
        let (desk, address, body) = (
            self.desk.clone(),
            self.scope.address().clone(),
            alert.body(self.scope.clock().wall().into()),
        );
        self.scope.spawn("alert", async move {
            match desk.publish_json("_alerts", &body).await {
                Ok(()) => tracing::warn!("alert: {body}"),
                Err(_) => _ = address.tell(AlertsMessage::Unsent(alert)),
            }
        });
    }
}

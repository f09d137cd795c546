//! The alerts subsystem. It checks periodically for undelivered events that are expiring, silent
//! nodes, low disk space and a log time that is ahead of the clock, and publishes alerts to the
//! built-in topic `_alerts`. Alerts about deliveries do not come from here: each subscription
//! commits those with its progress.
//!
//! `states.rs` decides what to alert about, and `publisher.rs` takes the measurements and
//! publishes.

#[cfg(test)]
pub(crate) mod exploration;
mod publisher;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::{StartError, System};

pub(crate) use self::publisher::AlertSources;
#[cfg(test)]
use self::subsystem::MockAlertsIo;
use self::subsystem::{
    Alerts, AlertsIo, AlertsMessage, ExpiringBacklog, FailingSubscription, Observation,
};
use crate::model::NodeId;

pub(crate) async fn start(
    system: &System,
    node: NodeId,
    sources: AlertSources,
) -> Result<(), StartError> {
    let started = system.actor().start(move |scope| {
        sources.cluster.report_role_to(scope, AlertsMessage::Role);
        let publisher = publisher::AlertPublisher {
            scope: scope.clone(),
            sources: sources.clone(),
            last_survey: Default::default(),
        };
        Alerts { node, io: Box::new(publisher) }
    });
    started.await.map(drop)
}

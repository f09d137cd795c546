//! Alerts about what no single step shows: retention that draws near, a silent node, a full disk.
//! Those about deliveries are committed by each subscription, with its progress.

mod publisher;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::{StartError, System};

pub(crate) use self::publisher::AlertSources;
#[cfg(test)]
use self::subsystem::MockAlertsIo;
use self::subsystem::{Alerts, AlertsIo, AlertsMessage, ExpiringBacklog, Observation};
use crate::model::NodeId;

pub(crate) async fn start(
    system: &System,
    node: NodeId,
    sources: AlertSources,
) -> Result<(), StartError> {
    let started = system.actor().start(move |scope| {
        sources.cluster.report_to(scope, AlertsMessage::Role);
        let publisher =
            publisher::AlertPublisher { scope: scope.clone(), sources: sources.clone() };
        Alerts { node, lookout: Box::new(publisher) }
    });
    started.await.map(drop)
}

//! Alerts about what no single step shows: retention that draws near, a silent node, a full disk.
//! Those about deliveries are committed by each subscription, with its progress.

mod publisher;
mod states;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::{StartError, System};

pub(crate) use self::publisher::AlertSources;
use crate::consensus::Role;
use crate::model::{Alert, Name, NodeId, Offset, SubscriptionId, Timestamp};

struct Alerts {
    lookout: Box<dyn AlertsIo>,
    node: NodeId,
}

#[derive(Debug)]
enum AlertsMessage {
    Role(Role),
    Looked(Observation),
    /// It could not be stored.
    Unsent(Alert),
}

#[derive(Clone, Debug, Default)]
struct Observation {
    /// Free, and in all.
    space: Option<(u64, u64)>,
    /// With their names, and whether they answer. Only a leader sees these and the next.
    peers: Vec<(NodeId, String, bool)>,
    arrears: Vec<ExpiringBacklog>,
    /// The log's time, if that is far ahead of the leader's clock.
    time_ahead: Option<Timestamp>,
}

/// Of a subscription that has lost events to retention, or is about to.
#[derive(Clone, Debug)]
struct ExpiringBacklog {
    id: SubscriptionId,
    topic: Name,
    name: Name,
    expired: u64,
    expiring: Option<Offset>,
}

/// A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait AlertsIo: Send {
    /// Answers `Looked`.
    fn look(&self, as_leader: bool);
    /// Answers `Unsent` if it fails.
    fn raise(&self, alert: Alert);
}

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

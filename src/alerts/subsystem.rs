//! The alerts subsystem's data, its messages, and the trait through which its states do I/O.

use crate::consensus::Role;
use crate::model::{Alert, Name, NodeId, Offset, SubscriptionId, Timestamp};

pub(super) struct Alerts {
    pub(super) lookout: Box<dyn AlertsIo>,
    pub(super) node: NodeId,
}

#[derive(Debug)]
pub(super) enum AlertsMessage {
    Role(Role),
    Looked(Observation),
    /// It could not be stored.
    Unsent(Alert),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Observation {
    /// Free, and in all.
    pub(super) space: Option<(u64, u64)>,
    /// With their names, and whether they answer. Only a leader sees these and the next.
    pub(super) peers: Vec<(NodeId, String, bool)>,
    pub(super) arrears: Vec<ExpiringBacklog>,
    /// The log's time, if that is far ahead of the leader's clock.
    pub(super) time_ahead: Option<Timestamp>,
}

/// Of a subscription that has lost events to retention, or is about to.
#[derive(Clone, Debug)]
pub(super) struct ExpiringBacklog {
    pub(super) id: SubscriptionId,
    pub(super) topic: Name,
    pub(super) name: Name,
    pub(super) expired: u64,
    pub(super) expiring: Option<Offset>,
}

/// A call only enqueues.
#[cfg_attr(test, mockall::automock)]
pub(super) trait AlertsIo: Send {
    /// Answers `Looked`.
    fn look(&self, as_leader: bool);
    /// Answers `Unsent` if it fails.
    fn raise(&self, alert: Alert);
}

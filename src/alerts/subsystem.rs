//! The data, the messages and the I/O trait of the alerts subsystem, which observes the node and
//! the cluster periodically and publishes alerts for operators.

use crate::consensus::Role;
use crate::model::{Alert, Name, NodeId, Offset, SubscriptionId, Timestamp};

pub(super) struct Alerts {
    pub(super) io: Box<dyn AlertsIo>,
    pub(super) node: NodeId,
}

#[derive(Debug)]
pub(super) enum AlertsMessage {
    /// This node's Raft role, or the leader, has changed.
    Role(Role),
    /// The result of [`AlertsIo::observe`].
    Observed(Observation),
    /// This alert could not be published.
    PublishFailed(Alert),
}

/// One round of measurements.
#[derive(Clone, Debug, Default)]
pub(super) struct Observation {
    /// It was started before this node led, so it has only `disk_space`.
    pub(super) is_partial: bool,
    /// The disk's free and total bytes, if they could be measured.
    pub(super) disk_space: Option<(u64, u64)>,
    /// Each follower's id and name, and whether it answers.
    pub(super) peers: Vec<(NodeId, String, bool)>,
    pub(super) backlogs: Vec<ExpiringBacklog>,
    pub(super) failing: Vec<FailingSubscription>,
    /// The topics whose delayed events or runs are long overdue, each with the alert for that.
    pub(super) overdue: std::collections::BTreeMap<crate::model::TopicId, Alert>,
    /// The log's time, if that is far ahead of the leader's clock.
    pub(super) time_ahead: Option<Timestamp>,
}

/// A subscription whose undelivered events have expired, or are about to.
#[derive(Clone, Debug)]
pub(super) struct ExpiringBacklog {
    pub(super) id: SubscriptionId,
    pub(super) topic: Name,
    pub(super) name: Name,
    pub(super) owner: Option<Name>,
    /// How many events have ever expired before this subscription delivered them.
    pub(super) expired: u64,
    /// The oldest undelivered event, if it is near the end of its retention.
    pub(super) expiring: Option<Offset>,
}

/// A subscription whose state is `failing`.
#[derive(Clone, Debug)]
pub(super) struct FailingSubscription {
    pub(super) id: SubscriptionId,
    /// For how long it has had that state.
    pub(super) duration: std::time::Duration,
    /// What to raise if that is too long.
    pub(super) alert: Alert,
}

/// The I/O of the alerts states. Each method starts its work and returns at once.
#[cfg_attr(test, mockall::automock)]
pub(super) trait AlertsIo: Send {
    /// Takes an [`Observation`], which arrives as `Observed`. Without `as_leader`, it measures only
    /// the disk.
    fn observe(&self, as_leader: bool);
    /// Publishes an alert. `PublishFailed` follows a failure, and no message follows a success.
    fn raise(&self, alert: Alert);
}

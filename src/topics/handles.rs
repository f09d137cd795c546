//! Builds the handles of the topics subsystem, so that each caller gets only the one that it needs.

use super::answer_waiters::AnswerWaiters;
use super::{
    AccessControl, AnswerReader, AuditLog, CatalogReader, ChangeWriter, DelayedEvents,
    DeliveryHistory, EventReader, InstanceAdmin, ManifestApplier, Publisher, ScheduleAdmin,
    SubscriptionAdmin, TopicAdmin,
};
use crate::model::{AllowedNetworks, Entropy};
use crate::storage::{EventStore, TableStore};

/// The parts from which the handles are built. Every handle built here looks topics up through
/// `reader`. So replacing `reader` with one from [`AccessControl::require`] confines them all to
/// the topic that was checked.
#[derive(Clone)]
pub(crate) struct TopicHandles {
    pub(crate) reader: CatalogReader,
    pub(crate) publisher: Publisher,
    pub(crate) changes: ChangeWriter,
    pub(super) events: EventStore,
    pub(super) tables: TableStore,
    pub(super) entropy: Entropy,
    pub(super) waiters: AnswerWaiters,
    /// The private networks that a non-admin user's subscription may deliver to.
    pub(crate) member_networks: AllowedNetworks,
}

impl TopicHandles {
    pub(crate) fn access(&self) -> AccessControl {
        AccessControl { reader: self.reader.clone() }
    }

    pub(crate) fn events(&self) -> EventReader {
        EventReader { reader: self.reader.clone(), events: self.events.clone() }
    }

    pub(crate) fn history(&self) -> DeliveryHistory {
        DeliveryHistory {
            tables: self.tables.clone(),
            reader: self.reader.clone(),
            events: self.events.clone(),
        }
    }

    pub(crate) fn answers(&self) -> AnswerReader {
        AnswerReader { history: self.history(), waiters: self.waiters.clone() }
    }

    pub(crate) fn delayed(&self) -> DelayedEvents {
        DelayedEvents { reader: self.reader.clone(), publisher: self.publisher.clone() }
    }

    pub(crate) fn instances(&self) -> InstanceAdmin {
        InstanceAdmin { subscriptions: self.subscription_admin() }
    }

    pub(crate) fn schedules(&self) -> ScheduleAdmin {
        ScheduleAdmin {
            reader: self.reader.clone(),
            changes: self.changes.clone(),
            publisher: self.publisher.clone(),
        }
    }

    pub(crate) fn audit(&self) -> AuditLog {
        AuditLog { reader: self.reader.clone(), publisher: self.publisher.clone() }
    }

    pub(crate) fn topic_admin(&self) -> TopicAdmin {
        TopicAdmin {
            reader: self.reader.clone(),
            events: self.events.clone(),
            changes: self.changes.clone(),
        }
    }

    pub(crate) fn subscription_admin(&self) -> SubscriptionAdmin {
        SubscriptionAdmin {
            reader: self.reader.clone(),
            changes: self.changes.clone(),
            events: self.events.clone(),
            tables: self.tables.clone(),
            entropy: self.entropy.clone(),
            member_networks: self.member_networks.clone(),
        }
    }

    pub(crate) fn manifest_applier(&self) -> ManifestApplier {
        ManifestApplier {
            reader: self.reader.clone(),
            changes: self.changes.clone(),
            topics: self.topic_admin(),
            subscriptions: self.subscription_admin(),
            schedules: self.schedules(),
        }
    }
}

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Progress;
use crate::model::{
    LogIndex, Name, Offset, SubscriptionId, SubscriptionSpec, Timestamp, TopicId, TopicSpec,
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) spec: Arc<TopicSpec>,
    /// The entry that put `spec`.
    pub(crate) revision: LogIndex,
    pub(crate) created: Timestamp,
    pub(crate) first: Offset,
    pub(crate) next: Offset,
    /// No event that is kept is older.
    pub(crate) oldest: Timestamp,
    /// The bytes of all events ever, and of those that have been trimmed.
    pub(crate) bytes_ever: u64,
    pub(crate) bytes_trimmed: u64,
    pub(crate) subscriptions: BTreeMap<Name, Subscription>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) spec: Arc<SubscriptionSpec>,
    pub(crate) revision: LogIndex,
    pub(crate) created: Timestamp,
    /// The offset that it started at.
    pub(crate) start: Offset,
    pub(crate) progress: Progress,
}

impl Topic {
    pub(crate) fn subscription_by_id(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.subscriptions.values().find(|subscription| subscription.id == id)
    }
}

impl Subscription {
    /// How many events of a topic that ends at `next` are still to be delivered.
    pub(crate) fn backlog(&self, next: Offset) -> u64 {
        let counts = self.progress.counts;
        next.since(self.start).saturating_sub(counts.delivered + counts.dead + counts.expired)
    }
}

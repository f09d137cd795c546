//! The catalog's state for one topic: its settings, its offsets and its subscriptions. The field names are
//! stored in checkpoints of format 1, so they must not change.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ClockResets;
use super::subscription_set::SubscriptionSet;
use super::unfinished::is_default;
use crate::model::{LogIndex, Name, Offset, Secret, Timestamp, TopicId, TopicSpec};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) spec: Arc<TopicSpec>,
    /// The index of the entry that last changed `spec`.
    pub(crate) revision: LogIndex,
    pub(crate) created: Timestamp,
    /// The oldest offset that is retained.
    pub(crate) first: Offset,
    /// The offset that the next event will get.
    pub(crate) next: Offset,
    /// No retained event is older than this.
    pub(crate) oldest: Timestamp,
    /// The total size of all events that the topic has ever stored.
    pub(crate) bytes_ever: u64,
    /// The part of `bytes_ever` that retention has dropped.
    pub(crate) bytes_trimmed: u64,
    pub(crate) subscriptions: SubscriptionSet,
    #[serde(default, skip_serializing_if = "ClockResets::is_empty")]
    pub(crate) clock_resets: ClockResets,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) erased: Tombstones,
    /// Signs the links to answers. The topic gets it when it first has `respond`, and keeps it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) answer_key: Option<Secret>,
    /// The member who last changed `respond`. `None` if an admin or the host did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) respond_set_by: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) delayed: super::DelayedSummary,
}

/// The erased events, each with its time, by which its attempts are found.
pub(crate) type Tombstones = Arc<BTreeMap<Offset, Tombstone>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tombstone {
    /// The event's time, by which its attempts are found.
    pub(super) stored_at: Timestamp,
    /// The time in the event's id, by which its answer is found.
    #[serde(default)]
    pub(super) id_time: Timestamp,
    pub(super) erased_at: Timestamp,
}

impl Topic {
    pub(super) fn new(id: TopicId, spec: TopicSpec, at: LogIndex, now: Timestamp) -> Self {
        Topic {
            id,
            spec: spec.into(),
            revision: at,
            created: now,
            first: Offset(0),
            next: Offset(0),
            oldest: now,
            bytes_ever: 0,
            bytes_trimmed: 0,
            subscriptions: SubscriptionSet::default(),
            clock_resets: ClockResets::default(),
            erased: Tombstones::default(),
            answer_key: None,
            respond_set_by: None,
            delayed: Default::default(),
        }
    }

    /// The offsets of the events that the topic has.
    pub(crate) fn retained(&self) -> Range<Offset> {
        self.first..self.next
    }
}

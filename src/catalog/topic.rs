use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ClockResets, HaltReason, Progress, SubscriptionAction};
use crate::model::{
    LogIndex, Name, Offset, Secret, SubscriptionId, SubscriptionSpec, Timestamp, TopicId, TopicSpec,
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
    #[serde(default, skip_serializing_if = "ClockResets::is_empty")]
    pub(crate) clock_resets: ClockResets,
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
    pub(crate) secret: Secret,
    pub(crate) owner: Option<Name>,
    /// It is a member's, or `restricted`, so it may reach only public addresses.
    pub(crate) guarded: bool,
    /// A token without `manage` chose its destination, so it has only a member's reach, whoever owns it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) restricted: bool,
    /// Earlier secrets, and until when each signs too.
    pub(crate) retired: Vec<(Secret, Timestamp)>,
    /// What its actor has yet to take up, by the entries that asked for it.
    pub(crate) errands: Vec<(LogIndex, SubscriptionAction)>,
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
            subscriptions: BTreeMap::new(),
            clock_resets: ClockResets::default(),
        }
    }

    pub(crate) fn subscription_by_id(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.subscriptions.values().find(|subscription| subscription.id == id)
    }
}

impl Subscription {
    /// As it will be once its errands have been taken up.
    pub(crate) fn halt(&self) -> Option<HaltReason> {
        self.errands.iter().fold(self.progress.standing.halt, |halt, (_, errand)| match errand {
            SubscriptionAction::Pause => Some(HaltReason::Paused),
            SubscriptionAction::Resume => None,
            _ => halt,
        })
    }

    pub(crate) fn backlog(&self, topic: &Topic) -> u64 {
        let asked = self.errands.iter().flat_map(|(_, errand)| {
            if let SubscriptionAction::Replay(runs) = errand { &runs[..] } else { &[] }
        });
        self.progress.backlog(topic.first, topic.next)
            + asked.map(|run| run.end.since(run.start)).sum::<u64>()
    }

    pub(crate) fn state(&self) -> &'static str {
        match (self.halt(), self.progress.standing.down) {
            (Some(HaltReason::Paused), _) => "paused",
            (Some(HaltReason::Disabled), _) => "disabled",
            (None, true) => "down",
            (None, false) => "delivering",
        }
    }
}

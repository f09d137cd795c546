//! The catalog's state for one topic and for each of its subscriptions: their settings, offsets and
//! delivery progress. These types are stored in checkpoints, so their field names must not change.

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
    pub(crate) subscriptions: BTreeMap<Name, Subscription>,
    #[serde(default, skip_serializing_if = "ClockResets::is_empty")]
    pub(crate) clock_resets: ClockResets,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) spec: Arc<SubscriptionSpec>,
    /// The index of the entry that last changed `spec` or `secret`.
    pub(crate) revision: LogIndex,
    pub(crate) created: Timestamp,
    /// The offset at which the subscription started.
    pub(crate) start: Offset,
    pub(crate) progress: Progress,
    /// The secret or private key that signs deliveries.
    pub(crate) secret: Secret,
    /// The user who created the subscription. `None` if no user did, or if that user has been
    /// removed or may no longer read the topic. Admins then control it.
    pub(crate) owner: Option<Name>,
    /// The subscription may reach only public addresses and networks that the operator allows. This
    /// is set if its owner is not an admin, or if it is `restricted`.
    pub(crate) guarded: bool,
    /// A token without `manage` chose the destination. The subscription then has only a member's
    /// privileges, whoever owns it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) restricted: bool,
    /// Earlier secrets, newest first, each with the time until which it also signs deliveries.
    pub(crate) retired: Vec<(Secret, Timestamp)>,
    /// Operators' actions that the subscription's actor has not processed yet, each with the index
    /// of the entry that requested it.
    #[serde(rename = "errands")]
    pub(crate) actions: Vec<(LogIndex, SubscriptionAction)>,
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
    /// Why delivery will be stopped once the pending actions are processed. `None` if it will run.
    pub(crate) fn halt_reason(&self) -> Option<HaltReason> {
        self.actions.iter().fold(self.progress.standing.halt, |halt, (_, action)| match action {
            SubscriptionAction::Pause => Some(HaltReason::Paused),
            SubscriptionAction::Resume => None,
            _ => halt,
        })
    }

    /// How many deliveries remain, including those of pending replay actions.
    pub(crate) fn backlog(&self, topic: &Topic) -> u64 {
        let requested = self.actions.iter().flat_map(|(_, action)| {
            if let SubscriptionAction::Replay(runs) = action { &runs[..] } else { &[] }
        });
        self.progress.backlog(topic.first, topic.next)
            + requested.map(|run| run.end.since(run.start)).sum::<u64>()
    }

    /// The subscription's state, as the API names it.
    pub(crate) fn state(&self) -> &'static str {
        match (self.halt_reason(), self.progress.standing.down) {
            (Some(HaltReason::Paused), _) => "paused",
            (Some(HaltReason::Disabled), _) => "disabled",
            (None, true) => "down",
            (None, false) => "delivering",
        }
    }
}

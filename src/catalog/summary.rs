//! Summaries of topics as they were at recent log positions, for reads at the fleet tip.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Topic;
use crate::model::{LogIndex, Offset, Timestamp, TopicId, TopicSpec, limits};

/// A topic at one position of the log.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicSummary {
    pub(crate) id: TopicId,
    pub(crate) spec: Arc<TopicSpec>,
    pub(crate) revision: LogIndex,
    pub(crate) created: Timestamp,
    pub(crate) first: Offset,
    pub(crate) next: Offset,
    /// The total size of the retained events.
    pub(crate) bytes: u64,
    pub(crate) delayed: u64,
    pub(crate) erased: super::topic::Tombstones,
}

#[derive(Debug, Default)]
pub(super) struct RecentSummaries {
    /// The oldest log position that can be read. While it is `None`, no summaries are saved.
    pub(super) floor: Option<LogIndex>,
    /// For each topic, the entries that changed it, oldest first, with its state before each.
    pub(super) before: BTreeMap<TopicId, VecDeque<(LogIndex, TopicSummary)>>,
    /// All items of `before` in log order, for dropping the oldest.
    pub(super) order: VecDeque<(LogIndex, TopicId)>,
}

impl From<&Topic> for TopicSummary {
    fn from(topic: &Topic) -> Self {
        TopicSummary {
            id: topic.id,
            spec: topic.spec.clone(),
            revision: topic.revision,
            created: topic.created,
            first: topic.first,
            next: topic.next,
            bytes: topic.bytes_ever - topic.bytes_trimmed,
            erased: topic.erased.clone(),
            delayed: topic.delayed.count,
        }
    }
}

impl RecentSummaries {
    /// Saves the state of `topic`. Call it before the entry `at` changes the topic.
    pub(super) fn save(&mut self, at: LogIndex, topic: &Topic) {
        if self.floor.is_none() {
            return;
        }
        let changes = self.before.entry(topic.id).or_default();
        if changes.back().is_none_or(|(last, _)| *last < at) {
            changes.push_back((at, topic.into()));
            self.order.push_back((at, topic.id));
        }
        if self.order.len() > limits::PAST_TOPIC_SUMMARIES {
            self.floor = self.floor.max(self.pop_oldest().map(|(at, _)| at));
        }
    }

    pub(super) fn pop_oldest(&mut self) -> Option<(LogIndex, TopicSummary)> {
        let (_, topic) = self.order.pop_front()?;
        let changes = self.before.get_mut(&topic)?;
        let oldest = changes.pop_front();
        if changes.is_empty() {
            self.before.remove(&topic);
        }
        oldest
    }
}

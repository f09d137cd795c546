//! Topics as they were a few entries ago, for reads at the fleet tip.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Catalog, Topic};
use crate::model::{LogIndex, Offset, Timestamp, TopicId, TopicSpec, limits};

/// A topic at one position of the log.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicSummary {
    pub(crate) id: TopicId,
    pub(crate) spec: Arc<TopicSpec>,
    pub(crate) created: Timestamp,
    pub(crate) first: Offset,
    pub(crate) next: Offset,
    pub(crate) bytes: u64,
}

#[derive(Debug, Default)]
pub(super) struct RecentSummaries {
    /// The oldest position that it can show. Nothing is remembered until someone asks for that.
    floor: Option<LogIndex>,
    /// What a topic was before each entry that changed it.
    before: BTreeMap<TopicId, VecDeque<(LogIndex, TopicSummary)>>,
    order: VecDeque<(LogIndex, TopicId)>,
}

impl From<&Topic> for TopicSummary {
    fn from(it: &Topic) -> Self {
        TopicSummary {
            id: it.id,
            spec: it.spec.clone(),
            created: it.created,
            first: it.first,
            next: it.next,
            bytes: it.bytes_ever - it.bytes_trimmed,
        }
    }
}

impl RecentSummaries {
    /// The entry `at` is about to change `topic`.
    pub(super) fn remember(&mut self, at: LogIndex, topic: &Topic) {
        if self.floor.is_none() {
            return;
        }
        let changes = self.before.entry(topic.id).or_default();
        if changes.back().is_none_or(|(last, _)| *last < at) {
            changes.push_back((at, topic.into()));
            self.order.push_back((at, topic.id));
        }
        if self.order.len() > limits::PAST_CHANGES {
            self.floor = self.floor.max(self.forget_oldest().map(|(at, _)| at));
        }
    }

    fn forget_oldest(&mut self) -> Option<(LogIndex, TopicSummary)> {
        let (_, topic) = self.order.pop_front()?;
        let changes = self.before.get_mut(&topic)?;
        let oldest = changes.pop_front();
        if changes.is_empty() {
            self.before.remove(&topic);
        }
        oldest
    }
}

impl Catalog {
    /// The positions that topics can be read at.
    pub(crate) fn views(&self) -> RangeInclusive<LogIndex> {
        self.past.floor.unwrap_or(self.tip())..=self.tip()
    }

    /// Keeps them from now on, until they are forgotten.
    pub(crate) fn hold_views(&mut self) -> RangeInclusive<LogIndex> {
        self.past.floor = Some(*self.views().start());
        self.views()
    }

    /// Says whether that lets go of events.
    pub(crate) fn forget_before(&mut self, position: LogIndex) -> bool {
        let (position, mut freed) = (position.min(self.tip()), false);
        self.past.floor = self.past.floor.map(|floor| floor.max(position));
        while self.past.order.front().is_some_and(|(at, _)| *at <= position)
            && let Some((_, was)) = self.past.forget_oldest()
        {
            freed |= self.topics.get(&was.id).is_none_or(|it| it.first > was.first);
        }
        freed
    }

    /// Whether a topic has an event before `end` at any position that can be read.
    pub(crate) fn shows(&self, topic: TopicId, end: Offset) -> bool {
        let oldest = self.past.before.get(&topic).and_then(VecDeque::front);
        oldest.map_or_else(|| self.keeps(topic, end), |(_, was)| was.first < end)
    }

    fn summary_at(&self, id: TopicId, at: LogIndex) -> Option<TopicSummary> {
        let changed = self
            .past
            .before
            .get(&id)
            .and_then(|all| all.get(all.partition_point(|(by, _)| *by <= at)));
        let summary =
            changed.map(|(_, was)| was.clone()).or_else(|| self.topic(id).map(TopicSummary::from));
        summary.filter(|_| id.is_shown_at(at))
    }

    fn removed_since(&self, at: LogIndex) -> impl Iterator<Item = TopicSummary> {
        let removed = self.past.before.keys().filter(|id| !self.topics.contains_key(id));
        removed.filter_map(move |id| self.summary_at(*id, at))
    }

    pub(crate) fn topic_at(&self, name: &str, at: LogIndex) -> Option<TopicSummary> {
        let present = self.names.get(name).and_then(|id| self.summary_at(*id, at));
        present.or_else(|| self.removed_since(at).find(|it| it.spec.name.as_str() == name))
    }

    /// The first `count` that are `wanted`, by name, from `from` on.
    pub(crate) fn topics_at(
        &self,
        from: &str,
        count: usize,
        at: LogIndex,
        wanted: impl Fn(&TopicSummary) -> bool,
    ) -> Vec<TopicSummary> {
        let present = self
            .topics(from)
            .filter_map(|it| self.summary_at(it.id, at))
            .filter(&wanted)
            .take(count);
        let removed =
            self.removed_since(at).filter(|it| it.spec.name.as_str() >= from).filter(&wanted);
        let mut all = Vec::from_iter(present.chain(removed));
        all.sort_by(|one, other| one.spec.name.cmp(&other.spec.name));
        all.truncate(count);
        all
    }
}

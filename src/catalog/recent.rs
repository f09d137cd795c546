//! Lets the catalog answer for topics as they were a few log entries ago.
//!
//! Reads are answered at the fleet tip, the log position that every live node has reached, which
//! can be behind this node's applied index. So before an entry changes a topic, the catalog saves a
//! summary of the topic. It drops the summary once the tip has reached that entry.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::Catalog;
use super::summary::TopicSummary;
use crate::model::{LogIndex, Offset, TopicId};

impl Catalog {
    /// The log positions at which topics can be read.
    pub(crate) fn readable_positions(&self) -> RangeInclusive<LogIndex> {
        self.past.floor.unwrap_or(self.applied_index())..=self.applied_index()
    }

    /// Starts saving summaries, so that positions stay readable until
    /// [`release_positions_before`](Self::release_positions_before) releases them. Returns the readable positions.
    pub(crate) fn retain_readable_positions(&mut self) -> RangeInclusive<LogIndex> {
        self.past.floor = Some(*self.readable_positions().start());
        self.readable_positions()
    }

    /// Drops the summaries that only reads before `position` need. Returns whether that releases
    /// events: ones that were trimmed or deleted, and that only those reads could still see.
    pub(crate) fn release_positions_before(&mut self, position: LogIndex) -> bool {
        let position = position.min(self.applied_index());
        let mut freed = false;
        self.past.floor = self.past.floor.map(|floor| floor.max(position));
        while self.past.order.front().is_some_and(|(at, _)| *at <= position)
            && let Some((_, summary)) = self.past.pop_oldest()
        {
            freed |= self.topics.get(&summary.id).is_none_or(|it| it.first > summary.first);
        }
        freed
    }

    /// Whether `topic` has an event before the offset `end` at any readable position.
    pub(crate) fn has_readable_event_before(&self, topic: TopicId, end: Offset) -> bool {
        let oldest = self.past.before.get(&topic).and_then(VecDeque::front);
        oldest.map_or_else(
            || self.retains_event_before(topic, end),
            |(_, summary)| summary.first < end,
        )
    }

    /// The topic as it was after the entry `at`. `None` if it did not exist then, or is a journal
    /// (a hidden topic of delivery history).
    fn summary_at(&self, id: TopicId, at: LogIndex) -> Option<TopicSummary> {
        let changed =
            self.past.before.get(&id).and_then(|changes| {
                changes.get(changes.partition_point(|(index, _)| *index <= at))
            });
        let summary = changed
            .map(|(_, summary)| summary.clone())
            .or_else(|| self.topic(id).map(TopicSummary::from));
        summary.filter(|_| id.is_visible_at(at))
    }

    /// The topics that existed at `at`, and have been removed since.
    fn removed_since(&self, at: LogIndex) -> impl Iterator<Item = TopicSummary> {
        let removed = self.past.before.keys().filter(|id| !self.topics.contains_key(id));
        removed.filter_map(move |id| self.summary_at(*id, at))
    }

    pub(crate) fn topic_at(&self, name: &str, at: LogIndex) -> Option<TopicSummary> {
        let present = self.names.get(name).and_then(|id| self.summary_at(*id, at));
        present.or_else(|| self.removed_since(at).find(|it| it.spec.name.as_str() == name))
    }

    /// The first `count` topics at position `at` for which `is_wanted` is true, in order of name,
    /// starting at the name `from`.
    pub(crate) fn topics_at(
        &self,
        from: &str,
        count: usize,
        at: LogIndex,
        is_wanted: impl Fn(&TopicSummary) -> bool,
    ) -> Vec<TopicSummary> {
        let present = self
            .topics(from)
            .filter_map(|it| self.summary_at(it.id, at))
            .filter(&is_wanted)
            .take(count);
        let removed =
            self.removed_since(at).filter(|it| it.spec.name.as_str() >= from).filter(&is_wanted);
        let mut summaries = Vec::from_iter(present.chain(removed));
        summaries.sort_by(|one, other| one.spec.name.cmp(&other.spec.name));
        summaries.truncate(count);
        summaries
    }
}

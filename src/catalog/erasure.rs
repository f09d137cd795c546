//! Erased events, and the description of what a node's files may still hold. An erasure is a tombstone in the
//! catalog, which reads honour at once. A compaction later removes the bytes: see `storage/store/purge.rs`.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::topic::{Tombstone, Tombstones};
use super::{Catalog, CatalogUpdate, SubscriptionAction, Topic};
use crate::model::{Answer, AttemptRecord, LogIndex, Offset, Record, Timestamp, TopicId, limits};

/// The data of a seal that asks every node to compact its files.
pub(crate) const COMPACT: &[u8] = b"compact";

impl Topic {
    /// Adds a tombstone, and cancels the event at each subscription that may still have to deliver it.
    pub(super) fn erase(
        &mut self,
        at: LogIndex,
        offset: Offset,
        tombstone: Tombstone,
        updates: &mut Vec<CatalogUpdate>,
    ) {
        Arc::make_mut(&mut self.erased).insert(offset, tombstone);
        let only = offset..offset.plus(1);
        let concerned = self.subscriptions.values().filter(|it| {
            let progress = &it.progress;
            offset >= progress.cursor && it.count_candidates(only.clone()) > 0
                || progress.unfinished.contains_key(&offset)
                || progress.dead.contains(offset)
                || progress.parked.may_have_rows_before(only.end)
        });
        for id in Vec::from_iter(concerned.map(|it| it.id)) {
            let Some(subscription) = self.subscriptions.with_id_mut(id) else { continue };
            // If the queue is full, the subscription cancels the event when it next tries to send it.
            _ = subscription.queue_action(at, SubscriptionAction::Cancel(vec![only.clone()]));
            updates.push(CatalogUpdate::ActionQueued(self.id, id));
        }
    }

    /// A tombstone outlives its event for as long as the event's attempts may, with a margin for late trims.
    pub(super) fn drop_outdated_tombstones(&mut self, now: Timestamp) {
        let lifetime = self.spec.delivery_retention.length() + limits::COMPACTION_INTERVAL;
        while self
            .erased
            .first_key_value()
            .is_some_and(|(offset, it)| *offset < self.first && now.since(it.erased_at) > lifetime)
        {
            Arc::make_mut(&mut self.erased).pop_first();
        }
    }
}

/// What the catalog retained at one log position. Anything else that was stored before then may be destroyed.
#[derive(Debug)]
pub(crate) struct RetainedData {
    as_of: LogIndex,
    /// Each topic's first offset and tombstones.
    topics: BTreeMap<TopicId, (Offset, Tombstones)>,
    /// The topics and times of the erased events.
    erased_times: std::collections::BTreeSet<(TopicId, Timestamp)>,
    /// The chunks that start at or before this position may have a copy of removed data outside their index.
    pub(crate) unlisted_until: LogIndex,
}

impl Catalog {
    /// With `is_thorough`, all data that no index lists counts as removed. Otherwise it does only if an erasure
    /// or a deletion may concern it, which spares most chunks a rewrite.
    pub(crate) fn retained_data(&self, is_thorough: bool) -> RetainedData {
        let as_of = self.applied_index();
        let has_tombstones = self.topics.values().any(|it| !it.erased.is_empty());
        RetainedData {
            as_of,
            erased_times: self
                .topics
                .values()
                .flat_map(|topic| {
                    topic
                        .erased
                        .values()
                        .flat_map(|it| [it.stored_at, it.id_time])
                        .map(|it| (topic.id, it))
                })
                .collect(),
            topics: self.topics.values().map(|it| (it.id, (it.first, it.erased.clone()))).collect(),
            unlisted_until: if is_thorough || has_tombstones {
                as_of
            } else {
                self.compaction.removal.max(self.compaction.row_removal)
            },
        }
    }
}

impl RetainedData {
    /// The topic's events below this offset have expired, or have been deleted with it.
    pub(crate) fn first(&self, topic: TopicId) -> Offset {
        // A journal is made after its topic, so one that is missing is new if the topic still exists.
        let owner = topic.without_journal();
        let is_new = !owner.is_visible_at(self.as_of) || self.topics.contains_key(&owner);
        self.topics.get(&topic).map_or(Offset(if is_new { 0 } else { u64::MAX }), |it| it.0)
    }

    pub(crate) fn erased_within(
        &self,
        topic: TopicId,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = Offset> {
        self.topics
            .get(&topic)
            .into_iter()
            .flat_map(move |(_, all)| all.range(offsets.clone()).map(|(it, _)| *it))
    }

    /// Whether `journal` may have attempts or an answer of an erased event, if its ids have these `times`.
    pub(crate) fn has_erased_attempts(
        &self,
        journal: TopicId,
        times: RangeInclusive<Timestamp>,
    ) -> bool {
        let (topic, (start, end)) = (journal.without_journal(), times.into_inner());
        start <= end && self.erased_times.range((topic, start)..=(topic, end)).next().is_some()
    }

    /// Overwrites whatever `record`, which is the event at `offset`, must no longer hold. Returns whether it did.
    pub(crate) fn redact(&self, topic: TopicId, offset: Offset, record: &mut [u8]) -> bool {
        let erased =
            self.topics.get(&topic.without_journal()).map(|it| &it.1).filter(|it| !it.is_empty());
        if offset < self.first(topic)
            || !topic.is_journal() && erased.is_some_and(|it| it.contains_key(&offset))
        {
            Record::erase(record);
            return true;
        }
        erased.filter(|_| topic.is_journal()).is_some_and(|erased| {
            if let Some(answer) = Record::parse(record).and_then(|it| Answer::summary_in(&it)) {
                return erased
                    .contains_key(&answer.offset)
                    .then(|| Record::erase(record))
                    .is_some();
            }
            Record::redact_body(record, |body| {
                AttemptRecord::erase_responses(body, |it| erased.contains_key(&it))
            })
        })
    }
}

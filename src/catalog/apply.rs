//! Applies a log entry to the catalog, and answers the catalog's simple queries.

use super::chunk::Chunk;
use super::clock_reset::RESET_CLOCK;
use super::command::{ApplyResult, Change, Origin, Stamp, Trim, from_json};
use super::erasure::COMPACT;
use super::format::FormatRules;
use super::state::{
    AppliedEntry, Catalog, CatalogUpdate, PendingResults, SealedKeys, UnreadableEntry, range_update,
};
use super::subscription::Subscription;
use super::topic::Topic;
use crate::model::{
    Entry, EntryKind, LogId, LogIndex, Members, Offset, SubscriptionId, Timestamp, TopicId, limits,
};

impl Catalog {
    /// Applies the next committed entry. After an error, the caller must not go on to later
    /// entries, because this node's state would then differ from its peers'.
    pub(crate) fn apply(
        &mut self,
        entry: &Entry,
        keys: &SealedKeys,
    ) -> Result<AppliedEntry, UnreadableEntry> {
        self.time = self.time.max(entry.time);
        self.now = if self.rules() == FormatRules::Format1 { self.time } else { entry.time };
        if self.open.entries == 0 {
            self.open.first = entry.id.index;
        }
        let mut updates = Vec::new();
        let answer = self.apply_by_kind(entry, keys, &mut updates);
        let answer = answer.map_err(|cause| UnreadableEntry(entry.id.index, cause))?;
        if self.has_tables() {
            self.note_effects(entry, &updates);
        }
        self.open.has_unlisted_data |= entry.kind == EntryKind::Change;
        self.applied = Some(entry.id);
        self.open.entries += 1;
        self.open.bytes += entry.framed_len() as u64;
        let sealed = (entry.kind == EntryKind::Seal).then(|| self.seal());
        if sealed.is_some() && entry.data == RESET_CLOCK && self.rules() != FormatRules::Format1 {
            self.reset_clock(entry.time, &mut updates);
        }
        Ok(AppliedEntry { result: answer, updates, sealed })
    }

    /// Updates what is derived from the entry's effects: since when subscriptions have had their states, the use of
    /// quotas, and the need for a compaction.
    fn note_effects(&mut self, entry: &Entry, updates: &[CatalogUpdate]) {
        for update in updates {
            if let CatalogUpdate::Subscription(topic, id) | CatalogUpdate::ActionQueued(topic, id) =
                *update
                && self.subscription(topic, id).is_some()
                && let Some(subscription) =
                    self.topics.get_mut(&topic).and_then(|it| it.subscriptions.with_id_mut(id))
            {
                subscription.note_state(self.now);
            }
        }
        self.bytes_left.take_if(|_| matches!(entry.kind, EntryKind::Change | EntryKind::Trim));
        let marks = &mut self.compaction;
        if entry.kind == EntryKind::Trim || marks.removal == entry.id.index {
            marks.needed_since.get_or_insert(self.now);
        } else if entry.kind == EntryKind::Seal && entry.data == COMPACT {
            (marks.rewrites_table, marks.requested, marks.needed_since) =
                (marks.has_removal(), entry.id.index, None);
        }
    }

    pub(super) fn apply_by_kind(
        &mut self,
        entry: &Entry,
        keys: &SealedKeys,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        match entry.kind {
            EntryKind::Blank | EntryKind::Seal => {}
            EntryKind::Members => self.members = Some((entry.id, from_json(&entry.data)?)),
            EntryKind::Events => {
                return self.apply_once(entry, |catalog, _| {
                    catalog.store_events(entry, Stamp::BYTES..entry.data.len(), keys, updates)
                });
            }
            EntryKind::Change => {
                return self
                    .apply_once(entry, |catalog, data| catalog.apply_change(entry, data, updates));
            }
            EntryKind::Progress => {
                if !self.apply_report(entry, 0..entry.data.len(), keys, updates)? {
                    return Ok(ApplyResult::Stale);
                }
            }
            EntryKind::Reports => return self.apply_reports(entry, keys, updates),
            EntryKind::Release => return self.apply_release(entry, updates),
            EntryKind::Cluster => {
                return self.apply_cluster_command(
                    entry.id.index,
                    from_json(&entry.data)?,
                    updates,
                );
            }
            EntryKind::Trim => {
                let trims: Vec<Trim> = from_json(&entry.data)?;
                for trim in trims {
                    let range = self.trim(entry.id.index, trim);
                    updates.extend(
                        range.into_iter().flat_map(|it| [it, CatalogUpdate::Trimmed(trim.topic)]),
                    );
                }
            }
        }
        Ok(ApplyResult::Done)
    }

    /// Runs `apply` on the data after the entry's [`Stamp`], unless the same proposal has been
    /// applied before. A repeat gets the original result, or `Stale` if its proposer has stopped
    /// waiting.
    pub(super) fn apply_once(
        &mut self,
        entry: &Entry,
        apply: impl FnOnce(&mut Self, &[u8]) -> Result<ApplyResult, String>,
    ) -> Result<ApplyResult, String> {
        let (stamp, rest) = Stamp::read(&entry.data).ok_or("the entry has no stamp")?;
        let pending = self.pending_results(stamp.origin);
        pending.settled = pending.settled.max(stamp.settled);
        pending.answers.retain(|sequence, _| *sequence >= pending.settled);
        let stale = (stamp.sequence < pending.settled).then_some(ApplyResult::Stale);
        if let Some(answer) = stale.or_else(|| pending.answers.get(&stamp.sequence).cloned()) {
            self.open.has_unlisted_data = true;
            return Ok(answer);
        }
        let answer = apply(self, rest)?;
        self.pending_results(stamp.origin).answers.insert(stamp.sequence, answer.clone());
        Ok(answer)
    }

    /// The stored results for `origin`, which this marks as recently used.
    pub(super) fn pending_results(&mut self, origin: Origin) -> &mut PendingResults {
        let pending = self.sessions.entry(origin.node).or_default().entry(origin.boot).or_default();
        pending.last_used = self.time;
        pending
    }

    /// Whether `entry`, which has not been applied yet, is meant to remove the topic's events before `end`.
    pub(crate) fn would_remove(&self, entry: &Entry, topic: TopicId, end: Offset) -> bool {
        let named = self.topic(topic.without_journal()).map(|it| &it.spec.name);
        match entry.kind {
            EntryKind::Trim => from_json::<Vec<Trim>>(&entry.data).is_ok_and(|trims| trims.iter().any(|it| it.topic == topic && it.first >= end)),
            EntryKind::Change => Stamp::read(&entry.data).is_some_and(|(_, data)| {
                matches!(Change::decode(data), Ok((Change::DeleteTopic { name, .. }, _)) if Some(&name) == named)
            }),
            _ => false,
        }
    }

    /// Drops a topic's oldest events. Returns `None`, and changes nothing, if `trim` is out of date
    /// or out of range.
    pub(super) fn trim(&mut self, at: LogIndex, trim: Trim) -> Option<CatalogUpdate> {
        let topic = self.topics.get_mut(&trim.topic)?;
        if trim.revision != topic.revision
            || trim.first < topic.first
            || trim.first > topic.oldest_machine_input().unwrap_or(topic.next)
        {
            return None;
        }
        self.past.save(at, topic);
        (topic.first, topic.bytes_trimmed, topic.oldest) = (
            trim.first,
            trim.bytes_before,
            topic.clock_resets.capped_time(trim.first, trim.oldest).min(self.time),
        );
        topic.clock_resets.remove_before(trim.first);
        topic.drop_outdated_tombstones(self.time);
        Some(range_update(topic))
    }

    /// Closes the open chunk and returns it. Also drops old proposal results and expired `keyed`
    /// items.
    pub(super) fn seal(&mut self) -> Chunk {
        let cutoff = self.time.minus(limits::RESULT_RETENTION);
        self.sessions.retain(|_, boots| {
            boots.retain(|_, pending| pending.last_used >= cutoff);
            !boots.is_empty()
        });
        let expiry = self.open.keys.values().map(|first_use| first_use.expires).max();
        self.keyed.extend(expiry.map(|expiry| (self.open.first, expiry)));
        self.keyed.retain(|_, expiry| *expiry > self.time);
        std::mem::take(&mut self.open)
    }

    /// The first log index of each sealed chunk that has unexpired dedupe keys.
    pub(crate) fn chunks_with_dedupe_keys(&self) -> impl Iterator<Item = LogIndex> {
        self.keyed.iter().filter(|(_, expiry)| **expiry > self.time).map(|(first, _)| *first)
    }

    pub(crate) fn applied(&self) -> Option<LogId> {
        self.applied
    }

    /// The index of the last applied entry, or 0 if there is none.
    pub(crate) fn applied_index(&self) -> LogIndex {
        self.applied.map_or(LogIndex(0), |id| id.index)
    }

    /// The log's time.
    pub(crate) fn time(&self) -> Timestamp {
        self.time
    }

    pub(crate) fn members(&self) -> Option<&(LogId, Members)> {
        self.members.as_ref()
    }

    pub(crate) fn is_founded(&self) -> bool {
        self.cluster.is_some()
    }

    pub(crate) fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id)
    }

    /// Finds a topic by name. It never returns a journal, which is a hidden topic of delivery
    /// history.
    pub(crate) fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topics.get(self.names.get(name).filter(|id| !id.is_journal())?)
    }

    /// The topics in order of name, starting at `from`. Journals are included.
    pub(crate) fn topics(&self, from: &str) -> impl Iterator<Item = &Topic> {
        use std::ops::Bound::{Included, Unbounded};
        let names = self.names.range::<str, _>((Included(from), Unbounded));
        names.filter_map(|(_, id)| self.topics.get(id))
    }

    /// All topics in order of id, which is faster than in order of name. Journals are included.
    pub(crate) fn all_topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values()
    }

    pub(crate) fn subscription(
        &self,
        topic: TopicId,
        id: SubscriptionId,
    ) -> Option<(&Topic, &Subscription)> {
        let topic = self.topics.get(&topic)?;
        Some((topic, topic.subscriptions.with_id(id)?))
    }

    /// Whether `topic` still retains an event before the offset `end`.
    pub(crate) fn retains_event_before(&self, topic: TopicId, end: Offset) -> bool {
        self.topics.get(&topic).is_some_and(|topic| topic.first < end)
    }

    pub(crate) fn open_chunk(&self) -> &Chunk {
        &self.open
    }
}

//! Applies a batch of events to the catalog: authorizes each event, detects duplicates, assigns
//! offsets, and records each event's location in the open chunk.
//!
//! Ingest has already checked the events. They are checked again because a topic or a token may
//! have changed before the batch was committed.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{
    ApplyResult, Catalog, CatalogUpdate, EventResult, FirstUse, Row, SealedKeys, Topic,
    range_update,
};
use crate::model::{
    Accept, Answer, Caller, Entry, EntryKind, FRAME_HEADER_BYTES, LogIndex, Offset, Record, Right,
    TopicId, limits,
};

impl Catalog {
    /// Stores the records at `bytes` of the entry's data. `keys` has the uses of
    /// their dedupe keys in sealed chunks.
    pub(super) fn store_events(
        &mut self,
        entry: &Entry,
        bytes: Range<usize>,
        keys: &SealedKeys,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        self.store_each(entry, bytes, updates, |catalog, record, position, updates| {
            if entry.kind == EntryKind::Reports && catalog.exceeds_max_body(record) {
                return EventResult::TooLarge;
            }
            catalog
                .store_one(record, (entry.id.index, position), keys, updates)
                .unwrap_or_else(|refusal| refusal)
        })
    }

    /// Passes each record at `bytes` to `store`, with its position in the entry, and tells of what that has stored.
    pub(super) fn store_each(
        &mut self,
        entry: &Entry,
        bytes: Range<usize>,
        updates: &mut Vec<CatalogUpdate>,
        mut store: impl FnMut(&mut Self, &Record, usize, &mut Vec<CatalogUpdate>) -> EventResult,
    ) -> Result<ApplyResult, String> {
        let mut position = bytes.start;
        let records =
            Record::parse_all(&entry.data[bytes]).ok_or("the entry's events are malformed")?;
        let mut grown_topics = BTreeSet::new();
        let results = records.iter().map(|record| {
            let result = store(self, record, position, updates);
            position += record.bytes.len();
            if let EventResult::Stored(offset) = result
                && record.topic.is_journal()
                && Answer::has_id(record.id)
            {
                updates.push(CatalogUpdate::Answered {
                    journal: record.topic,
                    offset,
                    id: record.id,
                });
            }
            match result {
                EventResult::Stored(_) => _ = grown_topics.insert(record.topic),
                _ => self.open.has_unlisted_data = true,
            }
            result
        });
        let results: Vec<EventResult> = results.collect();
        for topic in &grown_topics {
            let stored = records.iter().zip(&results).filter_map(|(record, result)| match result {
                EventResult::Stored(offset) if record.topic == *topic => Some((*offset, record)),
                _ => None,
            });
            let budget = limits::FILTER_MATCH_BYTES / grown_topics.len();
            self.topics
                .get_mut(topic)
                .into_iter()
                .for_each(|it| it.find_candidates(stored.clone(), budget, updates));
        }
        updates.extend(grown_topics.iter().filter_map(|id| self.topics.get(id)).map(range_update));
        Ok(ApplyResult::Events(results))
    }

    /// Ingest checks this for a sender's event, but a reply does not pass through it.
    fn exceeds_max_body(&self, record: &Record) -> bool {
        let topic = self.topic(record.topic).filter(|it| !it.spec.name.is_built_in());
        topic.is_some_and(|it| record.body.len() as u64 > it.spec.max_body)
    }

    /// Checks a record, and stores or delays its event.
    fn store_one(
        &mut self,
        record: &Record,
        (entry, position_in_entry): (LogIndex, usize),
        keys: &SealedKeys,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<EventResult, EventResult> {
        let is_envelope = record.is_envelope();
        let Some(event) = (if is_envelope { Record::parse(record.body) } else { Some(*record) })
        else {
            return self.cancel_delayed(record, entry);
        };
        let topic = self.topics.get(&record.topic).ok_or(EventResult::NoTopic)?;
        let allowed = match topic.spec.accept.kind {
            _ if let Some(id) = record.caller.machine() => {
                self.machine_may_publish(id, topic, true)
            }
            Accept::Open {} => true,
            // An audit record is always stored, even if its change revoked the token that made it.
            _ if topic.id == TopicId::AUDIT => true,
            Accept::Token {} => {
                record.caller == Caller::HOST
                    || self
                        .accounts
                        .principal(record.caller, self.now)
                        .is_some_and(|principal| principal.may(Right::Publish, &topic.spec))
            }
            _ => matches!(record.caller, Caller::SIGNED | Caller::HOST),
        };
        let is_encrypted = || event.header(crate::model::ENCRYPTED_HEADER).is_some();
        if allowed && !topic.spec.encrypt_to.is_empty() && !is_encrypted() {
            return Err(EventResult::Unsealed);
        }
        if !allowed {
            return Err(EventResult::Unauthorized);
        }

        let now = self.time;
        let offset = topic.next;
        let window = topic.spec.effective_dedupe_window();
        let dedupe = record.dedupe.filter(|_| !window.is_zero());
        if let Some(dedupe) = dedupe {
            let use_of = |key| self.open.keys.get(&key).or_else(|| keys.get(&key));
            // A node may or may not still have a key that is expired or whose event is trimmed.
            // Ignore such keys, so that all nodes reach the same result.
            let is_in_force = |it: &&FirstUse| {
                it.offset >= topic.first
                    && topic.clock_resets.time_without_resets(it.offset, now)
                        < it.expires.min(it.time.plus(window))
            };
            let former_use = record.former_dedupe_key().and_then(use_of).filter(is_in_force);
            if let Some(first_use) = former_use {
                return Err(EventResult::Duplicate(first_use.id, first_use.offset));
            }
            match use_of(dedupe.key).filter(is_in_force) {
                Some(first_use) if first_use.fingerprint != dedupe.fingerprint => {
                    return Err(EventResult::KeyReused);
                }
                Some(first_use) => {
                    return Err(EventResult::Duplicate(first_use.id, first_use.offset));
                }
                None => {}
            }
        }
        if is_envelope {
            self.set_delayed(record, entry, updates)?;
        } else if !self.charge_quota(record.topic, record.bytes.len() as u64) {
            return Err(EventResult::OverQuota);
        }
        if let Some(dedupe) = dedupe {
            let id = record.id;
            let fingerprint = dedupe.fingerprint;
            let expires = now.plus(window);
            self.open
                .keys
                .insert(dedupe.key, FirstUse { id, fingerprint, offset, time: now, expires });
        }

        Ok(if is_envelope {
            EventResult::Done
        } else {
            self.append(record, entry, position_in_entry)
        })
    }

    /// Gives the event its offset, with no check.
    pub(super) fn append(
        &mut self,
        record: &Record,
        entry: LogIndex,
        position_in_entry: usize,
    ) -> EventResult {
        let Some(topic) = self.topics.get_mut(&record.topic) else { return EventResult::NoTopic };
        let (now, offset) = (self.time, topic.next);
        let row = Row {
            id: record.id,
            time: now,
            entry,
            position: self.open.bytes + (FRAME_HEADER_BYTES + position_in_entry) as u64,
            bytes_before: topic.bytes_ever,
            position_in_entry: position_in_entry as u32,
            len: record.bytes.len() as u32,
            checksum: record.checksum,
        };
        self.open.add(topic.id, offset, row);
        self.past.save(entry, topic);
        if topic.first == offset {
            topic.oldest = now;
        }
        topic.next = offset.plus(1);
        topic.bytes_ever += u64::from(row.len);
        EventResult::Stored(offset)
    }
}

impl Topic {
    /// Adds new events to the candidates of the filtered subscriptions that may want them. Once `budget` is
    /// spent, the remaining events become candidates of all, so that no filter can hold up `apply`.
    fn find_candidates<'a>(
        &mut self,
        events: impl Iterator<Item = (Offset, &'a Record<'a>)>,
        mut budget: usize,
        updates: &mut Vec<CatalogUpdate>,
    ) {
        if self.subscriptions.filters.is_empty() {
            return;
        }
        let mut to_wake = BTreeSet::new();
        for (offset, record) in events {
            let found = match record.timer_of() {
                Some(machine) => Some(
                    str::from_utf8(machine)
                        .ok()
                        .and_then(|it| self.subscriptions.get(it))
                        .map(|it| it.id)
                        .into_iter()
                        .collect(),
                ),
                None => self.subscriptions.filters.find(record, &mut budget),
            };
            let end = if found.is_some() { offset.plus(1) } else { self.next };
            let all = || {
                self.subscriptions
                    .values()
                    .filter(|it| it.candidates.is_some())
                    .map(|it| it.id)
                    .collect()
            };
            for id in found.unwrap_or_else(all) {
                let Some(subscription) = self.subscriptions.with_id_mut(id) else { continue };
                subscription.candidates.iter_mut().for_each(|it| it.add(offset..end));
                to_wake.extend(subscription.halt_reason().is_none().then_some(id));
            }
            if end == self.next {
                break;
            }
        }
        updates.extend(to_wake.into_iter().map(|id| CatalogUpdate::Candidate(self.id, id)));
    }
}

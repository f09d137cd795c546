//! Applying a batch of events: the last checks, duplicates, offsets.

use std::collections::BTreeSet;

use super::{
    ApplyResult, Catalog, CatalogUpdate, EventResult, FirstUse, Row, SealedKeys, range_of,
};
use crate::model::{Accept, Caller, Entry, FRAME_HEADER_BYTES, LogIndex, Record, Right, TopicId};

impl Catalog {
    /// The records start at `slot` of the entry's data.
    pub(super) fn store(
        &mut self,
        entry: &Entry,
        mut slot: usize,
        keys: &SealedKeys,
        notices: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        let records = Record::parse_all(&entry.data[slot..]).ok_or("its events are malformed")?;
        let mut grown = BTreeSet::new();
        let verdicts = records.iter().map(|record| {
            let verdict = self.store_one(record, entry.id.index, slot, keys);
            slot += record.bytes.len();
            if let EventResult::Stored(_) = verdict {
                grown.insert(record.topic);
            }
            verdict
        });
        let verdicts = verdicts.collect();
        notices.extend(grown.iter().filter_map(|id| self.topics.get(id)).map(range_of));
        Ok(ApplyResult::Events(verdicts))
    }

    fn store_one(
        &mut self,
        record: &Record,
        entry: LogIndex,
        slot: usize,
        keys: &SealedKeys,
    ) -> EventResult {
        let Some(topic) = self.topics.get_mut(&record.topic) else { return EventResult::NoTopic };
        let allowed = match topic.spec.accept {
            Accept::Open {} => true,
            // The record of a change, which may have ended the very token that asked for it.
            _ if topic.id == TopicId::AUDIT => true,
            Accept::Token {} => {
                record.caller == Caller::HOST
                    || self
                        .accounts
                        .principal(record.caller, self.now)
                        .is_some_and(|who| who.may(Right::Publish, &topic.spec))
            }
            _ => matches!(record.caller, Caller::SIGNED | Caller::HOST),
        };
        let is_sealed = || record.header(crate::model::ENCRYPTED).is_some();
        if allowed && !topic.spec.encrypt_to.is_empty() && !is_sealed() {
            return EventResult::Unsealed;
        }
        if !allowed {
            return EventResult::Unauthorized;
        }

        let (now, offset, window) = (self.time, topic.next, topic.spec.dedupe_length());
        if let Some(dedupe) = record.dedupe.filter(|_| !window.is_zero()) {
            let seen = self.open.keys.get(&dedupe.key).or_else(|| keys.get(&dedupe.key));
            // A table may or may not have forgotten what fails this, and all nodes must agree.
            let holds = |it: &&FirstUse| {
                it.offset >= topic.first
                    && topic.clock_resets.undone(it.offset, now)
                        < it.expires.min(it.time.plus(window))
            };
            match seen.filter(holds) {
                Some(seen) if seen.fingerprint != dedupe.fingerprint => {
                    return EventResult::KeyReused;
                }
                Some(seen) => return EventResult::Duplicate(seen.id, seen.offset),
                None => {}
            }
            let (id, fingerprint, expires) = (record.id, dedupe.fingerprint, now.plus(window));
            self.open
                .keys
                .insert(dedupe.key, FirstUse { id, fingerprint, offset, time: now, expires });
        }

        let row = Row {
            id: record.id,
            time: now,
            entry,
            position: self.open.bytes + (FRAME_HEADER_BYTES + slot) as u64,
            bytes_before: topic.bytes_ever,
            slot: slot as u32,
            len: record.bytes.len() as u32,
            checksum: record.checksum,
        };
        self.open.add(topic.id, offset, row);
        self.past.remember(entry, topic);
        if topic.first == offset {
            topic.oldest = now;
        }
        topic.next = offset.plus(1);
        topic.bytes_ever += u64::from(row.len);
        EventResult::Stored(offset)
    }
}

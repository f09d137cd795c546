//! A table of market records (requests and offers), indexed by key and by time of removal. The
//! market's states have one, and so does the in-memory store.
//!
//! All records with one request id belong to one buyer. An expired record stays in the table for a
//! short time, during which it still reserves that id.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use super::identity::SocketIdentity;
use super::record::{MarketRecord, RecordKey};
use crate::model::Timestamp;

#[derive(Default)]
pub(super) struct RecordTable {
    records: BTreeMap<RecordKey, Arc<MarketRecord>>,
    /// The records' keys, by time of removal. The number is the record's address in memory, which
    /// makes the entry unique without comparing keys.
    by_removal_time: BTreeMap<(Timestamp, usize), RecordKey>,
}

pub(super) enum Insertion {
    /// The record was added. This has the lower version that it replaced, if there was one.
    New(Option<Arc<MarketRecord>>),
    /// The table already has the same or a higher version.
    Known,
    /// The record was refused, because another buyer holds its request id.
    IdTaken,
}

fn removal_key(record: &Arc<MarketRecord>) -> (Timestamp, usize) {
    (record.reserved_until(), Arc::as_ptr(record).addr())
}

impl RecordTable {
    /// The request with this id and its offers, including expired ones that have not been removed.
    pub(super) fn with_request_id<'a>(
        &'a self,
        id: &'a str,
    ) -> impl Iterator<Item = &'a Arc<MarketRecord>> {
        self.records
            .range::<str, _>((Included(id), Unbounded))
            .map(|(_, it)| it)
            .take_while(move |it| *it.request == *id)
    }

    pub(super) fn get(&self, key: &str) -> Option<&Arc<MarketRecord>> {
        self.records.get(key)
    }

    /// The records whose keys are greater than `key`, in order.
    pub(super) fn after(&self, key: &str) -> impl Iterator<Item = &Arc<MarketRecord>> {
        self.records.range::<str, _>((Excluded(key), Unbounded)).map(|(_, it)| it)
    }

    /// Whether a buyer other than `buyer` holds `id`. Checking one record is enough, because all
    /// records with an id have the same buyer.
    pub(super) fn is_reserved_by_other(&self, id: &str, buyer: &SocketIdentity) -> bool {
        self.with_request_id(id).next().is_some_and(|it| it.buyer != *buyer)
    }

    pub(super) fn insert(&mut self, record: &Arc<MarketRecord>) -> Insertion {
        if self.is_reserved_by_other(&record.request, &record.buyer) {
            return Insertion::IdTaken;
        }
        let key = record.key();
        let old = match self.records.entry(key.clone()) {
            Entry::Occupied(old) if old.get().version >= record.version => return Insertion::Known,
            Entry::Occupied(mut old) => Some(old.insert(record.clone())),
            Entry::Vacant(vacant) => {
                vacant.insert(record.clone());
                None
            }
        };
        old.iter().for_each(|old| _ = self.by_removal_time.remove(&removal_key(old)));
        self.by_removal_time.insert(removal_key(record), key);
        Insertion::New(old)
    }

    /// Removes and returns one record that no longer reserves its id, if there is any.
    pub(super) fn pop_expired(&mut self, now: Timestamp) -> Option<Arc<MarketRecord>> {
        self.records
            .remove(&self.by_removal_time.first_entry().filter(|it| it.key().0 <= now)?.remove())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}

//! Records by key and by the time at which they go.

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
    /// The number is the record's address, which sets it apart with no look at its key.
    ends: BTreeMap<(Timestamp, usize), RecordKey>,
}

pub(super) enum Insertion {
    /// With the one that it has replaced.
    New(Option<Arc<MarketRecord>>),
    Known,
    Held,
}

fn end_of(record: &Arc<MarketRecord>) -> (Timestamp, usize) {
    (record.held_until(), Arc::as_ptr(record).addr())
}

impl RecordTable {
    /// The request with this id and its offers, expired ones too while they hold the id.
    pub(super) fn under<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Arc<MarketRecord>> {
        self.records
            .range::<str, _>((Included(id), Unbounded))
            .map(|(_, it)| it)
            .take_while(move |it| *it.request == *id)
    }

    pub(super) fn get(&self, key: &str) -> Option<&Arc<MarketRecord>> {
        self.records.get(key)
    }

    pub(super) fn after(&self, key: &str) -> impl Iterator<Item = &Arc<MarketRecord>> {
        self.records.range::<str, _>((Excluded(key), Unbounded)).map(|(_, it)| it)
    }

    /// All under one id are of one buyer.
    pub(super) fn is_held_against(&self, id: &str, buyer: &SocketIdentity) -> bool {
        self.under(id).next().is_some_and(|it| it.buyer != *buyer)
    }

    pub(super) fn enter(&mut self, record: &Arc<MarketRecord>) -> Insertion {
        if self.is_held_against(&record.request, &record.buyer) {
            return Insertion::Held;
        }
        let key = record.key();
        let old = match self.records.entry(key.clone()) {
            Entry::Occupied(old) if old.get().version >= record.version => return Insertion::Known,
            Entry::Occupied(mut old) => Some(old.insert(record.clone())),
            Entry::Vacant(place) => {
                place.insert(record.clone());
                None
            }
        };
        old.iter().for_each(|old| _ = self.ends.remove(&end_of(old)));
        self.ends.insert(end_of(record), key);
        Insertion::New(old)
    }

    /// Takes out one whose time is up.
    pub(super) fn expire(&mut self, now: Timestamp) -> Option<Arc<MarketRecord>> {
        self.records.remove(&self.ends.first_entry().filter(|it| it.key().0 <= now)?.remove())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}

//! The catalog's side of the replicated tables, which are ordered rows on disk. `apply` never reads them
//! from disk. Its changes stay in the open chunk until a seal hands them to storage.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::ops::Range;

use bytes::Bytes;

/// A key and its value.
pub(crate) type TableRow = (Bytes, Bytes);

/// Reads the tables. Calls may block.
pub(crate) trait RowSource {
    /// The first `limit` rows whose keys are in `keys`. A row that cannot be read is an error.
    fn rows(&mut self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<TableRow>>;
}

/// The rows that have changed since the last seal.
#[derive(Debug, Default)]
pub(crate) struct ChangedRows(BTreeMap<Box<[u8]>, RowChange>);

#[derive(Debug)]
enum RowChange {
    /// The row did not exist at the last seal.
    Added(Box<[u8]>),
    Replaced(Box<[u8]>),
    Removed,
    /// The row was added and removed since the last seal. This is never written.
    Transient,
}

impl ChangedRows {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds a row that does not exist.
    pub(crate) fn add(&mut self, key: Vec<u8>, value: impl Into<Box<[u8]>>) {
        match self.0.entry(key.into()) {
            Entry::Vacant(slot) => _ = slot.insert(RowChange::Added(value.into())),
            Entry::Occupied(mut slot) if matches!(slot.get(), RowChange::Transient) => {
                _ = slot.insert(RowChange::Added(value.into()))
            }
            Entry::Occupied(mut slot) => _ = slot.insert(RowChange::Replaced(value.into())),
        }
    }

    /// Removes a row that exists. One that was added since the last seal never reaches the disk.
    pub(crate) fn remove(&mut self, key: Vec<u8>) {
        if !matches!(self.0.remove(&key[..]), Some(RowChange::Added(_))) {
            self.0.insert(key.into(), RowChange::Removed);
        }
    }

    /// Like `remove`, but `get` shows the removal until the next seal.
    pub(crate) fn remove_visibly(&mut self, key: Vec<u8>) {
        let change = self.0.entry(key.into()).or_insert(RowChange::Removed);
        *change = if let RowChange::Added(_) = change {
            RowChange::Transient
        } else {
            RowChange::Removed
        };
    }

    /// The row's value, or `Some(None)` if it has been removed. `None` if it has not changed since the last seal.
    pub(crate) fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.0.get(key).map(|change| match change {
            RowChange::Added(value) | RowChange::Replaced(value) => Some(&**value),
            RowChange::Removed | RowChange::Transient => None,
        })
    }

    /// The changes from the key `from` on, in order. The value of a removed row is `None`.
    pub(crate) fn starting_at(&self, from: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        use std::ops::Bound::{Included, Unbounded};
        self.0.range::<[u8], _>((Included(from), Unbounded)).filter_map(
            |(key, change)| match change {
                RowChange::Added(value) | RowChange::Replaced(value) => {
                    Some((&**key, Some(&**value)))
                }
                RowChange::Removed => Some((&**key, None)),
                RowChange::Transient => None,
            },
        )
    }
}

/// For tests in which no seal happens.
#[cfg(test)]
impl RowSource for ChangedRows {
    fn rows(&mut self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<TableRow>> {
        let rows = self.starting_at(keys.start).take_while(|(key, _)| *key < keys.end).take(limit);
        let copy = Bytes::copy_from_slice;
        Ok(rows
            .map(|(key, value)| (copy(key), copy(value.expect("no row is removed twice"))))
            .collect())
    }
}

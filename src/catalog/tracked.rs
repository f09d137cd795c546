//! A map that remembers which of its items have changed, so that a seal writes only those.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// Reads go to the `BTreeMap` inside. Every way to change an item marks its key.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound(deserialize = "K: Ord + Deserialize<'de>, V: Deserialize<'de>"))]
pub(super) struct Tracked<K, V> {
    items: BTreeMap<K, V>,
    #[serde(skip)]
    changed: BTreeSet<K>,
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Tracked { items: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl<K, V> Deref for Tracked<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.items
    }
}

impl<K: Ord + Clone, V> Tracked<K, V> {
    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.items.get_mut(key).inspect(|_| _ = self.changed.insert(key.clone()))
    }

    pub(super) fn insert(&mut self, key: K, value: V) {
        self.changed.insert(key.clone());
        self.items.insert(key, value);
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        self.items.remove(key).inspect(|_| _ = self.changed.insert(key.clone()))
    }

    /// The items for which `is_wanted` is true. Only those are marked.
    pub(super) fn select_mut(
        &mut self,
        is_wanted: impl Fn(&V) -> bool,
    ) -> impl Iterator<Item = &mut V> {
        let changed = &mut self.changed;
        self.items.iter_mut().filter(move |(_, it)| is_wanted(it)).map(|(key, it)| {
            changed.insert(key.clone());
            it
        })
    }

    /// Adds an item that is already stored.
    pub(super) fn load(&mut self, key: K, value: V) {
        self.items.insert(key, value);
    }

    /// An item that is still being loaded.
    pub(super) fn loaded_mut(&mut self, key: &K) -> Option<&mut V> {
        self.items.get_mut(key)
    }

    pub(super) fn mark_all(&mut self) {
        self.changed.extend(self.items.keys().cloned());
    }

    /// Marks every item, and forgets those that were removed.
    pub(super) fn mark_only_present(&mut self) {
        self.changed = self.items.keys().cloned().collect();
    }

    /// Calls `visit` with each marked key and its item, or `None` if that was removed. Clears the marks.
    pub(super) fn take_changes(&mut self, mut visit: impl FnMut(&K, Option<&mut V>)) {
        for key in std::mem::take(&mut self.changed) {
            visit(&key, self.items.get_mut(&key));
        }
    }
}

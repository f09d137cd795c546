//! One topic's subscriptions, which can be found by name, by id, or by the events that they may want.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::filter_index::FilterIndex;
use super::subscription::Subscription;
use super::tracked::Tracked;
use crate::model::{Name, SubscriptionId};

/// A change of a subscription's filter must go through `remove` and `insert`, which update the index.
#[derive(Debug, Default)]
pub(crate) struct SubscriptionSet {
    // Boxed, because a B-tree leaves about half of its slots empty.
    pub(super) by_id: Tracked<SubscriptionId, Box<Subscription>>,
    ids: BTreeMap<Name, SubscriptionId>,
    /// The filters of the subscriptions that have `candidates`.
    pub(super) filters: FilterIndex,
    /// The other subscriptions, which read every event.
    unindexed: BTreeSet<SubscriptionId>,
}

impl SubscriptionSet {
    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(crate) fn get<N: Ord + ?Sized>(&self, name: &N) -> Option<&Subscription>
    where
        Name: Borrow<N>,
    {
        self.with_id(*self.ids.get(name)?)
    }

    pub(crate) fn with_id(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.by_id.get(&id).map(|it| &**it)
    }

    /// All subscriptions, oldest first.
    pub(crate) fn values(&self) -> impl Iterator<Item = &Subscription> {
        self.by_id.values().map(|it| &**it)
    }

    /// The subscriptions in order of name, starting at `from`.
    pub(crate) fn by_name(&self, from: &str) -> impl Iterator<Item = &Subscription> {
        let ids = self.ids.range::<str, _>((Included(from), Unbounded));
        ids.filter_map(|(_, id)| self.with_id(*id))
    }

    /// The subscriptions that read every event.
    pub(crate) fn reading_all(&self) -> impl ExactSizeIterator<Item = SubscriptionId> {
        self.unindexed.iter().copied()
    }

    pub(super) fn get_mut(&mut self, name: &Name) -> Option<&mut Subscription> {
        self.with_id_mut(*self.ids.get(name)?)
    }

    pub(super) fn with_id_mut(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        self.by_id.get_mut(&id).map(|it| &mut **it)
    }

    pub(super) fn insert(&mut self, subscription: Box<Subscription>) {
        self.index(&subscription);
        self.by_id.insert(subscription.id, subscription);
    }

    /// Adds a subscription that is already stored.
    pub(super) fn load(&mut self, subscription: Box<Subscription>) {
        self.index(&subscription);
        self.by_id.load(subscription.id, subscription);
    }

    fn index(&mut self, subscription: &Subscription) {
        self.ids.insert(subscription.spec.name.clone(), subscription.id);
        match subscription.indexed_filter() {
            Some(filter) => self.filters.insert(subscription.id, filter),
            None => _ = self.unindexed.insert(subscription.id),
        }
    }

    pub(super) fn remove(&mut self, name: &Name) -> Option<Box<Subscription>> {
        let removed = self.by_id.remove(&self.ids.remove(name)?)?;
        match removed.indexed_filter() {
            Some(filter) => self.filters.remove(removed.id, filter),
            None => _ = self.unindexed.remove(&removed.id),
        }
        Some(removed)
    }
}

/// A checkpoint of format 1 has a map from names to subscriptions.
impl Serialize for SubscriptionSet {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.by_name("").map(|it| (&it.spec.name, it)))
    }
}

impl<'de> Deserialize<'de> for SubscriptionSet {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut set = SubscriptionSet::default();
        BTreeMap::<Name, Subscription>::deserialize(from)?
            .into_values()
            .for_each(|it| set.load(it.into()));
        Ok(set)
    }
}

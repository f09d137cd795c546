//! Who listens to what.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::record::MarketRecord;
use super::{Feed, MarketClient};
use crate::model::subject::stems;

type Listeners = BTreeMap<Arc<str>, BTreeMap<u64, Arc<MarketClient>>>;

#[derive(Default)]
pub(super) struct ListenerIndex {
    /// By the stem of a pattern.
    suppliers: Listeners,
    /// By the id of a request, which they have subscribed to or made.
    buyers: Listeners,
    subscribed: BTreeMap<u64, BTreeSet<Feed>>,
}

impl ListenerIndex {
    fn place<'a>(&mut self, channel: &'a Feed) -> (&mut Listeners, &'a Arc<str>) {
        match channel {
            Feed::Requests(pattern) => (&mut self.suppliers, pattern.stem()),
            Feed::Offers(id) => (&mut self.buyers, id),
        }
    }

    pub(super) fn channels(&self, member: u64) -> Option<&BTreeSet<Feed>> {
        self.subscribed.get(&member)
    }

    pub(super) fn hears_requests(&self, member: u64, subject: &str) -> bool {
        stems(subject)
            .any(|stem| self.suppliers.get(stem).is_some_and(|all| all.contains_key(&member)))
    }

    /// Until it unsubscribes, or nothing is left under the id.
    pub(super) fn await_offers(&mut self, member: &Arc<MarketClient>, id: &Arc<str>) {
        self.buyers.entry(id.clone()).or_default().insert(member.number, member.clone());
    }

    pub(super) fn subscribe(&mut self, member: &Arc<MarketClient>, channel: Feed) {
        let (listeners, key) = self.place(&channel);
        listeners.entry(key.clone()).or_default().insert(member.number, member.clone());
        self.subscribed.entry(member.number).or_default().insert(channel);
    }

    pub(super) fn unsubscribe(&mut self, member: u64, channel: &Feed) {
        self.subscribed.get_mut(&member).map(|all| all.remove(channel));
        let (listeners, key) = self.place(channel);
        if listeners.get_mut(key).is_some_and(|all| all.remove(&member).is_some() && all.is_empty())
        {
            listeners.remove(key);
        }
    }

    pub(super) fn leave(&mut self, member: u64) {
        self.subscribed
            .remove(&member)
            .iter()
            .flatten()
            .for_each(|channel| self.unsubscribe(member, channel));
    }

    /// Nothing is left under this id, so only those stay that have subscribed.
    pub(super) fn forget(&mut self, id: &Arc<str>) {
        let (Some(mut buyers), channel) = (self.buyers.remove(id), Feed::Offers(id.clone())) else {
            return;
        };
        buyers.retain(|member, _| {
            self.subscribed.get(member).is_some_and(|all| all.contains(&channel))
        });
        self.buyers.extend((!buyers.is_empty()).then(|| (id.clone(), buyers)));
    }

    /// Each that may have it, once.
    pub(super) fn of(&self, record: &MarketRecord) -> Vec<&Arc<MarketClient>> {
        let mut all = match record.offer {
            Some(_) => Vec::from_iter(
                self.buyers.get(&record.request).into_iter().flat_map(BTreeMap::values),
            ),
            None => stems(&record.subject)
                .filter_map(|stem| self.suppliers.get(stem))
                .flat_map(BTreeMap::values)
                .collect(),
        };
        all.retain(|it| it.pass.may_have(record));
        all.sort_by_key(|it| it.number);
        all.dedup_by_key(|it| it.number);
        all
    }
}

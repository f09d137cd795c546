//! Who listens to what.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::record::Record;
use super::{Channel, Member};
use crate::model::subject::stems;

type Listeners = BTreeMap<Arc<str>, BTreeMap<u64, Arc<Member>>>;

#[derive(Default)]
pub(super) struct Audience {
    /// By the stem of a pattern.
    suppliers: Listeners,
    /// By the id of a request, which they have subscribed to or made.
    buyers: Listeners,
    subscribed: BTreeMap<u64, BTreeSet<Channel>>,
}

impl Audience {
    fn place<'a>(&mut self, channel: &'a Channel) -> (&mut Listeners, &'a Arc<str>) {
        match channel {
            Channel::Requests(pattern) => (&mut self.suppliers, pattern.stem()),
            Channel::Offers(id) => (&mut self.buyers, id),
        }
    }

    pub(super) fn channels(&self, member: u64) -> Option<&BTreeSet<Channel>> {
        self.subscribed.get(&member)
    }

    pub(super) fn hears_requests(&self, member: u64, subject: &str) -> bool {
        stems(subject)
            .any(|stem| self.suppliers.get(stem).is_some_and(|all| all.contains_key(&member)))
    }

    /// Until it unsubscribes, or nothing is left under the id.
    pub(super) fn await_offers(&mut self, member: &Arc<Member>, id: &Arc<str>) {
        self.buyers.entry(id.clone()).or_default().insert(member.number, member.clone());
    }

    pub(super) fn subscribe(&mut self, member: &Arc<Member>, channel: Channel) {
        let (listeners, key) = self.place(&channel);
        listeners.entry(key.clone()).or_default().insert(member.number, member.clone());
        self.subscribed.entry(member.number).or_default().insert(channel);
    }

    pub(super) fn unsubscribe(&mut self, member: u64, channel: &Channel) {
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
        let (Some(mut buyers), channel) = (self.buyers.remove(id), Channel::Offers(id.clone()))
        else {
            return;
        };
        buyers.retain(|member, _| {
            self.subscribed.get(member).is_some_and(|all| all.contains(&channel))
        });
        self.buyers.extend((!buyers.is_empty()).then(|| (id.clone(), buyers)));
    }

    /// Each that may have it, once.
    pub(super) fn of(&self, record: &Record) -> Vec<&Arc<Member>> {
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

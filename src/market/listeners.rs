//! Tracks which of this node's WebSocket clients listen to which market channels. The market's
//! states use it to find the recipients of each record (a request or an offer).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::record::MarketRecord;
use super::{Feed, MarketClient};
use crate::model::subject::stems;

/// For each key, the clients that listen to it, by client id.
type Listeners = BTreeMap<Arc<str>, BTreeMap<u64, Arc<MarketClient>>>;

#[derive(Default)]
pub(super) struct ListenerIndex {
    /// The clients that get requests, by the stem of their pattern (its text without a final `*`).
    suppliers: Listeners,
    /// The clients that get offers, by request id. Each has subscribed to the request's offers, or
    /// has published the request.
    buyers: Listeners,
    /// Each client's explicit subscriptions, by client id.
    subscribed: BTreeMap<u64, BTreeSet<Feed>>,
}

impl ListenerIndex {
    /// The map in which `channel`'s listeners are, and its key in that map.
    fn listeners_of<'a>(&mut self, channel: &'a Feed) -> (&mut Listeners, &'a Arc<str>) {
        match channel {
            Feed::Requests(pattern) => (&mut self.suppliers, pattern.stem()),
            Feed::Offers(id) => (&mut self.buyers, id),
        }
    }

    pub(super) fn channels(&self, client_id: u64) -> Option<&BTreeSet<Feed>> {
        self.subscribed.get(&client_id)
    }

    /// Whether one of the client's subscriptions already matches `subject`.
    pub(super) fn is_subscribed_to_subject(&self, client_id: u64, subject: &str) -> bool {
        stems(subject)
            .any(|stem| self.suppliers.get(stem).is_some_and(|all| all.contains_key(&client_id)))
    }

    /// Makes the publisher of the request `id` a listener for its offers, without an explicit
    /// subscription. This lasts until it unsubscribes, or until [`forget_request`](Self::forget_request).
    pub(super) fn listen_for_offers(&mut self, client: &Arc<MarketClient>, id: &Arc<str>) {
        self.buyers.entry(id.clone()).or_default().insert(client.id, client.clone());
    }

    pub(super) fn subscribe(&mut self, client: &Arc<MarketClient>, channel: Feed) {
        let (listeners, key) = self.listeners_of(&channel);
        listeners.entry(key.clone()).or_default().insert(client.id, client.clone());
        self.subscribed.entry(client.id).or_default().insert(channel);
    }

    pub(super) fn unsubscribe(&mut self, client_id: u64, channel: &Feed) {
        self.subscribed.get_mut(&client_id).map(|all| all.remove(channel));
        let (listeners, key) = self.listeners_of(channel);
        if listeners
            .get_mut(key)
            .is_some_and(|all| all.remove(&client_id).is_some() && all.is_empty())
        {
            listeners.remove(key);
        }
    }

    /// Ends the explicit subscriptions of a client that has disconnected.
    pub(super) fn leave(&mut self, client_id: u64) {
        self.subscribed
            .remove(&client_id)
            .iter()
            .flatten()
            .for_each(|channel| self.unsubscribe(client_id, channel));
    }

    /// Removes the listeners for `id` that have no explicit subscription. Call it when no record
    /// with that request id is left.
    pub(super) fn forget_request(&mut self, id: &Arc<str>) {
        let (Some(mut buyers), channel) = (self.buyers.remove(id), Feed::Offers(id.clone())) else {
            return;
        };
        buyers.retain(|client_id, _| {
            self.subscribed.get(client_id).is_some_and(|all| all.contains(&channel))
        });
        self.buyers.extend((!buyers.is_empty()).then(|| (id.clone(), buyers)));
    }

    /// The clients that listen for `record` and may receive it, each once.
    pub(super) fn recipients(&self, record: &MarketRecord) -> Vec<&Arc<MarketClient>> {
        let mut recipients = match record.offer {
            Some(_) => Vec::from_iter(
                self.buyers.get(&record.request).into_iter().flat_map(BTreeMap::values),
            ),
            None => stems(&record.subject)
                .filter_map(|stem| self.suppliers.get(stem))
                .flat_map(BTreeMap::values)
                .collect(),
        };
        recipients.retain(|it| it.grant.may_receive(record));
        recipients.sort_by_key(|it| it.id);
        recipients.dedup_by_key(|it| it.id);
        recipients
    }
}

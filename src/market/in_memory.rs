//! The store in each node's memory. A record goes to every peer that is connected, and a peer that
//! is connected anew is sent them all. So it needs no leader.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::{AbortHandle, Abortable, BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use nightdesk_states::Clock;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::record::{MarketRecord, RecordKey};
use super::store::{MarketStore, PutResult, RecordSink};
use super::table::{Insertion, RecordTable};
use crate::catalog::to_json;
use crate::model::{NodeId, limits};
use crate::network::{
    CallError, CallKind, Channel, PeerCaller, PeerEvent, PeerNetwork, PeerService,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MarketCall {
    Get(Arc<str>),
    Put(Arc<MarketRecord>),
    Restock(Vec<Arc<MarketRecord>>),
}

/// A peer that has just been connected, and what ends its restocking.
type NewPeer = (NodeId, futures_util::future::AbortRegistration);

pub(super) struct MemoryStore {
    clock: Arc<dyn Clock>,
    network: Option<PeerNetwork>,
    book: Mutex<RecordTable>,
    peers: Mutex<BTreeMap<NodeId, AbortHandle>>,
    newcomers: tokio::sync::Mutex<mpsc::UnboundedReceiver<NewPeer>>,
    follower: OnceLock<RecordSink>,
}

impl MemoryStore {
    pub(super) fn new(clock: Arc<dyn Clock>, network: Option<PeerNetwork>) -> Arc<Self> {
        let ((arrivals, newcomers), (book, peers, follower)) =
            (mpsc::unbounded_channel(), Default::default());
        let store = Arc::new(MemoryStore {
            clock,
            network,
            book,
            peers,
            newcomers: newcomers.into(),
            follower,
        });
        let (Some(network), watcher) = (&store.network, store.clone()) else { return store };
        network.serve(&[CallKind::Market], store.clone());
        network.watch(move |news| match news {
            PeerEvent::Up(peer) => {
                let (end, ended) = AbortHandle::new_pair();
                watcher.peers.lock().insert(peer, end);
                let _ = arrivals.send((peer, ended));
            }
            PeerEvent::Down(peer) => {
                watcher.peers.lock().remove(&peer).iter().for_each(AbortHandle::abort)
            }
            _ => {}
        });
        store
    }

    fn book(&self) -> parking_lot::MutexGuard<'_, RecordTable> {
        let (mut book, now) = (self.book.lock(), self.clock.wall().into());
        while book.expire(now).is_some() {}
        book
    }

    fn call(
        &self,
        peer: NodeId,
        call: Bytes,
    ) -> Option<impl Future<Output = Result<Bytes, CallError>> + use<>> {
        Some(self.network.as_ref()?.call(peer, Channel::Bulk, CallKind::Market, vec![call]))
    }

    /// The answers of those that give one in time.
    async fn ask_peers(&self, call: MarketCall) -> Vec<Bytes> {
        let peers = Vec::from_iter(self.peers.lock().keys().copied());
        if peers.is_empty() {
            return Vec::new();
        }
        let call = to_json(&call);
        let calls = peers.into_iter().filter_map(|peer| {
            Some(timeout(limits::MARKET_PEER_TIMEOUT, self.call(peer, call.clone())?))
        });
        join_all(calls).await.into_iter().flatten().flatten().collect()
    }

    async fn restock(&self, peer: NodeId) {
        let mut last = RecordKey::default();
        loop {
            let page = page(self.book().after(&last));
            let (next, call) = (
                page.last().map(|it| it.key()),
                self.call(peer, to_json(&MarketCall::Restock(page))),
            );
            let Some(call) = call else { return };
            match (call.await, next) {
                (Ok(_), Some(next)) => last = next,
                (Ok(_), None) => return,
                // It may be starting, and then it has missed the puts meanwhile too.
                (Err(_), _) => sleep(limits::MARKET_PEER_TIMEOUT).await,
            }
        }
    }
}

fn page<'a>(records: impl Iterator<Item = &'a Arc<MarketRecord>>) -> Vec<Arc<MarketRecord>> {
    let mut bytes = 0;
    let fits = |it: &&Arc<MarketRecord>| {
        bytes += it.size();
        bytes <= limits::PIECE_BYTES
    };
    records.take_while(fits).cloned().collect()
}

impl MarketStore for MemoryStore {
    fn put(
        self: Arc<Self>,
        record: Arc<MarketRecord>,
    ) -> BoxFuture<'static, Result<PutResult, String>> {
        let entered = self.book().enter(&record);
        Box::pin(async move {
            if let Insertion::Held = entered {
                return Ok(PutResult::Held);
            }
            self.ask_peers(MarketCall::Put(record)).await;
            Ok(PutResult::Stored)
        })
    }

    fn get(
        self: Arc<Self>,
        id: Arc<str>,
    ) -> BoxFuture<'static, Result<Vec<Arc<MarketRecord>>, String>> {
        Box::pin(async move {
            let (answers, mut book) =
                (self.ask_peers(MarketCall::Get(id.clone())).await, self.book());
            for record in answers
                .iter()
                .flat_map(|it| serde_json::from_slice::<Vec<_>>(it).unwrap_or_default())
            {
                book.enter(&record);
            }
            Ok(book.under(&id).cloned().collect())
        })
    }

    fn run(self: Arc<Self>, follower: RecordSink) -> BoxFuture<'static, ()> {
        self.follower.get_or_init(|| follower);
        Box::pin(async move {
            let (mut newcomers, mut restocking) =
                (self.newcomers.lock().await, FuturesUnordered::new());
            loop {
                tokio::select! {
                    biased;
                    Some((peer, ended)) = newcomers.recv() => restocking.push(Abortable::new(self.restock(peer), ended)),
                    Some(_) = restocking.next() => {}
                    () = sleep(limits::MARKET_SWEEP_INTERVAL) => drop(self.book()),
                }
            }
        })
    }
}

impl PeerService for MemoryStore {
    fn call(
        self: Arc<Self>,
        _: PeerCaller,
        _: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        async move {
            let (records, are_old) =
                match serde_json::from_slice(&payload).map_err(|error| error.to_string())? {
                    // The rest comes by itself.
                    MarketCall::Get(id) => return Ok(to_json(&page(self.book().under(&id)))),
                    MarketCall::Put(record) => (vec![record], false),
                    MarketCall::Restock(records) => (records, true),
                };
            let follower = self.follower.get().ok_or("this node is starting")?;
            records.iter().for_each(|record| _ = self.book().enter(record));
            follower(records, are_old).await;
            Ok(Bytes::new())
        }
        .boxed()
    }
}

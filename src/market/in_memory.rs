//! The market's default store, which shares records (requests and offers) directly between the
//! nodes and holds them in each node's memory. A new record is sent to every connected peer, and a
//! peer that connects is sent all records. So the store needs no leader.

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
use crate::catalog::{from_json, to_json};
use crate::model::{NodeId, limits};
use crate::network::{
    CallError, CallKind, Channel, PeerCaller, PeerEvent, PeerNetwork, PeerService,
};

/// A call from one node's store to another's.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MarketCall {
    /// Asks for the request with this id and its offers.
    Get(Arc<str>),
    /// A record that has just been published.
    Put(Arc<MarketRecord>),
    /// One page of the caller's records, for a peer that has just connected.
    Restock(Vec<Arc<MarketRecord>>),
}

/// A peer that has just connected, and the registration that aborts the transfer of all records to
/// it if it disconnects.
type NewPeer = (NodeId, futures_util::future::AbortRegistration);

pub(super) struct MemoryStore {
    clock: Arc<dyn Clock>,
    /// `None` in tests of a single store.
    network: Option<PeerNetwork>,
    table: Mutex<RecordTable>,
    /// The connected peers, each with the handle that aborts the transfer of all records to it.
    peers: Mutex<BTreeMap<NodeId, AbortHandle>>,
    /// Peers that have connected, and that `run` has yet to start sending the records to.
    new_peers: tokio::sync::Mutex<mpsc::UnboundedReceiver<NewPeer>>,
    /// Receives the records that peers send. It is unset until `run` is called.
    sink: OnceLock<RecordSink>,
}

impl MemoryStore {
    pub(super) fn new(clock: Arc<dyn Clock>, network: Option<PeerNetwork>) -> Arc<Self> {
        let (new_peer_sender, new_peers) = mpsc::unbounded_channel();
        let store = Arc::new(MemoryStore {
            clock,
            network,
            table: Default::default(),
            peers: Default::default(),
            new_peers: new_peers.into(),
            sink: Default::default(),
        });
        let (Some(network), watcher) = (&store.network, store.clone()) else { return store };
        network.serve(&[CallKind::Market], store.clone());
        network.watch(move |event| match event {
            PeerEvent::Up(peer) => {
                let (abort, registration) = AbortHandle::new_pair();
                watcher.peers.lock().insert(peer, abort);
                let _ = new_peer_sender.send((peer, registration));
            }
            PeerEvent::Down(peer) => {
                watcher.peers.lock().remove(&peer).iter().for_each(AbortHandle::abort)
            }
            _ => {}
        });
        store
    }

    /// Locks the table, and first removes the records whose time is up.
    fn table(&self) -> parking_lot::MutexGuard<'_, RecordTable> {
        let mut table = self.table.lock();
        let now = self.clock.wall().into();
        while table.pop_expired(now).is_some() {}
        table
    }

    /// Sends an encoded `MarketCall` to `peer`. Returns `None` if there is no network.
    fn call(
        &self,
        peer: NodeId,
        call: Bytes,
    ) -> Option<impl Future<Output = Result<Bytes, CallError>> + use<>> {
        Some(self.network.as_ref()?.call(peer, Channel::Bulk, CallKind::Market, vec![call]))
    }

    /// Calls every connected peer, and returns the answers that arrive within
    /// `MARKET_PEER_TIMEOUT`. Failures are ignored.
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

    /// Sends all records to `peer`, one page at a time. It retries each page until it succeeds.
    async fn send_all_records(&self, peer: NodeId) {
        let mut last_key = RecordKey::default();
        loop {
            let page = first_page(self.table().after(&last_key));
            let next = page.last().map(|it| it.key());
            let call = self.call(peer, to_json(&MarketCall::Restock(page)));
            let Some(call) = call else { return };
            match (call.await, next) {
                (Ok(_), Some(next)) => last_key = next,
                (Ok(_), None) => return,
                // The peer may still be starting. It then refuses `Put` calls too, so even an empty
                // page is retried, to pick up records that were published meanwhile.
                (Err(_), _) => sleep(limits::MARKET_PEER_TIMEOUT).await,
            }
        }
    }
}

/// The first of `records` that together fit in `PIECE_BYTES`.
fn first_page<'a>(records: impl Iterator<Item = &'a Arc<MarketRecord>>) -> Vec<Arc<MarketRecord>> {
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
        let insertion = self.table().insert(&record);
        Box::pin(async move {
            if let Insertion::IdTaken = insertion {
                return Ok(PutResult::IdTaken);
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
            let answers = self.ask_peers(MarketCall::Get(id.clone())).await;
            let mut table = self.table();
            for record in answers
                .iter()
                .flat_map(|it| serde_json::from_slice::<Vec<_>>(it).unwrap_or_default())
            {
                table.insert(&record);
            }
            Ok(table.with_request_id(&id).cloned().collect())
        })
    }

    fn run(self: Arc<Self>, sink: RecordSink) -> BoxFuture<'static, ()> {
        self.sink.get_or_init(|| sink);
        Box::pin(async move {
            let mut new_peers = self.new_peers.lock().await;
            let mut transfers = FuturesUnordered::new();
            loop {
                tokio::select! {
                    biased;
                    Some((peer, registration)) = new_peers.recv() => {
                        transfers.push(Abortable::new(self.send_all_records(peer), registration))
                    }
                    Some(_) = transfers.next() => {}
                    // Locking the table removes its expired records.
                    () = sleep(limits::MARKET_SWEEP_INTERVAL) => drop(self.table()),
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
            let (records, cached) = match from_json(&payload)? {
                // One page is enough. The caller gets any further records by `Put` or
                // `Restock`.
                MarketCall::Get(id) => {
                    return Ok(to_json(&first_page(self.table().with_request_id(&id))));
                }
                MarketCall::Put(record) => (vec![record], false),
                MarketCall::Restock(records) => (records, true),
            };
            let sink = self.sink.get().ok_or("this node is starting")?;
            records.iter().for_each(|record| _ = self.table().insert(record));
            sink(records, cached).await;
            Ok(Bytes::new())
        }
        .boxed()
    }
}

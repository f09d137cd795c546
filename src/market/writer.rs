//! Calls the market's store for the market's states, and reports each result as a message. It also
//! runs the store's background task, and passes on the records that arrive from other nodes.

use std::sync::Arc;

use futures_util::FutureExt;
use nightdesk_actors::Scope;

use super::record::{MarketRecord, RecordDraft};
use super::store::MarketStore;
use super::{Market, MarketIo, MarketMessage, Requester};

pub(super) struct StoreWriter {
    scope: Scope<Market>,
    store: Arc<dyn MarketStore>,
}

impl StoreWriter {
    pub(super) fn new(scope: &Scope<Market>, store: Arc<dyn MarketStore>) -> Self {
        let address = scope.address().clone();
        let sink = move |records, cached| {
            let address = address.clone();
            async move { _ = address.send(MarketMessage::Arrived(records, cached)).await }.boxed()
        };
        scope.spawn("store", store.clone().run(Arc::new(sink)));
        StoreWriter { scope: scope.clone(), store }
    }

    /// Starts `call`, and sends the market the message that `to_message` makes of its result. The
    /// first poll happens here, so that calls start in the order in which they were made. A call
    /// that finishes at once, as on a node with no peers, needs no task.
    fn start_call<T: 'static>(
        &self,
        mut call: futures_util::future::BoxFuture<'static, T>,
        to_message: impl FnOnce(T) -> MarketMessage + Send + 'static,
    ) {
        match (&mut call).now_or_never() {
            Some(result) => _ = self.scope.address().tell(to_message(result)),
            None => self.scope.spawn_for("call to the store", call.map(to_message)),
        }
    }
}

impl MarketIo for StoreWriter {
    fn find(&self, requester: Requester, draft: RecordDraft) {
        self.start_call(self.store.clone().get(draft.request.clone()), |found| {
            MarketMessage::Found(requester, draft, found)
        });
    }

    fn store(&self, requester: Requester, record: Arc<MarketRecord>) {
        self.start_call(self.store.clone().put(record.clone()), |put| {
            MarketMessage::Stored(requester, record, put)
        });
    }
}

//! The states' partner.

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
        let follower = move |records, are_old| {
            let address = address.clone();
            async move { _ = address.send(MarketMessage::Arrived(records, are_old)).await }.boxed()
        };
        scope.spawn("store", store.clone().run(Arc::new(follower)));
        StoreWriter { scope: scope.clone(), store }
    }

    /// It is begun here, so that calls leave in order. A node that is alone needs no task.
    fn begin<T: 'static>(
        &self,
        mut call: futures_util::future::BoxFuture<'static, T>,
        answer: impl FnOnce(T) -> MarketMessage + Send + 'static,
    ) {
        match (&mut call).now_or_never() {
            Some(result) => _ = self.scope.address().tell(answer(result)),
            None => self.scope.spawn_for("call to the store", call.map(answer)),
        }
    }
}

impl MarketIo for StoreWriter {
    fn find(&self, asker: Requester, draft: RecordDraft) {
        self.begin(self.store.clone().get(draft.request.clone()), |found| {
            MarketMessage::Found(asker, draft, found)
        });
    }

    fn store(&self, asker: Requester, record: Arc<MarketRecord>) {
        self.begin(self.store.clone().put(record.clone()), |put| {
            MarketMessage::Stored(asker, record, put)
        });
    }
}

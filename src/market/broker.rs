//! The states' partner.

use std::sync::Arc;

use futures_util::FutureExt;
use nightdesk_actors::Scope;

use super::record::{Draft, Record};
use super::store::Store;
use super::{Asker, Ledger, Market, Request};

pub(super) struct Broker {
    scope: Scope<Market>,
    store: Arc<dyn Store>,
}

impl Broker {
    pub(super) fn new(scope: &Scope<Market>, store: Arc<dyn Store>) -> Self {
        let address = scope.address().clone();
        let follower = move |records, are_old| {
            let address = address.clone();
            async move { _ = address.send(Request::Arrived(records, are_old)).await }.boxed()
        };
        scope.spawn("store", store.clone().run(Arc::new(follower)));
        Broker { scope: scope.clone(), store }
    }

    /// It is begun here, so that calls leave in order. A node that is alone needs no task.
    fn begin<T: 'static>(
        &self,
        mut call: futures_util::future::BoxFuture<'static, T>,
        answer: impl FnOnce(T) -> Request + Send + 'static,
    ) {
        match (&mut call).now_or_never() {
            Some(result) => _ = self.scope.address().tell(answer(result)),
            None => self.scope.spawn_for("call to the store", call.map(answer)),
        }
    }
}

impl Ledger for Broker {
    fn find(&self, asker: Asker, draft: Draft) {
        self.begin(self.store.clone().get(draft.request.clone()), |found| {
            Request::Found(asker, draft, found)
        });
    }

    fn store(&self, asker: Asker, record: Arc<Record>) {
        self.begin(self.store.clone().put(record.clone()), |put| {
            Request::Stored(asker, record, put)
        });
    }
}

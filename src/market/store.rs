//! Where the nodes' records meet: keys and values, each with a time to live.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::record::MarketRecord;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PutResult {
    Stored,
    /// Its request's id is another buyer's.
    Held,
}

/// Takes records, with whether they are old, and returns when there is room for more.
pub(super) type RecordSink =
    Arc<dyn Fn(Vec<Arc<MarketRecord>>, bool) -> BoxFuture<'static, ()> + Send + Sync>;

/// An error is the store's own trouble, in words.
pub(super) trait MarketStore: Send + Sync {
    /// It replaces a lower version under its key, and is removed once it no longer holds its id.
    fn put(
        self: Arc<Self>,
        record: Arc<MarketRecord>,
    ) -> BoxFuture<'static, Result<PutResult, String>>;
    /// The request with this id and its offers, with all that any node has put before the call.
    fn get(
        self: Arc<Self>,
        id: Arc<str>,
    ) -> BoxFuture<'static, Result<Vec<Arc<MarketRecord>>, String>>;
    /// Keeps the store in order, and tells of all that other nodes have put or will put. It never returns.
    fn run(self: Arc<Self>, follower: RecordSink) -> BoxFuture<'static, ()>;
}

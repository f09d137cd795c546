//! The interface of the store through which the nodes share market records (requests and offers).
//! `in_memory.rs` and `in_redis.rs` implement it, and `writer.rs` calls it for the market's states.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::record::MarketRecord;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PutResult {
    /// The store has this record, or a higher version of it.
    Stored,
    /// The record was refused, because another buyer holds its request id.
    IdTaken,
}

/// Receives records from the store. The flag is true for records that were stored earlier, and
/// false for one that has just been published. The future completes when the sink can take more.
pub(super) type RecordSink =
    Arc<dyn Fn(Vec<Arc<MarketRecord>>, bool) -> BoxFuture<'static, ()> + Send + Sync>;

/// An error means that the store itself has failed. Its text continues the words "a Redis", as in
/// "that has failed".
pub(super) trait MarketStore: Send + Sync {
    /// Stores a record and passes it to the other nodes. It replaces a lower version with the same
    /// key. The store removes it when it no longer reserves its request id.
    fn put(
        self: Arc<Self>,
        record: Arc<MarketRecord>,
    ) -> BoxFuture<'static, Result<PutResult, String>>;
    /// Returns the request with this id and its offers, including those that other nodes have put
    /// before this call.
    fn get(
        self: Arc<Self>,
        id: Arc<str>,
    ) -> BoxFuture<'static, Result<Vec<Arc<MarketRecord>>, String>>;
    /// Does the store's background work, and never returns. It passes every record that other nodes
    /// have put, or put later, to `sink`. A record may be passed more than once, and so may this
    /// node's own.
    fn run(self: Arc<Self>, sink: RecordSink) -> BoxFuture<'static, ()>;
}

//! Where the nodes' records meet: keys and values, each with a time to live.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::record::Record;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Put {
    Stored,
    /// Its request's id is another buyer's.
    Held,
}

/// Takes records, with whether they are old, and returns when there is room for more.
pub(super) type Follower =
    Arc<dyn Fn(Vec<Arc<Record>>, bool) -> BoxFuture<'static, ()> + Send + Sync>;

/// An error is the store's own trouble, in words.
pub(super) trait Store: Send + Sync {
    /// It replaces a lower version under its key, and is removed once it no longer holds its id.
    fn put(self: Arc<Self>, record: Arc<Record>) -> BoxFuture<'static, Result<Put, String>>;
    /// The request with this id and its offers, with all that any node has put before the call.
    fn get(self: Arc<Self>, id: Arc<str>) -> BoxFuture<'static, Result<Vec<Arc<Record>>, String>>;
    /// Keeps the store in order, and tells of all that other nodes have put or will put. It never returns.
    fn run(self: Arc<Self>, follower: Follower) -> BoxFuture<'static, ()>;
}

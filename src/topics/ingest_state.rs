//! What all incoming events share during ingest: the memory budgets, the topics' rate limiters, and
//! the handles through which events reach the log. `Publisher` and `IncomingEvent` use it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use nightdesk_actors::Address;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::event_ids::EventIds;
use super::{CatalogReader, Rejection, TopicsSubsystem};
use crate::consensus::LogWriter;
use crate::model::{HOPS_HEADER, KeyedRateLimiter, TopicId};
use crate::storage::EventStore;

pub(super) struct IngestState {
    pub(super) address: Address<TopicsSubsystem>,
    pub(super) reader: CatalogReader,
    pub(super) events: EventStore,
    pub(super) writer: LogWriter,
    pub(super) ids: Arc<EventIds>,
    /// Memory for small events, in bytes. It is separate, so that large uploads cannot use it up.
    pub(super) small_budget: Arc<Semaphore>,
    /// Memory for large events, in bytes.
    pub(super) large_budget: Arc<Semaphore>,
    pub(super) rates: Mutex<KeyedRateLimiter<TopicId>>,
    /// How many deliveries in a row may lead to an event. This ends loops between subscriptions.
    pub(super) max_hops: u32,
    /// The highest count of hops that an accepted event has had since the start, for the metrics.
    pub(super) highest_hops: AtomicU32,
}

impl IngestState {
    /// Reads the header that counts how many deliveries have led to this request. Returns `None` if
    /// it is absent, and an error if the count is over `max_hops`.
    pub(super) fn hops(&self, headers: &HeaderMap) -> Result<Option<u32>, Rejection> {
        let Some(value) = headers.get(HOPS_HEADER) else { return Ok(None) };
        let hops = value.to_str().ok().and_then(|text| text.parse::<u32>().ok());
        let hops = hops.ok_or(Rejection::Malformed("nightdesk-hops must be a whole number"))?;
        if hops > self.max_hops {
            return Err(Rejection::TooManyHops(self.max_hops));
        }
        self.highest_hops.fetch_max(hops, Relaxed);
        Ok(Some(hops))
    }
}

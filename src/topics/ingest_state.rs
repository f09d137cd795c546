//! What all incoming events share during ingest: the memory budgets, the topics' rate limiters, and
//! the handles through which events reach the log. `Publisher` and `IncomingEvent` use it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use nightdesk_actors::{Address, Reply};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::event_ids::EventIds;
use super::{CatalogReader, QueuedEvent, Rejection, TopicsMessage, TopicsSubsystem};
use crate::catalog::EventResult;
use crate::consensus::LogWriter;
use crate::model::{Ack, HOPS_HEADER, KeyedRateLimiter, TopicId, TopicSpec, limits};
use crate::storage::{EventStore, TableStore};

pub(super) struct IngestState {
    pub(super) address: Address<TopicsSubsystem>,
    pub(super) reader: CatalogReader,
    pub(super) events: EventStore,
    pub(super) tables: TableStore,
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

/// Takes `bytes` from a memory budget, and waits a limited time if they are not available.
pub(super) async fn reserve_memory(
    budget: &Arc<Semaphore>,
    bytes: u64,
) -> Result<OwnedSemaphorePermit, Rejection> {
    if let Ok(permit) = budget.clone().try_acquire_many_owned(bytes as u32) {
        return Ok(permit);
    }
    let permit = budget.clone().acquire_many_owned(bytes as u32);
    let permit = Box::pin(tokio::time::timeout(limits::AVAILABILITY_TIMEOUT, permit)).await;
    permit.ok().and_then(Result::ok).ok_or(Rejection::Overloaded)
}

impl IngestState {
    /// Commits a record for `topic`, and returns its result. Without a `permit`, the record must be small.
    pub(super) async fn commit(
        &self,
        record: Vec<u8>,
        permit: Option<OwnedSemaphorePermit>,
        topic: &TopicSpec,
    ) -> Result<EventResult, Rejection> {
        let permit = match permit {
            Some(permit) => permit,
            None => reserve_memory(&self.small_budget, record.len() as u64).await?,
        };
        let ((reply, answer), received_at) = (Reply::channel(), self.reader.sources.clock.now());
        if !self.address.tell(TopicsMessage::Publish(QueuedEvent {
            record,
            received_at,
            reply: Some(reply),
            permit: Some(permit),
        })) {
            return Err(Rejection::Unavailable);
        }
        let result = answer.await.ok_or(Rejection::Unknown)??;
        if topic.ack == Ack::Fleet && matches!(result, EventResult::Stored(_) | EventResult::Done) {
            Box::pin(self.reader.wait_until_readable(received_at))
                .await
                .map_err(Rejection::NotReadable)?;
        }
        Ok(result)
    }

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

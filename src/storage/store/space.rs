//! Tracks the disk space that is left for events. The storage subsystem measures it periodically,
//! and the leader subtracts each batch of events that it accepts in between.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

use super::shared::StoreShared;

/// How much space the data folder's disk has left.
#[derive(Clone)]
pub(crate) struct DiskSpace(pub(super) Arc<StoreShared>);

impl DiskSpace {
    /// The disk's free bytes and its total bytes. `None` if they are unknown.
    pub(crate) async fn free_and_total(&self) -> Option<(u64, u64)> {
        self.0.run_on_reader(|folder| Ok(folder.space())).await.ok()?
    }

    /// Subtracts `bytes` from the space that is left for events. If there is not enough, it
    /// subtracts nothing, wakes `out_of_space`, and returns false.
    pub(crate) fn try_reserve(&self, bytes: u64) -> bool {
        let taken =
            self.0.bytes_for_events.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes));
        taken.inspect_err(|_| self.0.out_of_space.notify_one()).is_ok()
    }

    /// Returns once the disk has been found full, or too full for a batch, since the last call.
    pub(crate) async fn out_of_space(&self) {
        self.0.out_of_space.notified().await;
    }

    /// Whether the last measurement found no space for events.
    pub(crate) fn is_full(&self) -> bool {
        *self.0.is_full.borrow()
    }

    /// Stores a new measurement of the space for events. 0 means that the disk is full.
    pub(in crate::storage) fn set_bytes_for_events(&self, bytes: u64) {
        self.0.bytes_for_events.store(bytes, Relaxed);
        if bytes == 0 {
            self.0.out_of_space.notify_one();
        }
        match (self.0.is_full.send_replace(bytes == 0), bytes) {
            (false, 0) => tracing::error!(
                "the disk is full, so this node cannot lead; free some space, or shorten a retention"
            ),
            (true, 1..) => tracing::warn!("the disk has space again"),
            _ => {}
        }
    }

    /// Wakes its receiver after each check of the disk, whether or not the value has changed.
    pub(crate) fn watch_is_full(&self) -> watch::Receiver<bool> {
        self.0.is_full.subscribe()
    }
}

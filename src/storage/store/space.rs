//! Tracks the disk space that is left for events.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

use super::shared::StoreShared;

/// How much space the data folder's disk has left.
#[derive(Clone)]
pub(crate) struct DiskSpace(pub(super) Arc<StoreShared>);

impl DiskSpace {
    /// The bytes that are free on its disk, and all of them.
    pub(crate) async fn space(&self) -> Option<(u64, u64)> {
        self.0.on_disk(|folder| Ok(folder.space())).await.ok()?
    }

    /// Whether so many bytes of events may come, which then count as having come.
    pub(crate) fn take_room(&self, bytes: u64) -> bool {
        let taken = self.0.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes));
        taken.inspect_err(|_| self.0.out_of_space.notify_one()).is_ok()
    }

    /// Returns once the disk has been found full, or too full for a batch, since the last call.
    pub(crate) async fn out_of_space(&self) {
        self.0.out_of_space.notified().await;
    }

    pub(crate) fn is_full(&self) -> bool {
        *self.0.is_full.borrow()
    }

    pub(in crate::storage) fn set_room(&self, bytes: u64) {
        self.0.room.store(bytes, Relaxed);
        if bytes == 0 {
            self.0.out_of_space.notify_one();
        }
        match (self.0.is_full.send_replace(bytes == 0), bytes) {
            (false, 0) => tracing::error!(
                "the disk is full, so this node cannot lead; make room, or shorten a retention"
            ),
            (true, 1..) => tracing::warn!("the disk has room again"),
            _ => {}
        }
    }

    /// Wakes its receiver after each check of the disk, whether or not the value has changed.
    pub(crate) fn watch_is_full(&self) -> watch::Receiver<bool> {
        self.0.is_full.subscribe()
    }
}

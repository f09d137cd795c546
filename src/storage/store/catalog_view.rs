//! Reads the catalog, and waits for entries to be applied to it.

use std::sync::Arc;

use parking_lot::MappedRwLockReadGuard;
use tokio::sync::watch;

use super::shared::{AppliedState, CatalogObserver, StoreShared};
use crate::catalog::Catalog;
use crate::model::{LogIndex, Timestamp};

/// How full the log is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LogFill {
    /// These four are of the open chunk.
    pub(crate) bytes: u64,
    pub(crate) entries: u64,
    pub(crate) events: u64,
    pub(crate) oldest: Option<Timestamp>,
    /// A seal would let the room of expired events be given back.
    pub(crate) spent: bool,
}

/// The catalog as this node has applied it. It may lag behind the cluster's.
#[derive(Clone)]
pub(crate) struct CatalogView(pub(super) Arc<StoreShared>);

impl CatalogView {
    /// Locks the catalog for reading. No entry is applied while the guard is held.
    pub(crate) fn read(&self) -> MappedRwLockReadGuard<'_, Catalog> {
        self.0.catalog()
    }

    pub(crate) fn follow(&self, follower: impl CatalogObserver) {
        self.0.followers.lock().push(Box::new(follower));
    }

    /// The last entry that has been applied.
    pub(crate) fn tip(&self) -> watch::Receiver<LogIndex> {
        self.0.tip.subscribe()
    }

    pub(crate) fn fill(&self) -> LogFill {
        let applied = self.0.applied.read();
        let (open, spent) = (applied.catalog.open_chunk(), applied.spent);
        LogFill {
            bytes: open.bytes,
            entries: open.entries,
            events: open.events,
            oldest: open.first_event_time,
            spent,
        }
    }

    /// The last applied entry, how many chunks there are, and the size of their frames.
    pub(crate) fn size(&self) -> (LogIndex, usize, u64) {
        let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
        let (sealed, bytes) = directory.size();
        (catalog.applied_index(), sealed + 1, bytes + catalog.open_chunk().bytes)
    }

    /// The positions that topics can be read at. Retention leaves their events until they are forgotten.
    pub(crate) fn hold_views(&self) -> std::ops::RangeInclusive<LogIndex> {
        self.0.applied.write().catalog.retain_readable_positions()
    }

    pub(crate) fn forget_before(&self, position: LogIndex) {
        if self.0.applied.write().catalog.release_positions_before(position) {
            self.0.sweep();
        }
    }

    /// Returns once this entry has been applied.
    pub(crate) async fn reaches_position(&self, position: LogIndex) {
        let _ = self.tip().wait_for(|tip| *tip >= position).await;
    }
}

//! Gives other subsystems read access to the catalog, and lets them wait for entries to be applied
//! to it. The catalog is the state that results from applying the log: topics, subscriptions,
//! progress, users and tokens.

use std::sync::Arc;

use parking_lot::MappedRwLockReadGuard;
use tokio::sync::watch;

use super::shared::{AppliedState, CatalogObserver, StoreShared};
use crate::catalog::Catalog;
use crate::model::{LogIndex, Timestamp};
use crate::storage::Checkpoint;

/// How full the open (newest) chunk of the log is. The leader uses this to decide when to seal it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LogFill {
    pub(crate) bytes: u64,
    pub(crate) entries: u64,
    /// Changed rows of the tables count as events.
    pub(crate) events: u64,
    /// The time of the chunk's first event. `None` if it has no events.
    pub(crate) first_event_time: Option<Timestamp>,
    /// Whether a seal would free the disk space of expired events, or replace a checkpoint of an older format.
    pub(crate) seal_would_free_space: bool,
}

/// The catalog as this node has applied it. It may lag behind the cluster's.
#[derive(Clone)]
pub(crate) struct CatalogView(pub(super) Arc<StoreShared>);

impl CatalogView {
    /// Locks the catalog for reading. No entry is applied while the guard is held.
    pub(crate) fn read(&self) -> MappedRwLockReadGuard<'_, Catalog> {
        self.0.catalog()
    }

    /// Registers `observer` for every later update of the catalog.
    pub(crate) fn add_observer(&self, observer: impl CatalogObserver) {
        self.0.observers.lock().push(Box::new(observer));
    }

    /// Watches the index of the last applied entry.
    pub(crate) fn watch_applied_index(&self) -> watch::Receiver<LogIndex> {
        self.0.applied_index.subscribe()
    }

    pub(crate) fn open_chunk_fill(&self) -> LogFill {
        let applied = self.0.applied.read();
        let open = applied.catalog.open_chunk();
        // A checkpoint of an older format may be too large to send to a new node.
        let is_outdated = |it: &Checkpoint| it.level < applied.catalog.format_level();
        let spent = applied.seal_would_free_space
            || applied.directory.unindexed.is_empty()
                && self.0.checkpoints.borrow().newer.as_ref().is_some_and(is_outdated);
        LogFill {
            bytes: open.bytes,
            entries: open.entries,
            events: open.events + open.rows.len() as u64,
            first_event_time: open.first_event_time,
            seal_would_free_space: spent,
        }
    }

    /// The applied index, the number of chunks including the open one, and their size in bytes
    /// with that of the tables.
    pub(crate) fn size(&self) -> (LogIndex, usize, u64) {
        let AppliedState { catalog, directory, tables, .. } = &*self.0.applied.read();
        let (sealed_count, bytes) = directory.size();
        let bytes = bytes + tables.files().values().map(|it| it.bytes).sum::<u64>();
        (catalog.applied_index(), sealed_count + 1, bytes + catalog.open_chunk().bytes)
    }

    /// Returns the log positions at which topics can be read. From this call on, each position
    /// stays readable, and its events stay on disk, until `release_positions_before` releases it.
    pub(crate) fn retain_readable_positions(&self) -> std::ops::RangeInclusive<LogIndex> {
        self.0.applied.write().catalog.retain_readable_positions()
    }

    /// Ends reads at positions before `position`, and frees the events that only those could see.
    pub(crate) fn release_positions_before(&self, position: LogIndex) {
        if self.0.applied.write().catalog.release_positions_before(position) {
            self.0.reclaim_space();
        }
    }

    /// Returns once the entry at `position` has been applied.
    pub(crate) async fn wait_until_applied(&self, position: LogIndex) {
        let _ = self.watch_applied_index().wait_for(|applied| *applied >= position).await;
    }
}

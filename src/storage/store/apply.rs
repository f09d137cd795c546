//! Applies committed log entries to the catalog, which is the node's in-memory state of topics,
//! subscriptions and users. It then notifies readers, and queues the disk work that an entry
//! causes, such as indexing a chunk that a seal has closed. Raft's state machine is the main
//! caller.

use std::io;
use std::sync::Arc;

use super::damage::DamageTracker;
use super::shared::{AppliedState, StoreShared};
use crate::catalog::{ApplyResult, CatalogUpdate, SealedKeys, Stamp, records_in_reports};
use crate::model::{Entry, EntryKind, NodeIdentity, Record};
use crate::storage::checkpoint::{Checkpoint, Checkpoints};
use crate::storage::error::{Result, StorageError};

use crate::storage::format::index::IndexContents;
use crate::storage::history::ChunkFile;
use crate::storage::recovery::RecoveredState;
use crate::storage::{
    Installation, LogWrite, Maintenance, Replacement, SealedChunk, StorageMessage, WriteCallback,
    WriteJob,
};

/// Changes the catalog, by applying a committed entry or by installing a checkpoint (a copy of the
/// catalog as it was at a seal).
#[derive(Clone)]
pub(crate) struct Applier(pub(super) Arc<StoreShared>);

impl Applier {
    /// Entries must be applied in order, one at a time, and each only after it was appended. A seal
    /// waits here while too many earlier chunks are still unindexed.
    pub(crate) async fn apply(&self, entry: &Entry) -> Result<ApplyResult> {
        let keys = self.find_sealed_keys(entry).await?;
        let permit = match entry.kind {
            EntryKind::Seal => self.0.unindexed_chunk_permits.clone().acquire_owned().await.ok(),
            _ => None,
        };
        let mut guard = self.0.applied.write();
        let AppliedState { catalog, directory, seal_would_free_space: spent, .. } = &mut *guard;
        let old_level = catalog.format_level();
        let applied = catalog.apply(entry, &keys).map_err(io::Error::other)?;
        if catalog.format_level() > old_level {
            self.0
                .actor
                .tell(StorageMessage::Maintain(Maintenance::RaiseFormat(catalog.format_level())));
        }
        if let Some(chunk) = applied.sealed.map(Arc::new)
            && let Some(checkpoint) = Checkpoint::of(catalog)
        {
            directory.unindexed.push_back(chunk.clone());
            *spent = false;
            let sealed =
                SealedChunk { chunk, checkpoint, catalog: catalog.take_sealed(), _permit: permit };
            self.0.actor.tell(StorageMessage::Archive(sealed));
        }
        drop(guard);
        self.0.applied_index.send_replace(entry.id.index);
        // Record on disk that this change of settings is committed, so that a node which restarts
        // without a quorum still knows its topics and tokens.
        if entry.kind == EntryKind::Change && self.0.tail.lock().committed < Some(entry.id) {
            self.0.actor.tell(StorageMessage::Write(WriteJob {
                write: LogWrite::Committed(entry.id),
                done: WriteCallback(None),
            }));
        }
        applied.updates.iter().for_each(|update| self.notify_observers(*update));
        if entry.kind == EntryKind::Trim
            || applied.updates.iter().any(|it| matches!(it, CatalogUpdate::TopicRemoved(_)))
        {
            self.0.reclaim_space();
        }
        Ok(applied.result)
    }

    fn notify_observers(&self, update: CatalogUpdate) {
        if let CatalogUpdate::Range { topic, .. } | CatalogUpdate::TopicRemoved(topic) = update {
            // Dropping the sender wakes the readers.
            self.0.topic_waiters.lock().remove(&topic);
        }
        self.0.observers.lock().iter().for_each(|observer| observer.catalog_updated(update));
    }

    /// Finds which of the entry's dedupe keys were already used in a sealed chunk. The catalog
    /// needs that to detect duplicates, and does no I/O itself.
    async fn find_sealed_keys(&self, entry: &Entry) -> Result<SealedKeys> {
        let mut found = SealedKeys::new();
        let mut keys_to_look_up = Vec::new();
        {
            let directory = &self.0.applied.read().directory;
            if !directory.has_keys && directory.unindexed.is_empty() {
                return Ok(found);
            }
            let records = match entry.kind {
                EntryKind::Events => {
                    Stamp::read(&entry.data).and_then(|(_, records)| Record::parse_all(records))
                }
                EntryKind::Reports => Some(records_in_reports(&entry.data).collect()),
                _ => None,
            };
            let keys_of = |it: &Record| [it.dedupe.map(|it| it.key), it.former_dedupe_key()];
            for key in records.iter().flatten().flat_map(keys_of).flatten() {
                match directory.unindexed.iter().rev().find_map(|chunk| chunk.keys.get(&key)) {
                    Some(first_use) => _ = found.insert(key, *first_use),
                    None => keys_to_look_up.extend(directory.has_keys.then_some(key)),
                }
            }
        }
        if !keys_to_look_up.is_empty() {
            found.extend(
                self.0
                    .keys
                    .call(move |table| table.find(&keys_to_look_up))
                    .await
                    .ok_or(StorageError::Stopped)??,
            );
        }
        Ok(found)
    }

    /// Records that a sealed chunk's index and checkpoint have been written.
    pub(in crate::storage) fn on_chunk_indexed(
        &self,
        contents: IndexContents,
        checkpoints: Checkpoints,
    ) {
        {
            let mut applied = self.0.applied.write();
            applied.directory.add(contents);
            applied.tables = checkpoints.tables();
            self.0.checkpoints.send_replace(checkpoints);
        }
        self.0.reclaim_space();
    }

    /// Decides what to free of a wide chunk, now that all of its topics have been read.
    pub(in crate::storage) fn on_chunk_reviewed(&self, contents: &IndexContents) {
        self.0.applied.write().directory.review(contents);
        self.0.reclaim_space();
    }

    /// Records that a sealed chunk has been compacted or repaired, so it no longer counts as
    /// damaged.
    pub(in crate::storage) fn on_chunk_rewritten(&self, contents: IndexContents) {
        let first = contents.first;
        self.0.applied.write().directory.add(contents);
        DamageTracker(self.0.clone()).clear(Some(first));
    }

    /// Replaces the catalog by `checkpoint`, and the unsealed part of the log by the staged
    /// `files`. Nothing may be appended or applied until this returns.
    pub(crate) async fn install(
        &self,
        checkpoint: Checkpoint,
        files: Vec<ChunkFile>,
    ) -> Result<()> {
        self.0
            .request(|done| {
                StorageMessage::Install(Installation {
                    replacement: Replacement::History(checkpoint, files),
                    done,
                })
            })
            .await
    }

    /// Moves the whole log to a subfolder and starts an empty one, so that the node can join
    /// another cluster. Raft must not be running.
    pub(crate) async fn start_over(&self, identity: NodeIdentity) -> Result<()> {
        self.0
            .request(|done| {
                StorageMessage::Install(Installation {
                    replacement: Replacement::EmptyLog(identity),
                    done,
                })
            })
            .await
    }

    /// Replaces the in-memory state by what recovery has loaded, at a start or after an install.
    pub(in crate::storage) fn load_recovered_state(
        &self,
        RecoveredState { catalog, directory, tail, checkpoints, damaged }: RecoveredState,
    ) {
        let applied_index = catalog.applied_index();
        *self.0.tail.lock() = tail;
        *self.0.applied.write() = AppliedState {
            catalog,
            directory,
            tables: checkpoints.tables(),
            seal_would_free_space: false,
        };
        self.0.checkpoints.send_replace(checkpoints);
        self.0.applied_index.send_replace(applied_index);
        self.0.topic_waiters.lock().clear();
        self.0.damage.send_replace(Default::default());
        damaged.into_iter().for_each(|(chunk, problem)| {
            DamageTracker(self.0.clone()).report(Some(chunk), problem)
        });
    }
}

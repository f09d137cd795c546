//! Applying committed entries, and the work on disk that follows from it.

use std::io;
use std::sync::Arc;

use super::damage::DamageTracker;
use super::shared::{AppliedState, StoreShared};
use crate::catalog::{ApplyResult, CatalogUpdate, SealedKeys, Stamp};
use crate::model::{Entry, EntryKind, NodeIdentity, Record};
use crate::storage::archive::{Checkpoint, Checkpoints};
use crate::storage::error::{Result, StorageError};
use crate::storage::format::document;
use crate::storage::format::index::IndexContents;
use crate::storage::history::ChunkFile;
use crate::storage::recovery::RecoveredState;
use crate::storage::{
    Installation, LogWrite, Maintenance, Replacement, SealedChunk, StorageMessage, WriteCallback,
    WriteJob,
};

/// Changes the catalog: by applying a committed entry, or by installing a checkpoint.
#[derive(Clone)]
pub(crate) struct Applier(pub(super) Arc<StoreShared>);

impl Applier {
    /// Entries must come in order, one at a time, each after it was appended.
    pub(crate) async fn apply(&self, entry: &Entry) -> Result<ApplyResult> {
        let keys = self.sealed_keys(entry).await?;
        let room = match entry.kind {
            EntryKind::Seal => self.0.room_to_seal.clone().acquire_owned().await.ok(),
            _ => None,
        };
        let mut guard = self.0.applied.write();
        let AppliedState { catalog, directory, spent } = &mut *guard;
        let level = catalog.format_level();
        let applied = catalog.apply(entry, &keys).map_err(io::Error::other)?;
        if catalog.format_level() > level {
            self.0
                .actor
                .tell(StorageMessage::Chore(Maintenance::RaiseFormat(catalog.format_level())));
        }
        if let Some(chunk) = applied.sealed.map(Arc::new)
            && let Some(checkpoint) = Checkpoint::of(catalog, document::encode(catalog).into())
        {
            directory.unindexed.push_back(chunk.clone());
            *spent = false;
            let sealed = SealedChunk { chunk, checkpoint, _room: room };
            self.0.actor.tell(StorageMessage::Archive(sealed));
        }
        drop(guard);
        self.0.tip.send_replace(entry.id.index);
        // So that a node which starts with no quorum still knows its topics and tokens.
        if entry.kind == EntryKind::Change && self.0.tail.lock().committed < Some(entry.id) {
            self.0.actor.tell(StorageMessage::Write(WriteJob {
                write: LogWrite::Committed(entry.id),
                done: WriteCallback(None),
            }));
        }
        applied.updates.iter().for_each(|notice| self.announce(*notice));
        if entry.kind == EntryKind::Trim
            || applied.updates.iter().any(|it| matches!(it, CatalogUpdate::TopicRemoved(_)))
        {
            self.0.sweep();
        }
        Ok(applied.result)
    }

    fn announce(&self, notice: CatalogUpdate) {
        if let CatalogUpdate::Range { topic, .. } | CatalogUpdate::TopicRemoved(topic) = notice {
            // Dropping the sender wakes the readers.
            self.0.growth.lock().remove(&topic);
        }
        self.0.followers.lock().iter().for_each(|follower| follower.notice(notice));
    }

    /// Looks up ahead what the catalog, which does no I/O, will want to know.
    async fn sealed_keys(&self, entry: &Entry) -> Result<SealedKeys> {
        let (mut found, mut sought) = (SealedKeys::new(), Vec::new());
        {
            let directory = &self.0.applied.read().directory;
            if entry.kind != EntryKind::Events
                || !directory.has_keys && directory.unindexed.is_empty()
            {
                return Ok(found);
            }
            let records =
                Stamp::read(&entry.data).and_then(|(_, records)| Record::parse_all(records));
            for key in records.iter().flatten().filter_map(|record| Some(record.dedupe?.key)) {
                match directory.unindexed.iter().rev().find_map(|chunk| chunk.keys.get(&key)) {
                    Some(seen) => _ = found.insert(key, *seen),
                    None => sought.extend(directory.has_keys.then_some(key)),
                }
            }
        }
        if !sought.is_empty() {
            found.extend(
                self.0
                    .keys
                    .call(move |table| table.find(&sought))
                    .await
                    .ok_or(StorageError::Stopped)??,
            );
        }
        Ok(found)
    }

    pub(in crate::storage) fn archived(&self, contents: IndexContents, checkpoints: Checkpoints) {
        self.0.applied.write().directory.add(contents);
        self.0.checkpoints.send_replace(checkpoints);
        self.0.sweep();
    }

    /// A sealed chunk has been thinned or mended.
    pub(in crate::storage) fn rewritten(&self, contents: IndexContents) {
        let first = contents.first;
        self.0.applied.write().directory.add(contents);
        DamageTracker(self.0.clone()).acquit(Some(first));
    }

    /// Replaces the catalog and all of the log that is not sealed. Nothing may be appended or
    /// applied until it returns.
    pub(crate) async fn install(
        &self,
        checkpoint: Checkpoint,
        parts: Vec<ChunkFile>,
    ) -> Result<()> {
        self.0
            .request(|done| {
                StorageMessage::Install(Installation {
                    with: Replacement::History(checkpoint, parts),
                    done,
                })
            })
            .await
    }

    /// Sets the whole log aside, for one of another cluster. Consensus must not be running.
    pub(crate) async fn start_over(&self, identity: NodeIdentity) -> Result<()> {
        self.0
            .request(|done| {
                StorageMessage::Install(Installation { with: Replacement::Nothing(identity), done })
            })
            .await
    }

    pub(in crate::storage) fn installed(
        &self,
        RecoveredState { catalog, directory, tail, checkpoints, damaged }: RecoveredState,
    ) {
        let tip = catalog.applied_index();
        *self.0.tail.lock() = tail;
        *self.0.applied.write() = AppliedState { catalog, directory, spent: false };
        self.0.checkpoints.send_replace(checkpoints);
        self.0.tip.send_replace(tip);
        self.0.growth.lock().clear();
        self.0.damage.send_replace(Default::default());
        damaged.into_iter().for_each(|(chunk, problem)| {
            DamageTracker(self.0.clone()).suspect(Some(chunk), problem)
        });
    }
}

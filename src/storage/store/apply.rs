//! Applying committed entries, and the work on disk that follows from it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{AppliedState, Store};
use crate::catalog::{ApplyResult, CatalogUpdate, SealedKeys, Stamp};
use crate::model::{Entry, EntryKind, LogIndex, Record};
use crate::storage::archive::{Checkpoint, Checkpoints};
use crate::storage::error::{Result, StorageError};
use crate::storage::format::document;
use crate::storage::format::index::IndexContents;
use crate::storage::{LogWrite, Maintenance, SealedChunk, StorageMessage, WriteCallback, WriteJob};

impl Store {
    /// Entries must come in order, one at a time, each after it was appended.
    pub(crate) async fn apply(&self, entry: &Entry) -> Result<ApplyResult> {
        let keys = self.sealed_keys(entry).await?;
        let room = match entry.kind {
            EntryKind::Seal => self.0.room_to_seal.clone().acquire_owned().await.ok(),
            _ => None,
        };
        let mut guard = self.0.applied.write();
        let AppliedState { catalog, directory, spent } = &mut *guard;
        let level = catalog.level();
        let applied = catalog.apply(entry, &keys).map_err(io::Error::other)?;
        if catalog.level() > level {
            self.0.actor.tell(StorageMessage::Chore(Maintenance::RaiseFormat(catalog.level())));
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
        if entry.kind == EntryKind::Change && self.committed() < Some(entry.id) {
            self.0.actor.tell(StorageMessage::Write(WriteJob {
                write: LogWrite::Committed(entry.id),
                done: WriteCallback(None),
            }));
        }
        applied.notices.iter().for_each(|notice| self.announce(*notice));
        if entry.kind == EntryKind::Trim
            || applied.notices.iter().any(|it| matches!(it, CatalogUpdate::TopicRemoved(_)))
        {
            self.sweep();
        }
        Ok(applied.answer)
    }

    /// The positions that topics can be read at. Retention leaves their events until they are forgotten.
    pub(crate) fn hold_views(&self) -> std::ops::RangeInclusive<LogIndex> {
        self.0.applied.write().catalog.hold_views()
    }

    pub(crate) fn forget_before(&self, position: LogIndex) {
        if self.0.applied.write().catalog.forget_before(position) {
            self.sweep();
        }
    }

    /// Returns once this entry has been applied.
    pub(crate) async fn reaches_position(&self, position: LogIndex) {
        let _ = self.tip().wait_for(|tip| *tip >= position).await;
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
        self.sweep();
    }

    /// A sealed chunk has been thinned or mended.
    pub(in crate::storage) fn rewritten(&self, contents: IndexContents) {
        let first = contents.first;
        self.0.applied.write().directory.add(contents);
        self.acquit(Some(first));
    }

    /// The last entry that neither consensus nor a replay can ask for.
    pub(super) fn unneeded(&self) -> Option<LogIndex> {
        let older = self.0.checkpoints.borrow().older.as_ref().map(|it| it.seal.index);
        older.min(self.0.tail.lock().purged().map(|it| it.index))
    }

    pub(super) fn sweep(&self) {
        let replay = self.0.checkpoints.borrow().older.as_ref().map(|it| it.time);
        let limits = self.unneeded().zip(replay);
        let AppliedState { catalog, directory, spent } = &mut *self.0.applied.write();
        *spent = directory.is_spent(catalog);
        if let Some((unneeded, replay)) = limits.filter(|_| self.0.pins.load(SeqCst) == 0) {
            for waste in directory.sweep(catalog, unneeded, replay) {
                self.0.actor.tell(StorageMessage::Chore(Maintenance::Free(waste)));
            }
        }
    }
}

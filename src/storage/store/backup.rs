//! Streams a backup of a running node. A backup holds the newest checkpoint (the catalog as it was
//! at a seal), its table files, and the sealed chunks up to it. The catch-up subsystem's `ChunkServer::backup` is the
//! caller.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::damage::DamageTracker;
use super::history::ChunkStore;
use super::shared::StoreShared;
use crate::catalog::RetainedData;
use crate::model::limits;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::{FileName, Folder};
use crate::storage::format::backup::BackupWriter;
use crate::storage::{ChunkFile, compaction, inspection, tables};

/// While a pin exists, retention does not start to remove or compact any chunk.
pub(crate) struct BackupPin(Arc<StoreShared>);

impl Drop for BackupPin {
    fn drop(&mut self) {
        self.0.running_backups.fetch_sub(1, SeqCst);
        self.0.reclaim_space();
    }
}

/// Starts backups, and counts those that are running.
#[derive(Clone)]
pub(crate) struct Backups(pub(super) Arc<StoreShared>);

impl Backups {
    /// The number of pins that exist.
    pub(crate) fn backups_running(&self) -> usize {
        self.0.running_backups.load(SeqCst)
    }

    pub(crate) fn pin(&self) -> BackupPin {
        self.0.running_backups.fetch_add(1, SeqCst);
        BackupPin(self.0.clone())
    }
}

/// Encodes a whole file for the backup, without copying it.
fn pieces_of(writer: &mut BackupWriter, name: FileName, file: &Bytes) -> Vec<Bytes> {
    file.chunks(limits::PIECE_BYTES)
        .flat_map(|piece| writer.piece(name, file.slice_ref(piece)))
        .collect()
}

impl BackupPin {
    /// Sends the backup's bytes to `output`, and verifies each chunk first. The newest checkpoint
    /// must have been written after this pin was taken, so that all of its chunks still exist.
    /// Fails if `output` accepts nothing for `stall_timeout`.
    ///
    /// What `retained` does not list is left out. It must be from before that checkpoint.
    pub(crate) async fn write_backup(
        &self,
        retained: Option<Arc<RetainedData>>,
        output: &mpsc::Sender<Bytes>,
        stall_timeout: Duration,
    ) -> Result<()> {
        let send = async |bytes: Bytes| {
            output.send_timeout(bytes, stall_timeout).await.map_err(|_| {
                io::Error::other("the client has disconnected, or read nothing for backup_stall")
            })
        };
        let chunks = ChunkStore(self.0.clone());
        let damage = DamageTracker(self.0.clone());
        let checkpoint = self.0.checkpoints.borrow().newer.clone().ok_or(StorageError::Stopped)?;
        if let Some(problem) = damage.describe_missing_data() {
            return Err(StorageError::Unreadable { chunk: None, problem });
        }
        let (mut writer, header) = BackupWriter::new(checkpoint.level);
        send(header).await?;
        for bytes in
            pieces_of(&mut writer, FileName::Checkpoint(checkpoint.seal.index), &checkpoint.file)
        {
            send(bytes).await?;
        }
        for (number, file) in checkpoint.tables.files() {
            let (name, digest) = (FileName::Table(number), file.digest);
            let read = self
                .0
                .run_on_bulk_worker(move |folder| tables::read_intact(folder, name, digest))
                .await;
            let contents = Bytes::from(
                read.inspect_err(|error| damage.report(Some(number), error.to_string()))?,
            );
            for bytes in pieces_of(&mut writer, name, &contents) {
                send(bytes).await?;
            }
        }
        for first in
            chunks.summaries(checkpoint.seal.index).into_iter().map(|summary| summary.first)
        {
            let retained = retained.clone();
            let verify_and_purge = move |folder: &Folder| {
                let contents = inspection::verify(folder, first)?;
                let purged = match retained {
                    Some(it) if compaction::needs_purge(folder, &contents, &it)? => {
                        Some(compaction::purged(folder, &contents, &it)?)
                    }
                    _ => None,
                };
                Ok((contents, purged.map(Bytes::from)))
            };
            let verified = self.0.run_on_bulk_worker(verify_and_purge).await;
            let (contents, purged) =
                verified.inspect_err(|error| damage.report(Some(first), error.to_string()))?;
            if let Some(index) = purged {
                for bytes in pieces_of(&mut writer, FileName::Index(first), &index) {
                    send(bytes).await?;
                }
                continue;
            }
            for chunk_file in ChunkFile::all_of(&contents) {
                for position in (0..).step_by(limits::PIECE_BYTES) {
                    let piece = chunks
                        .read_piece(chunk_file, position)
                        .await?
                        .ok_or_else(|| io::Error::other("a chunk is being repaired"))?;
                    if piece.is_empty() {
                        break;
                    }
                    for bytes in writer.piece(chunk_file.name(), piece) {
                        send(bytes).await?;
                    }
                }
            }
        }
        Ok(send(writer.finish()).await?)
    }
}

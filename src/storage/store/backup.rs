//! A backup of a running node: its newest checkpoint, and the chunks that that counts on.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::damage::DamageTracker;
use super::history::ChunkStore;
use super::shared::StoreShared;
use crate::model::limits;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::FileName;
use crate::storage::format::backup::BackupWriter;
use crate::storage::{ChunkFile, inspection};

/// While it lives, retention leaves the files as they are.
pub(crate) struct BackupPin(Arc<StoreShared>);

impl Drop for BackupPin {
    fn drop(&mut self) {
        self.0.pins.fetch_sub(1, SeqCst);
        self.0.sweep();
    }
}

/// Starts backups, and counts those that are running.
#[derive(Clone)]
pub(crate) struct Backups(pub(super) Arc<StoreShared>);

impl Backups {
    /// How many backups are holding retention back.
    pub(crate) fn backups_running(&self) -> usize {
        self.0.pins.load(SeqCst)
    }

    pub(crate) fn pin(&self) -> BackupPin {
        self.0.pins.fetch_add(1, SeqCst);
        BackupPin(self.0.clone())
    }
}

impl BackupPin {
    /// The newest checkpoint must be from after the pin. It gives up when `to` takes nothing for `stall`.
    pub(crate) async fn write_backup(
        &self,
        to: &mpsc::Sender<Bytes>,
        stall: Duration,
    ) -> Result<()> {
        let send = async |bytes: Bytes| {
            to.send_timeout(bytes, stall).await.map_err(|_| {
                io::Error::other("its reader has gone, or has read nothing for backup_stall")
            })
        };
        let chunks = ChunkStore(self.0.clone());
        let damage = DamageTracker(self.0.clone());
        let checkpoint = self.0.checkpoints.borrow().newer.clone().ok_or(StorageError::Stopped)?;
        if let Some(problem) = damage.gap() {
            return Err(StorageError::Unreadable { chunk: None, problem });
        }
        let (mut writer, mark) = BackupWriter::new(checkpoint.level);
        send(mark).await?;
        for piece in checkpoint.file.chunks(limits::PIECE_BYTES) {
            for bytes in writer.piece(
                FileName::Checkpoint(checkpoint.seal.index),
                checkpoint.file.slice_ref(piece),
            ) {
                send(bytes).await?;
            }
        }
        for first in chunks.listing(checkpoint.seal.index).into_iter().map(|listed| listed.first) {
            let verified = self.0.in_bulk(move |folder| inspection::verify(folder, first)).await;
            for part in ChunkFile::all_of(
                &verified.inspect_err(|error| damage.suspect(Some(first), error.to_string()))?,
            ) {
                for position in (0..).step_by(limits::PIECE_BYTES) {
                    let piece = chunks
                        .piece(part, position)
                        .await?
                        .ok_or_else(|| io::Error::other("a chunk is being mended"))?;
                    if piece.is_empty() {
                        break;
                    }
                    for bytes in writer.piece(part.name(), piece) {
                        send(bytes).await?;
                    }
                }
            }
        }
        Ok(send(writer.finish()).await?)
    }
}

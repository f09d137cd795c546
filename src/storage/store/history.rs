//! Giving sealed history to a peer, and taking it from one.

use std::io;

use bytes::Bytes;
use nightdesk_actors::Reply;

use super::{Applied, Store};
use crate::catalog::Catalog;
use crate::model::{LogIndex, limits};
use crate::storage::archive::{Checkpoint, Checkpoints};
use crate::storage::directory::Directory;
use crate::storage::error::{Result, StorageError};
use crate::storage::history::{self, Listed, Part};
use crate::storage::tail::Tail;
use crate::storage::{Done, Installation, Request};

impl Store {
    /// The chunks up to a seal.
    pub(crate) fn manifest(&self, seal: LogIndex) -> Vec<Listed> {
        self.0.applied.read().directory.manifest(seal)
    }

    /// The first chunk that this node has no checkpoint after.
    pub(crate) fn unsealed(&self) -> LogIndex {
        self.0.checkpoints.borrow().newer.as_ref().map_or(LogIndex(0), |it| it.seal.index.next())
    }

    /// A piece of a sealed file, which is short at its end. `None` if retention has taken it.
    pub(crate) async fn piece(&self, part: Part, position: u64) -> Result<Option<Bytes>> {
        if part.first() >= self.unsealed() {
            return Err(io::Error::other("that chunk is not sealed here").into());
        }
        self.on_disk(move |folder| {
            let file = match folder.open(part.name()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                file => file?,
            };
            let len = file.len()?.saturating_sub(position).min(limits::PIECE_BYTES as u64);
            Ok(Some(file.read_vec(position, len as usize)?.into()))
        })
        .await
    }

    /// Pieces must come in order.
    pub(crate) async fn stage(&self, part: Part, position: u64, piece: Bytes) -> Result<()> {
        self.on_disk(move |folder| {
            let (folder, name) = (folder.staging(), part.name());
            Ok(if position == 0 { folder.create(name) } else { folder.open(name) }?
                .write(position, &piece)?)
        })
        .await
    }

    /// Succeeds if the whole part has been staged, now or before a restart.
    pub(crate) async fn verify(&self, part: Part) -> Result<()> {
        self.on_disk(move |folder| history::verify(folder, part)).await
    }

    /// Replaces the catalog and all of the log that is not sealed. Nothing may be appended or
    /// applied until it returns.
    pub(crate) async fn install(&self, checkpoint: Checkpoint, parts: Vec<Part>) -> Result<()> {
        let (reply, installed) = Reply::channel();
        self.0.actor.tell(Request::Install(Installation {
            checkpoint,
            parts,
            done: Done::new(|done| reply.send(done)),
        }));
        installed.await.filter(|done| *done).map(drop).ok_or(StorageError::Stopped)
    }

    pub(in crate::storage) fn installed(
        &self,
        (catalog, directory, tail, checkpoints): (Catalog, Directory, Tail, Checkpoints),
    ) {
        let tip = catalog.tip();
        *self.0.tail.lock() = tail;
        *self.0.applied.write() = Applied { catalog, directory };
        self.0.checkpoints.send_replace(checkpoints);
        self.0.tip.send_replace(tip);
        self.0.growth.lock().clear();
    }
}

//! Implements openraft's state machine on top of the catalog, which is the state that results from
//! applying the log.
//!
//! The Raft snapshot is the newest checkpoint: a file with the catalog as it was at a seal, the
//! entry that closes a chunk of the log. Storage writes checkpoints by itself, so nothing is built
//! here.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};

use super::types::{RaftTypes, from_raft_entry, stored_membership};
use crate::storage::{Applier, CatalogView, Checkpoint, ChunkFile, ChunkStore, LogStore, Store};

#[derive(Clone)]
pub(super) struct CatalogMachine {
    applier: Applier,
    catalog: CatalogView,
    chunks: ChunkStore,
    log: LogStore,
}

impl CatalogMachine {
    pub(super) fn new(store: &Store) -> Self {
        let Store { applier, catalog, chunks, log, .. } = store.clone();
        CatalogMachine { applier, catalog, chunks, log }
    }
}

/// The data of a Raft snapshot.
#[derive(Default)]
pub(super) struct StagedSnapshot {
    /// `None` only in the default value, which openraft's test suite uses.
    pub(super) checkpoint: Option<Checkpoint>,
    /// The chunk files that catch-up has downloaded for this snapshot. Empty unless the snapshot is
    /// about to be installed.
    pub(super) chunk_files: Vec<ChunkFile>,
}

pub(super) fn snapshot_meta(checkpoint: &Checkpoint) -> io::Result<SnapshotMetaOf<RaftTypes>> {
    Ok(SnapshotMetaOf::<RaftTypes> {
        last_log_id: Some(checkpoint.seal.into()),
        last_membership: stored_membership(checkpoint.members.clone())?,
    })
}

impl RaftStateMachine<RaftTypes> for CatalogMachine {
    type SnapshotData = StagedSnapshot;
    type SnapshotBuilder = CatalogMachine;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<RaftTypes>>, StoredMembershipOf<RaftTypes>)> {
        let catalog = self.catalog.read();
        Ok((catalog.applied().map(Into::into), stored_membership(catalog.members().cloned())?))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<RaftTypes>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let answer = self.applier.apply(&from_raft_entry(entry)).await?;
            if let Some(responder) = responder {
                responder.send(answer);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> CatalogMachine {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<RaftTypes>,
        snapshot: StagedSnapshot,
    ) -> io::Result<()> {
        // An install discards the log. If the log has the snapshot's seal, the entries after that
        // seal may have been acknowledged, so they must not be discarded.
        let checkpoint = snapshot.checkpoint.filter(|it| !self.log.contains(it.seal));
        let checkpoint = checkpoint
            .ok_or_else(|| io::Error::other("the log already has the snapshot's last entry"))?;
        Ok(self.applier.install(checkpoint, snapshot.chunk_files).await?)
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<RaftTypes, StagedSnapshot>>> {
        let Some(checkpoint) = self.chunks.checkpoints().borrow().newer.clone() else {
            return Ok(None);
        };
        let meta = snapshot_meta(&checkpoint)?;
        Ok(Some(SnapshotOf::<RaftTypes, StagedSnapshot> {
            meta,
            snapshot: StagedSnapshot { checkpoint: Some(checkpoint), chunk_files: Vec::new() },
        }))
    }
}

impl RaftSnapshotBuilder<RaftTypes> for CatalogMachine {
    type SnapshotData = StagedSnapshot;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<RaftTypes, StagedSnapshot>> {
        self.get_current_snapshot().await?.ok_or_else(|| io::Error::other("there is no checkpoint"))
    }
}

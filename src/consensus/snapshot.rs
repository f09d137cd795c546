//! Installs the snapshot that a leader sends to a node that is too far behind for appends.
//!
//! The snapshot has a checkpoint of the catalog, but only lists the chunks that hold the events.
//! The catch-up subsystem downloads those chunks first, and then installs the snapshot. In the
//! other order, a node could be elected while it has no events.

use std::sync::Arc;

use bytes::Bytes;
use openraft::type_config::alias::SnapshotOf;

use super::machine::{StagedSnapshot, snapshot_meta};
use super::shared::GroupShared;
use super::types::RaftTypes;
use super::wire::{self, ServiceError, unpack};
use crate::catalog::to_json;
use crate::model::Vote;
use crate::storage::{Checkpoint, ChunkFile, ChunkSummary};

/// A snapshot as the leader has sent it.
#[derive(Clone)]
pub(crate) struct OfferedSnapshot {
    /// The leader's vote, which gives its term and its id.
    pub(crate) vote: Vote,
    pub(crate) checkpoint: Checkpoint,
    /// The sealed chunks up to the checkpoint.
    pub(crate) chunks: Vec<ChunkSummary>,
}

impl OfferedSnapshot {
    pub(crate) fn parse(payload: Bytes) -> Result<Self, ServiceError> {
        let (wire::SnapshotCall { vote, chunks }, file) = unpack(payload)?;
        Ok(OfferedSnapshot {
            vote,
            chunks,
            checkpoint: Checkpoint::parse(file).ok_or("the checkpoint cannot be read")?,
        })
    }
}

/// Installs a leader's snapshot, once its chunks have been fetched.
#[derive(Clone)]
pub(crate) struct SnapshotInstaller(pub(super) Arc<GroupShared>);

impl SnapshotInstaller {
    /// Whether this node needs the snapshot. It does not if its log has the snapshot's last entry
    /// (a seal), or if it has applied that far. An install would discard the entries after the
    /// seal, and they may have been acknowledged.
    pub(crate) fn needs(&self, snapshot: &OfferedSnapshot) -> bool {
        let (store, seal) = (&self.0.store, snapshot.checkpoint.seal);
        !store.log.contains(seal) && store.catalog.read().applied() < Some(seal)
    }

    /// Installs the snapshot with its downloaded chunk files, if this node still needs it. Returns
    /// the answer for the leader, in JSON: the later of this node's vote and the leader's.
    pub(crate) async fn install(
        &self,
        snapshot: OfferedSnapshot,
        files: Vec<ChunkFile>,
    ) -> Result<Bytes, ServiceError> {
        let vote = snapshot.vote;
        if !self.needs(&snapshot) {
            return Ok(to_json(
                &self
                    .0
                    .store
                    .metadata
                    .vote()
                    .filter(|ours| (ours.term, ours.leader) > (vote.term, vote.leader))
                    .unwrap_or(vote),
            ));
        }
        let meta = snapshot_meta(&snapshot.checkpoint)?;
        let snapshot = SnapshotOf::<RaftTypes, StagedSnapshot> {
            meta,
            snapshot: StagedSnapshot { checkpoint: Some(snapshot.checkpoint), chunk_files: files },
        };
        Ok(to_json(&Vote::from(
            self.0.raft()?.install_full_snapshot(vote.into(), snapshot).await?.vote,
        )))
    }
}

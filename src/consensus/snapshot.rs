//! A leader's word that its log has moved on. The sync subsystem gets the chunks first, and only
//! then has this installed: the other order would make a node that can be elected, and has no events.

use std::sync::Arc;

use bytes::Bytes;
use openraft::type_config::alias::SnapshotOf;

use super::machine::{StagedSnapshot, meta_of};
use super::shared::GroupShared;
use super::types::RaftTypes;
use super::wire::{self, ServiceError, unpack};
use crate::catalog::to_json;
use crate::model::Vote;
use crate::storage::{Checkpoint, ChunkFile, ChunkSummary};

#[derive(Clone)]
pub(crate) struct OfferedSnapshot {
    pub(crate) vote: Vote,
    pub(crate) checkpoint: Checkpoint,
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
    /// An install replaces the whole tail, and what follows a seal that it has may have been acknowledged.
    pub(crate) fn lacks(&self, snapshot: &OfferedSnapshot) -> bool {
        let (store, seal) = (&self.0.store, snapshot.checkpoint.seal);
        !store.log.holds(seal) && store.catalog.read().applied() < Some(seal)
    }

    /// Gives the answer for the leader.
    pub(crate) async fn install(
        &self,
        snapshot: OfferedSnapshot,
        parts: Vec<ChunkFile>,
    ) -> Result<Bytes, ServiceError> {
        let vote = snapshot.vote;
        if !self.lacks(&snapshot) {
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
        let meta = meta_of(&snapshot.checkpoint)?;
        let snapshot = SnapshotOf::<RaftTypes, StagedSnapshot> {
            meta,
            snapshot: StagedSnapshot { checkpoint: Some(snapshot.checkpoint), parts },
        };
        Ok(to_json(&Vote::from(
            self.0.raft()?.install_full_snapshot(vote.into(), snapshot).await?.vote,
        )))
    }
}

//! A leader's word that its log has moved on. The sync subsystem gets the chunks first, and only
//! then has this installed: the other order would make a node that can be elected, and has no events.

use bytes::Bytes;
use openraft::type_config::alias::SnapshotOf;

use super::Group;
use super::machine::{History, meta_of};
use super::service::Failure;
use super::types::Types;
use super::wire::{self, unpack};
use crate::catalog::to_json;
use crate::model::Vote;
use crate::storage::{Checkpoint, Listed, Part};

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) vote: Vote,
    pub(crate) checkpoint: Checkpoint,
    pub(crate) chunks: Vec<Listed>,
}

impl Snapshot {
    pub(crate) fn parse(payload: Bytes) -> Result<Self, Failure> {
        let (wire::Snapshot { vote, chunks }, file) = unpack(payload)?;
        Ok(Snapshot {
            vote,
            chunks,
            checkpoint: Checkpoint::parse(file).ok_or("the checkpoint cannot be read")?,
        })
    }
}

impl Group {
    /// An install replaces the whole tail, and what follows a seal that it has may have been acknowledged.
    pub(crate) fn lacks(&self, snapshot: &Snapshot) -> bool {
        let (store, seal) = (&self.0.store, snapshot.checkpoint.seal);
        !store.holds(seal) && store.catalog().applied() < Some(seal)
    }

    /// Gives the answer for the leader.
    pub(crate) async fn install(
        &self,
        snapshot: Snapshot,
        parts: Vec<Part>,
    ) -> Result<Bytes, Failure> {
        let vote = snapshot.vote;
        if !self.lacks(&snapshot) {
            return Ok(to_json(
                &self
                    .0
                    .store
                    .vote()
                    .filter(|ours| (ours.term, ours.leader) > (vote.term, vote.leader))
                    .unwrap_or(vote),
            ));
        }
        let meta = meta_of(&snapshot.checkpoint)?;
        let snapshot = SnapshotOf::<Types, History> {
            meta,
            snapshot: History { checkpoint: Some(snapshot.checkpoint), parts },
        };
        Ok(to_json(&Vote::from(
            self.raft()?.install_full_snapshot(vote.into(), snapshot).await?.vote,
        )))
    }
}

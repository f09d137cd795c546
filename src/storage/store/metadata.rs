//! What a node stores about itself, apart from the log: its id, its vote and its cluster.

use std::sync::Arc;

use super::shared::StoreShared;
use crate::model::{NodeId, NodeIdentity, Vote};
use crate::storage::LogWrite;
use crate::storage::error::Result;

/// Reads come from memory. A write is on disk when it returns.
#[derive(Clone)]
pub(crate) struct NodeMetadata(pub(super) Arc<StoreShared>);

impl NodeMetadata {
    pub(crate) fn node(&self) -> NodeId {
        self.0.node
    }

    pub(crate) fn vote(&self) -> Option<Vote> {
        self.0.tail.lock().stored_vote.vote
    }

    pub(crate) async fn save_vote(&self, vote: Vote) -> Result<()> {
        self.0.write(LogWrite::Vote(vote)).await?;
        self.0.tail.lock().stored_vote.vote = Some(vote);
        Ok(())
    }

    pub(crate) fn identity(&self) -> Option<NodeIdentity> {
        self.0.tail.lock().stored_vote.identity.clone()
    }

    pub(crate) async fn save_identity(&self, identity: NodeIdentity) -> Result<()> {
        self.0.write(LogWrite::Identity(identity.clone())).await?;
        self.0.tail.lock().stored_vote.identity = Some(identity);
        Ok(())
    }

    /// It may have lost entries that it had acknowledged, so it must not vote as if it had them.
    pub(crate) fn is_abstaining(&self) -> bool {
        self.0.tail.lock().stored_vote.abstaining
    }

    /// What has been appended so far is synced first.
    pub(crate) async fn stop_abstaining(&self) -> Result<()> {
        self.0.write(LogWrite::Whole).await?;
        self.0.tail.lock().stored_vote.abstaining = false;
        Ok(())
    }
}

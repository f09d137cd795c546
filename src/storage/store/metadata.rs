//! Reads and writes what a node stores about itself apart from the log: its id, its Raft vote, its
//! cluster, and whether it abstains from elections. The consensus and nodes subsystems write it.

use std::sync::Arc;

use super::shared::StoreShared;
use crate::model::{NodeId, NodeIdentity, Vote};
use crate::storage::LogWrite;
use crate::storage::error::Result;

/// Reads come from memory. A write has been synced to disk when it returns.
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

    /// The node's cluster and its last known members. `None` until the node founds or joins a
    /// cluster.
    pub(crate) fn identity(&self) -> Option<NodeIdentity> {
        self.0.tail.lock().stored_vote.identity.clone()
    }

    pub(crate) async fn save_identity(&self, identity: NodeIdentity) -> Result<()> {
        self.0.write(LogWrite::Identity(identity.clone())).await?;
        self.0.tail.lock().stored_vote.identity = Some(identity);
        Ok(())
    }

    /// Whether the node may have lost entries that it had acknowledged. If so, it must not vote as
    /// if its log were complete.
    pub(crate) fn is_abstaining(&self) -> bool {
        self.0.tail.lock().stored_vote.abstaining
    }

    /// Records that the node has all of those entries again. Every appended entry is synced first.
    pub(crate) async fn stop_abstaining(&self) -> Result<()> {
        self.0.write(LogWrite::StopAbstaining).await?;
        self.0.tail.lock().stored_vote.abstaining = false;
        Ok(())
    }
}

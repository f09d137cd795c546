//! Runs a compaction on every node at once, for `POST /compactions`, and answers a peer that does so.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::catalog::{COMPACT, from_json, to_json};
use crate::catchup::ChunkServer;
use crate::consensus::{ClusterStatus, NoLeader};
use crate::model::{LogIndex, NodeId, limits};
use crate::network::{CallError, CallKind, Channel, PeerCaller, PeerNetwork, PeerService};
use crate::storage::Purger;

#[derive(Clone)]
pub(crate) struct Compactor {
    pub(super) node: NodeId,
    pub(super) purger: Purger,
    pub(super) cluster: ClusterStatus,
    pub(super) chunk_server: ChunkServer,
    pub(super) network: PeerNetwork,
}

/// How a compaction has ended on one node.
#[derive(Serialize)]
pub(crate) struct NodeCompaction {
    id: NodeId,
    pub(crate) name: String,
    /// `compacted`, `failed`, or `absent` for a node that does not answer. It compacts when it is back.
    state: &'static str,
    #[serde(skip)]
    pub(crate) error: Option<String>,
    /// The files that the node has set aside. They may still hold the data.
    set_aside: Vec<String>,
}

impl Compactor {
    /// Returns when every node that answers has removed all that was erased, expired or deleted before the call.
    pub(crate) async fn compact_all(&self) -> Result<Vec<NodeCompaction>, NoLeader> {
        self.chunk_server.seal_and_purge_tables(COMPACT).await?;
        let requested = self.purger.status().requested;
        self.chunk_server.seal(b"").await?;
        let nodes = self.cluster.members().nodes.into_iter().map(async |(id, member)| {
            let result = if id == self.node {
                Some(self.compact_through(requested).await)
            } else {
                self.ask(id, requested).await
            };
            let (state, error, set_aside) = match result {
                Some(Ok(set_aside)) => ("compacted", None, set_aside),
                Some(Err(error)) => ("failed", Some(error), Vec::new()),
                None => ("absent", None, Vec::new()),
            };
            NodeCompaction { id, name: member.name, state, error, set_aside }
        });
        Ok(join_all(nodes).await)
    }

    /// `None` if the peer does not answer. A compaction has no time limit, so pings tell that.
    async fn ask(&self, peer: NodeId, requested: LogIndex) -> Option<Result<Vec<String>, String>> {
        let falls_silent = async {
            let ping =
                || self.network.call(peer, Channel::Bulk, CallKind::ListChunks, vec![to_json(&())]);
            while timeout(limits::AVAILABILITY_TIMEOUT, ping()).await.is_ok() {
                sleep(limits::COMPACTION_CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            answer = self.network.call(peer, Channel::Bulk, CallKind::Compact, vec![to_json(&requested)]) => match answer {
                Ok(paths) => Some(from_json(&paths)),
                Err(CallError::Failed(error)) => Some(Err(error)),
                Err(_) => None,
            },
            () = falls_silent => None,
        }
    }

    async fn compact_through(&self, requested: LogIndex) -> Result<Vec<String>, String> {
        let ready = async {
            while !self.purger.has_reached(requested) || self.purger.has_unpurged_tables() {
                sleep(limits::SEAL_RETRY_DELAY).await;
            }
        };
        let waited = timeout(limits::COMPACTION_RETRY_DELAY, ready).await;
        waited.map_err(
            |_| "it is catching up, or sending its log to a node that is; it compacts afterwards",
        )?;
        self.purger.purge(true).await.map_err(|error| error.to_string())
    }
}

impl PeerService for Compactor {
    fn call(
        self: Arc<Self>,
        _: PeerCaller,
        _: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(async move {
            let requested = from_json(&payload)?;
            Ok(to_json(&self.compact_through(requested).await?))
        })
    }
}

//! The handles and settings that every HTTP connection and request handler shares.

use std::sync::Arc;

use nightdesk_actors::{Scope, System};
use nightdesk_states::Clock;
use tokio::sync::{Semaphore, watch};

use super::meters::IngestMetrics;
use super::{Http, HttpConfig, SocketShared};
use crate::catchup::ChunkServer;
use crate::clock::ClusterClock;
use crate::consensus::{ClusterStatus, Group, LogWriter};
use crate::fleet::LogTip;
use crate::nodes::Membership;
use crate::storage::{
    Backups, CatalogView, ChunkStore, DamageTracker, DiskSpace, NodeMetadata, Store,
};
use crate::topics::TopicHandles;
use crate::users::UserAdmin;

/// Cloned for each API request, so that `api/authorize.rs` can confine `topics` for that request.
#[derive(Clone)]
pub(super) struct AppState {
    /// In an API handler, these handles find only the topic on which the caller's permission was
    /// checked.
    pub(super) topics: TopicHandles,
    pub(super) users: UserAdmin,
    pub(super) workers: Arc<crate::delivery::workers::WorkerGateway>,
    pub(super) membership: Arc<Membership>,
    /// Makes backups, and reports the progress of a catch-up.
    pub(super) chunk_server: Arc<ChunkServer>,
    pub(super) compactor: Arc<crate::compaction::Compactor>,
    /// Reads the machine's own clock, and resets the log time.
    pub(super) cluster_clock: ClusterClock,
    pub(super) node: Arc<NodeView>,
    pub(super) sockets: Arc<SocketShared>,
    pub(super) config: Arc<HttpConfig>,
    /// Runs connections and requests. A panic in one of these tasks ends only that task.
    pub(super) scope: Scope<Http>,
    pub(super) clock: Arc<dyn Clock>,
    /// The `max_connections` budget. Each connection takes one slot, and so does each HTTP/2
    /// request in progress.
    pub(super) slots: Arc<Semaphore>,
    /// One permit for each connection's file descriptor.
    pub(super) descriptors: Arc<Semaphore>,
    /// One permit for each caller that waits for an answer, and each worker that waits for an event.
    pub(super) waiting_callers: Arc<Semaphore>,
    pub(super) reads: Arc<crate::delivery::ReadForwarder>,
    pub(super) ingest_metrics: Arc<IngestMetrics>,
    pub(super) system: System,
    /// True once the node is stopping. A change notification while it is still false asks idle
    /// connections to close, because a new connection needs a slot.
    pub(super) draining: watch::Receiver<bool>,
}

impl AppState {
    /// Waits until the node begins to stop.
    pub(super) async fn until_draining(&self) {
        let _ = self.draining.clone().wait_for(|draining| *draining).await;
    }
}

/// The handles that the status routes and the metrics read.
pub(crate) struct NodeView {
    pub(super) metadata: NodeMetadata,
    pub(super) catalog: CatalogView,
    pub(super) chunks: ChunkStore,
    pub(super) damage: DamageTracker,
    pub(super) disk: DiskSpace,
    pub(super) backups: Backups,
    pub(super) cluster: ClusterStatus,
    pub(super) writer: LogWriter,
    pub(super) tip: LogTip,
}

impl NodeView {
    pub(crate) fn new(store: &Store, group: &Group, tip: &LogTip) -> Self {
        let Store { metadata, catalog, chunks, damage, disk, backups, .. } = store.clone();
        let Group { status: cluster, writer, .. } = group.clone();
        NodeView {
            metadata,
            catalog,
            chunks,
            damage,
            disk,
            backups,
            cluster,
            writer,
            tip: tip.clone(),
        }
    }
}

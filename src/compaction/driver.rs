//! Does the I/O of the compaction states.

use nightdesk_actors::Scope;

use super::{Compaction, CompactionIo, CompactionMessage, Compactor};
use crate::catalog::COMPACT;
use crate::consensus::Role;
use crate::storage::PurgeStatus;

pub(super) struct Driver {
    pub(super) scope: Scope<Compaction>,
    pub(super) compactor: Compactor,
}

impl CompactionIo for Driver {
    fn is_leader(&self) -> bool {
        matches!(self.compactor.cluster.role(), Role::Leading { .. })
    }

    fn status(&self) -> PurgeStatus {
        self.compactor.purger.status()
    }

    fn seal(&self, is_request: bool) {
        let chunk_server = self.compactor.chunk_server.clone();
        self.scope.spawn_for("seal", async move {
            _ = chunk_server.seal(if is_request { COMPACT } else { b"" }).await;
            CompactionMessage::SealEnded
        });
    }

    fn purge(&self) {
        let purger = self.compactor.purger.clone();
        self.scope.spawn_for("purge", async move {
            match purger.purge(false).await {
                Ok(_) => CompactionMessage::Purged,
                Err(error) => {
                    tracing::error!("erased or expired data is still on this node's disk: {error}");
                    CompactionMessage::PurgeFailed
                }
            }
        });
    }
}

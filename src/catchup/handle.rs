//! What peers and operators ask of this node's history.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, stream};
use nightdesk_actors::{Address, Reply};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{CatchUp, CatchUpGoal, CatchUpMessage, CatchUpProgress};
use crate::catalog::to_json;
use crate::consensus::{
    ClusterStatus, LogWriter, NoLeader, OfferedSnapshot, ReadBarrier, SnapshotInstaller,
};
use crate::model::{EntryKind, LogIndex, limits};
use crate::network::{CallKind, PeerCaller, PeerNetwork, PeerService};
use crate::storage::{
    Backups, CatalogView, ChunkFile, ChunkStore, ChunkSummary, DamageTracker, NodeMetadata,
};

/// The failure with which a [`FetchRequest`] is answered by a node that has no such part.
pub(super) const ABSENT: &str = "absent";

/// The answer to [`CallKind::Offer`], whose payload is the seal to list up to, if any.
#[derive(Serialize, Deserialize)]
pub(super) struct ChunkOffer {
    pub(super) bytes_a_second: u64,
    pub(super) chunks: Vec<ChunkSummary>,
    /// It lacks none up to that seal.
    pub(super) whole: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FetchRequest {
    pub(super) part: ChunkFile,
    pub(super) position: u64,
}

#[derive(Clone)]
pub(crate) struct ChunkServer {
    pub(super) actor: Address<CatchUp>,
    pub(super) metadata: NodeMetadata,
    pub(super) catalog: CatalogView,
    pub(super) chunks: ChunkStore,
    pub(super) damage: DamageTracker,
    pub(super) backups: Backups,
    pub(super) cluster: ClusterStatus,
    pub(super) writer: LogWriter,
    pub(super) barrier: ReadBarrier,
    pub(super) snapshots: SnapshotInstaller,
    pub(super) network: PeerNetwork,
    pub(super) rate: u64,
    pub(super) progress: Arc<Mutex<Option<CatchUpProgress>>>,
}

impl ChunkServer {
    /// `None` unless chunks are being fetched.
    pub(crate) fn progress(&self) -> Option<CatchUpProgress> {
        *self.progress.lock()
    }

    /// Returns when this node has a checkpoint with all that was acknowledged before the call.
    pub(super) async fn seal(&self) -> Result<(), NoLeader> {
        let sealed = async {
            self.barrier.catch_up().await?;
            let (tip, mut checkpoints) =
                (self.catalog.read().applied_index(), self.chunks.checkpoints());
            while self.writer.submit(EntryKind::Seal, Bytes::new()).await.is_err() {
                sleep(limits::SEAL_RETRY_DELAY).await;
            }
            checkpoints
                .wait_for(|it| it.newer.as_ref().is_some_and(|it| it.seal.index > tip))
                .await
                .map(drop)
                .map_err(|_| NoLeader)
        };
        timeout(limits::AVAILABILITY_TIMEOUT, sealed).await.unwrap_or(Err(NoLeader))
    }

    /// About how large the backup is, its bytes, and the work that makes them. That work must run
    /// in a task of its own, so that it notices a reader that has stalled.
    pub(crate) async fn backup(
        &self,
        stall: Duration,
    ) -> Result<
        (u64, impl Stream<Item = io::Result<Bytes>> + use<>, impl Future<Output = ()> + use<>),
        NoLeader,
    > {
        let (pinned, (to, mut pieces)) = (self.backups.pin(), mpsc::channel(4));
        self.seal().await?;
        let (finish, finished) = Reply::channel();
        let write = async move {
            match pinned.write_backup(&to, stall).await {
                Ok(()) => finish.send(()),
                Err(error) => tracing::warn!("a backup has failed: {error}"),
            }
        };
        // An error, so that a backup which is cut short does not look like a whole download.
        let failure = stream::once(finished).filter_map(async |finished| {
            finished.is_none().then(|| Err(io::Error::other("the backup is cut short")))
        });
        let pieces = stream::poll_fn(move |cx| pieces.poll_recv(cx)).map(Ok);
        Ok((self.catalog.size().2, pieces.chain(failure), write))
    }

    async fn answer(
        &self,
        route: CallKind,
        payload: Bytes,
    ) -> Result<Bytes, Box<dyn std::error::Error + Send + std::marker::Sync>> {
        match route {
            CallKind::Snapshot => {
                let (snapshot, (reply, answer)) =
                    (OfferedSnapshot::parse(payload)?, Reply::channel());
                self.actor
                    .tell(CatchUpMessage::Begin(CatchUpGoal::Snapshot(snapshot.into(), reply)));
                Ok(answer.await.ok_or("a newer snapshot has come")??)
            }
            CallKind::Offer => {
                let seal: Option<LogIndex> = serde_json::from_slice(&payload)?;
                let whole = seal.and_then(|seal| self.chunks.whole_listing(seal));
                let partial = || seal.map(|seal| self.chunks.listing(seal)).unwrap_or_default();
                Ok(to_json(&ChunkOffer {
                    bytes_a_second: self.rate,
                    whole: whole.is_some(),
                    chunks: whole.unwrap_or_else(partial),
                }))
            }
            _ => {
                let FetchRequest { part, position } = serde_json::from_slice(&payload)?;
                Ok(self.chunks.piece(part, position).await?.ok_or(ABSENT)?)
            }
        }
    }
}

impl PeerService for ChunkServer {
    fn call(
        self: Arc<Self>,
        _: PeerCaller,
        route: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(
            async move { self.answer(route, payload).await.map_err(|error| error.to_string()) },
        )
    }
}

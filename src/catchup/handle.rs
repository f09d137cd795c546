//! Defines `ChunkServer`, the handle to the catch-up subsystem. It answers three calls from peers:
//! install a snapshot, list this node's sealed chunks, and read a piece of a chunk's file. For
//! operators, it starts backups and reports the progress of a catch-up.
//!
//! A chunk is a run of log entries, and a seal is the entry that closes it. A checkpoint is the
//! applied state at a seal.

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
use crate::catalog::{COMPACT, to_json};
use crate::consensus::{
    ClusterStatus, LogWriter, NoLeader, OfferedSnapshot, ReadBarrier, SnapshotInstaller,
};
use crate::model::{Digest, EntryKind, LogIndex, limits};
use crate::network::{CallKind, PeerCaller, PeerNetwork, PeerService};
use crate::storage::{
    Backups, CatalogView, ChunkFile, ChunkStore, ChunkSummary, DamageTracker, NodeMetadata,
};

/// The error with which a node answers a [`FetchRequest`] for a file that it cannot serve.
pub(super) const ABSENT: &str = "absent";

/// The answer to [`CallKind::ListChunks`]. The call's payload is the seal up to which to list chunks, or
/// `null` to ask only for the rate.
#[derive(Serialize, Deserialize)]
pub(super) struct ChunkOffer {
    /// How fast the caller may download. The caller enforces this limit.
    pub(super) bytes_a_second: u64,
    pub(super) chunks: Vec<ChunkSummary>,
    /// Whether `chunks` is complete: the answering node is missing no chunk up to that seal.
    pub(super) whole: bool,
    /// The digest of the tables at that seal, if the answering node has a checkpoint there.
    #[serde(default)]
    pub(super) tables: Option<Digest>,
}

/// Asks for one piece of the file `part`, from the byte `position` on.
#[derive(Serialize, Deserialize)]
pub(super) struct FetchRequest {
    pub(super) part: ChunkFile,
    pub(super) position: u64,
}

/// `survey.rs` and `transfer.rs` add the methods that download from peers.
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
    /// How many bytes a second each peer may download from this node.
    pub(super) rate: u64,
    pub(super) progress: Arc<Mutex<Option<CatchUpProgress>>>,
}

impl ChunkServer {
    /// `None` unless chunks are being fetched.
    pub(crate) fn progress(&self) -> Option<CatchUpProgress> {
        *self.progress.lock()
    }

    /// Seals the open chunk. Returns once this node has a checkpoint that includes everything that
    /// was acknowledged before the call. `data` is the seal's.
    pub(crate) async fn seal(&self, data: &'static [u8]) -> Result<(), NoLeader> {
        let sealed = async {
            self.barrier.wait_until_current().await?;
            let mut needed = self.catalog.read().applied_index().next();
            let mut checkpoints = self.chunks.checkpoints();
            while self.writer.submit(EntryKind::Seal, data.into()).await.is_err() {
                sleep(limits::SEAL_RETRY_DELAY).await;
            }
            // An ordinary seal may have come first, and does not rewrite the catalog table.
            if data == COMPACT {
                self.barrier.wait_until_current().await?;
                needed = needed.max(self.catalog.read().compaction.requested);
            }
            checkpoints
                .wait_for(|it| it.newer.as_ref().is_some_and(|it| it.seal.index >= needed))
                .await
                .map(drop)
                .map_err(|_| NoLeader)
        };
        timeout(limits::AVAILABILITY_TIMEOUT, sealed).await.unwrap_or(Err(NoLeader))
    }

    /// Like `seal`, but seals again until the newest checkpoint's tables hold nothing that a compaction is to remove.
    pub(crate) async fn seal_and_purge_tables(&self, data: &'static [u8]) -> Result<(), NoLeader> {
        self.seal(data).await?;
        while self.chunks.checkpoints().borrow().tables().is_purging() {
            self.seal(b"").await?;
        }
        Ok(())
    }

    /// Starts a backup. Returns its approximate size, the stream of its bytes, and the future that
    /// produces them. Run that future in its own task, so that it can fail after `stall_timeout`
    /// even if nobody polls the stream.
    pub(crate) async fn backup(
        &self,
        stall_timeout: Duration,
    ) -> Result<
        (u64, impl Stream<Item = io::Result<Bytes>> + use<>, impl Future<Output = ()> + use<>),
        NoLeader,
    > {
        let pin = self.backups.pin();
        let (sender, mut pieces) = mpsc::channel(4);
        self.barrier.wait_until_current().await?;
        // Format 1 cannot hold an overwritten record.
        let (retained, has_removal) = {
            let catalog = self.catalog.read();
            (
                catalog.has_tables().then(|| Arc::new(catalog.retained_data(true))),
                catalog.compaction.has_removal(),
            )
        };
        self.seal_and_purge_tables(if has_removal { COMPACT } else { b"" }).await?;
        let (finish, finished) = Reply::channel();
        let write = async move {
            match pin.write_backup(retained, &sender, stall_timeout).await {
                Ok(()) => finish.send(()),
                Err(error) => tracing::warn!("a backup has failed: {error}"),
            }
        };
        // End a failed backup with an error, so that it does not look like a complete download.
        let failure = stream::once(finished).filter_map(async |finished| {
            finished.is_none().then(|| Err(io::Error::other("the backup is cut short")))
        });
        let pieces = stream::poll_fn(move |cx| pieces.poll_recv(cx)).map(Ok);
        Ok((self.catalog.size().2, pieces.chain(failure), write))
    }

    async fn answer(
        &self,
        kind: CallKind,
        payload: Bytes,
    ) -> Result<Bytes, Box<dyn std::error::Error + Send + std::marker::Sync>> {
        match kind {
            CallKind::Snapshot => {
                let snapshot = OfferedSnapshot::parse(payload)?;
                let (reply, answer) = Reply::channel();
                self.actor
                    .tell(CatchUpMessage::Begin(CatchUpGoal::Snapshot(snapshot.into(), reply)));
                Ok(answer.await.ok_or("a newer snapshot has replaced this one")??)
            }
            CallKind::ListChunks => {
                let seal: Option<LogIndex> = serde_json::from_slice(&payload)?;
                let complete = seal.and_then(|seal| self.chunks.complete_summaries(seal));
                let partial = || seal.map(|seal| self.chunks.summaries(seal)).unwrap_or_default();
                Ok(to_json(&ChunkOffer {
                    bytes_a_second: self.rate,
                    whole: complete.is_some(),
                    tables: seal.and_then(|seal| self.chunks.tables_digest(seal)),
                    chunks: complete.unwrap_or_else(partial),
                }))
            }
            _ => {
                let FetchRequest { part, position } = serde_json::from_slice(&payload)?;
                Ok(self.chunks.read_piece(part, position).await?.ok_or(ABSENT)?)
            }
        }
    }
}

impl PeerService for ChunkServer {
    fn call(
        self: Arc<Self>,
        _: PeerCaller,
        kind: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(async move { self.answer(kind, payload).await.map_err(|error| error.to_string()) })
    }
}

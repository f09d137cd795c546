//! The I/O half of the catch-up subsystem: `ChunkFetcher` implements `CatchUpIo`. It downloads
//! sealed chunks (closed runs of log entries) from peers, installs them, and checks this node's own
//! chunks. The work runs in tasks, which report each result to the state machine as a message.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use nightdesk_actors::{Reply, Scope};
use nightdesk_states::CancelToken;
use tokio::time::Instant;

use super::{
    CatchUp, CatchUpGoal, CatchUpIo, CatchUpMessage, CatchUpProgress, ChunkServer, FetchId, Source,
};
use crate::consensus::{OfferedSnapshot, Role};
use crate::model::{LogIndex, limits};
use crate::storage::{ChunkFile, ChunkRequirement, FIRST_TABLE_FILE};

/// Logged after the description of damage that could not be repaired.
const UNREPAIRED_ADVICE: &str = "No peer has supplied a good copy so far. The damaged events are not \
    served, and nothing is removed. Bring back a peer that has them, or restore a backup. To \
    continue without these events, stop the node, list them with `nightdesk check`, and recreate \
    the subscriptions that wait for them with a later `start`";

const UNREPAIRED_TABLE_ADVICE: &str = "No peer has supplied a good copy so far. Deliveries that need the \
    damaged rows wait, and all others continue. Bring back a peer that has the file, or restore a backup. To \
    continue without it, recreate those subscriptions with a `start` before their oldest undelivered event";

/// Answers the leader's call to install a snapshot.
type SnapshotReply = Reply<Result<Bytes, String>>;

pub(super) struct ChunkFetcher {
    scope: Scope<CatchUp>,
    server: ChunkServer,
    /// The snapshot that is being caught up to. `None` during a repair, and while idle.
    snapshot: Option<(Arc<OfferedSnapshot>, SnapshotReply)>,
    /// The downloaded chunks that `finish` installs: each one's first log index and staged files.
    chunks_to_install: Vec<(LogIndex, Vec<ChunkFile>)>,
    fetches: BTreeMap<FetchId, CancelToken>,
    /// When the progress was last logged.
    last_logged: Option<Instant>,
}

impl ChunkFetcher {
    /// Also starts a task that requests a repair whenever storage reports new damage.
    pub(super) fn new(scope: &Scope<CatchUp>, server: ChunkServer) -> Self {
        let mut suspects = server.damage.watch_suspects();
        let address = scope.address().clone();
        scope.spawn("damage watcher", async move {
            let mut previous = Vec::new();
            loop {
                let pending = Vec::from_iter(
                    suspects
                        .borrow_and_update()
                        .iter()
                        .filter(|(_, it)| !it.repair_failed)
                        .map(|(chunk, _)| *chunk),
                );
                // Request a repair if a chunk is new in the list. An unchanged list counts too,
                // because a chunk may have been cleared and reported again in between.
                if pending.iter().any(|chunk| previous.binary_search(chunk).is_err())
                    || pending == previous && !pending.is_empty()
                {
                    address.tell(CatchUpMessage::Begin(CatchUpGoal::Repair));
                }
                previous = pending;
                if suspects.changed().await.is_err() {
                    return;
                }
            }
        });
        ChunkFetcher {
            scope: scope.clone(),
            server,
            snapshot: None,
            chunks_to_install: Vec::new(),
            fetches: BTreeMap::new(),
            last_logged: None,
        }
    }

    fn server_and_snapshot(&self) -> (ChunkServer, Option<Arc<OfferedSnapshot>>) {
        (self.server.clone(), self.snapshot.as_ref().map(|(snapshot, _)| snapshot.clone()))
    }
}

impl CatchUpIo for ChunkFetcher {
    fn compare(&mut self, goal: CatchUpGoal, until: CancelToken) {
        self.chunks_to_install.clear();
        self.snapshot = if let CatchUpGoal::Snapshot(snapshot, reply) = goal {
            Some((snapshot.into(), reply))
        } else {
            None
        };
        let (server, snapshot) = self.server_and_snapshot();
        // Only the answer depends on `until`. The task changes files, so it is not interrupted.
        let address = self.scope.address().until(until);
        self.scope.spawn("comparison", async move {
            let comparison = match snapshot {
                Some(snapshot) => server.compare_for_snapshot(&snapshot).await,
                None => {
                    server.confirm_damage().await;
                    server.compare_for_repair().await
                }
            };
            address.tell(CatchUpMessage::Compared(comparison));
        });
    }

    fn relist(&self, until: CancelToken) {
        let (server, snapshot) = self.server_and_snapshot();
        self.scope.until(until).spawn_for("listing", async move {
            let requirements = match snapshot {
                Some(snapshot) => server.relist_for_snapshot(&snapshot).await,
                None => server.compare_for_repair().await.map(|it| it.requirements),
            };
            CatchUpMessage::Relisted(requirements)
        });
    }

    fn fetch(&mut self, id: FetchId, source: Source, requirement: ChunkRequirement) {
        let server = self.server.clone();
        let scope = self.scope.until(self.fetches.entry(id).or_default().clone());
        let address = scope.address().clone();
        scope.spawn_for("fetch", async move {
            let on_bytes = |bytes| _ = address.tell(CatchUpMessage::BytesReceived(id, bytes));
            CatchUpMessage::Fetched(id, server.fetch(source, requirement, on_bytes).await)
        });
    }

    fn cancel(&mut self, id: FetchId) {
        self.fetches.remove(&id).inspect(CancelToken::cancel);
    }

    fn queue_for_install(&mut self, first: LogIndex, files: Vec<ChunkFile>) {
        self.chunks_to_install.push((first, files));
    }

    fn finish(&mut self, failure: Option<String>) {
        let server = self.server.clone();
        let snapshot = self.snapshot.take();
        let chunks = std::mem::take(&mut self.chunks_to_install);
        self.scope.spawn_for("install", async move {
            match snapshot {
                Some((snapshot, reply)) => reply
                    .send(install(&server, Arc::unwrap_or_clone(snapshot), chunks, failure).await),
                None => repair(&server, chunks).await,
            }
            CatchUpMessage::Finished(server.damage.watch_suspects().borrow().is_empty())
        });
    }

    fn report_progress(&mut self, progress: Option<CatchUpProgress>) {
        *self.server.progress.lock() = progress;
        match progress {
            Some(it)
                if self
                    .last_logged
                    .is_none_or(|at| at.elapsed() >= limits::CATCH_UP_LOG_INTERVAL) =>
            {
                let bytes = it.bytes;
                let total_bytes = it.total_bytes;
                let bytes_a_second = it.bytes_per_second;
                tracing::info!(
                    bytes,
                    total_bytes,
                    bytes_a_second,
                    seconds_left = it.seconds_left(),
                    "fetching chunks from peers"
                );
                self.last_logged = Some(Instant::now());
            }
            Some(_) => {}
            None => self.last_logged = None,
        }
    }

    fn scrub(&self, from: LogIndex) {
        let server = self.server.clone();
        self.scope.spawn_for("scrub", async move {
            let ChunkServer { chunks, damage, cluster, barrier, .. } = &server;
            let next = chunks.next_sealed_chunk(from);
            match next {
                Some((first, _)) => chunks
                    .verify_sealed(first)
                    .await
                    .unwrap_or_else(|error| damage.report(Some(first), error.to_string())),
                // All chunks are checked, so now check for missing ones. Catch up with the log
                // first: until then, a chunk may be absent only because it has expired.
                None if cluster.wait_for_leader().await.is_ok()
                    && barrier.wait_until_current().await.is_ok() =>
                {
                    damage
                        .describe_missing_data()
                        .into_iter()
                        .for_each(|gap| damage.report(None, gap));
                    server.compare_tables().await
                }
                None => {}
            }
            CatchUpMessage::Scrubbed(next)
        });
    }
}

/// Installs the snapshot with its chunks, unless there is a `failure`. Returns the answer for the
/// leader.
async fn install(
    server: &ChunkServer,
    snapshot: OfferedSnapshot,
    chunks: Vec<(LogIndex, Vec<ChunkFile>)>,
    failure: Option<String>,
) -> Result<Bytes, String> {
    let count = chunks.len();
    let files = chunks.into_iter().flat_map(|(_, files)| files).collect();
    let installed = match failure {
        None => server.snapshots.install(snapshot, files).await.map_err(|error| error.to_string()),
        Some(why) => Err(why),
    };
    match (&installed, server.chunks.aside_folder().await) {
        (Err(why), _) => tracing::warn!("catching up has failed, and is tried again: {why}"),
        (Ok(_), None) => tracing::info!(chunks = count, "this node has the sealed history"),
        (Ok(_), Some(folder)) => tracing::warn!(
            folder,
            "this node has the sealed history; data that it had set aside, and that the cluster lacks, remains in this folder"
        ),
    }
    installed
}

/// Replaces damaged chunks by the downloaded copies. Any damage that remains is logged once, and
/// marked so that reads stop waiting for its repair.
async fn repair(server: &ChunkServer, chunks: Vec<(LogIndex, Vec<ChunkFile>)>) {
    let damage = &server.damage;
    for (first, files) in chunks {
        if server.chunks.repair(first, files).await.is_ok() {
            tracing::warn!(chunk = %first, "a damaged or missing chunk has been repaired from a peer");
        }
    }
    if damage.describe_missing_data().is_none() {
        damage.clear(None);
    }
    let unrepaired = damage.watch_suspects().borrow().clone();
    let has_leader = server.cluster.role() != Role::Leaderless;
    for (chunk, suspect) in unrepaired {
        match chunk {
            _ if suspect.repair_failed => {}
            Some(file) if file >= FIRST_TABLE_FILE => {
                tracing::error!(
                    "{}; {}. {UNREPAIRED_TABLE_ADVICE}",
                    suspect.problem,
                    server.chunks.describe_rows(file)
                )
            }
            _ => tracing::error!("{}. {UNREPAIRED_ADVICE}", suspect.problem),
        }
        // Damage that was reported during this run has not had its own try yet.
        damage.mark_repair_failed(chunk, has_leader && suspect.repair_failed);
    }
}

//! The states' partner.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use nightdesk_actors::{Reply, Scope};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{
    CatchUp, CatchUpGoal, CatchUpIo, CatchUpMessage, CatchUpProgress, ChunkServer, FetchId, Source,
};
use crate::consensus::OfferedSnapshot;
use crate::model::{LogIndex, limits};
use crate::storage::{ChunkFile, ChunkRequirement};

const ADVICE: &str = "No peer has mended it so far. It is not served, and nothing is removed. Bring back a peer that has it, or restore a backup. \
    To do without these events, stop the node, have `nightdesk check` list them, and make the subscriptions that wait for them anew with a later `start`";

type LeaderSnapshot = Reply<Result<Bytes, String>>;

pub(super) struct ChunkFetcher {
    scope: Scope<CatchUp>,
    keeper: ChunkServer,
    /// `None` while it mends.
    snapshot: Option<(Arc<OfferedSnapshot>, LeaderSnapshot)>,
    handed_on: Vec<(LogIndex, Vec<ChunkFile>)>,
    /// Dropping one ends its fetch.
    fetches: BTreeMap<FetchId, oneshot::Sender<()>>,
    logged: Option<Instant>,
}

impl ChunkFetcher {
    pub(super) fn new(scope: &Scope<CatchUp>, keeper: ChunkServer) -> Self {
        let (mut suspects, address) = (keeper.damage.suspects(), scope.address().clone());
        scope.spawn("watch on damage", async move {
            let mut known = Vec::new();
            loop {
                let fresh = Vec::from_iter(
                    suspects
                        .borrow_and_update()
                        .iter()
                        .filter(|(_, it)| !it.stubborn)
                        .map(|(chunk, _)| *chunk),
                );
                if fresh.iter().any(|chunk| known.binary_search(chunk).is_err())
                    || fresh == known && !fresh.is_empty()
                {
                    address.tell(CatchUpMessage::Begin(CatchUpGoal::Mend));
                }
                known = fresh;
                if suspects.changed().await.is_err() {
                    return;
                }
            }
        });
        ChunkFetcher {
            scope: scope.clone(),
            keeper,
            snapshot: None,
            handed_on: Vec::new(),
            fetches: BTreeMap::new(),
            logged: None,
        }
    }

    fn context(&self) -> (ChunkServer, Option<Arc<OfferedSnapshot>>) {
        (self.keeper.clone(), self.snapshot.as_ref().map(|(snapshot, _)| snapshot.clone()))
    }
}

impl CatchUpIo for ChunkFetcher {
    fn compare(&mut self, sync: u64, goal: CatchUpGoal) {
        self.handed_on.clear();
        self.snapshot = if let CatchUpGoal::Snapshot(snapshot, reply) = goal {
            Some((snapshot.into(), reply))
        } else {
            None
        };
        let (keeper, snapshot) = self.context();
        self.scope.spawn_for("comparison", async move {
            let Some(snapshot) = snapshot else {
                keeper.confirm_damage().await;
                return CatchUpMessage::Compared(sync, keeper.compare_for_mending().await);
            };
            CatchUpMessage::Compared(sync, keeper.compare_with(&snapshot).await)
        });
    }

    fn relist(&self, sync: u64) {
        let (keeper, snapshot) = self.context();
        self.scope.spawn_for("listing", async move {
            let needs = match snapshot {
                Some(snapshot) => keeper.relist_with(&snapshot).await,
                None => keeper.compare_for_mending().await.map(|it| it.needs),
            };
            CatchUpMessage::Relisted(sync, needs)
        });
    }

    fn fetch(&mut self, ticket: FetchId, source: Source, need: ChunkRequirement) {
        let (keeper, address, (wanted, cancelled)) =
            (self.keeper.clone(), self.scope.address().clone(), oneshot::channel());
        self.fetches.insert(ticket, wanted);
        self.scope.spawn("fetch", async move {
            let fetched = tokio::select! {
                biased;
                _ = cancelled => return,
                fetched = keeper.fetch(source, need, |bytes| _ = address.tell(CatchUpMessage::Arriving(ticket, bytes))) => fetched,
            };
            address.tell(CatchUpMessage::Fetched(ticket, fetched));
        });
    }

    fn cancel(&mut self, ticket: FetchId) {
        self.fetches.remove(&ticket);
    }

    fn hand_on(&mut self, first: LogIndex, parts: Vec<ChunkFile>) {
        self.handed_on.push((first, parts));
    }

    fn finish(&mut self, failure: Option<String>) {
        let (keeper, snapshot, chunks) =
            (self.keeper.clone(), self.snapshot.take(), std::mem::take(&mut self.handed_on));
        self.scope.spawn_for("install", async move {
            match snapshot {
                Some((snapshot, reply)) => reply
                    .send(install(&keeper, Arc::unwrap_or_clone(snapshot), chunks, failure).await),
                None => mend(&keeper, chunks).await,
            }
            CatchUpMessage::Finished(keeper.damage.suspects().borrow().is_empty())
        });
    }

    fn report(&mut self, progress: Option<CatchUpProgress>) {
        *self.keeper.progress.lock() = progress;
        match progress {
            Some(it)
                if self.logged.is_none_or(|at| at.elapsed() >= limits::CATCH_UP_LOG_INTERVAL) =>
            {
                let (bytes, total_bytes, bytes_a_second) =
                    (it.bytes, it.total_bytes, it.bytes_a_second);
                tracing::info!(
                    bytes,
                    total_bytes,
                    bytes_a_second,
                    seconds_left = it.seconds_left(),
                    "fetching chunks from peers"
                );
                self.logged = Some(Instant::now());
            }
            Some(_) => {}
            None => self.logged = None,
        }
    }

    fn scrub(&self, from: LogIndex) {
        let ChunkServer { chunks, damage, cluster, barrier, .. } = self.keeper.clone();
        self.scope.spawn_for("scrub", async move {
            let next = chunks.sealed_from(from);
            match next {
                Some((first, _)) => chunks
                    .inspect(first)
                    .await
                    .unwrap_or_else(|error| damage.suspect(Some(first), error.to_string())),
                // Until it has caught up, a gap may be one that retention has left.
                None if cluster.led().await.is_ok() && barrier.catch_up().await.is_ok() => {
                    damage.gap().into_iter().for_each(|gap| damage.suspect(None, gap))
                }
                None => {}
            }
            CatchUpMessage::Scrubbed(next)
        });
    }
}

async fn install(
    keeper: &ChunkServer,
    snapshot: OfferedSnapshot,
    chunks: Vec<(LogIndex, Vec<ChunkFile>)>,
    failure: Option<String>,
) -> Result<Bytes, String> {
    let (count, parts) = (chunks.len(), chunks.into_iter().flat_map(|(_, parts)| parts).collect());
    let installed = match failure {
        None => keeper.snapshots.install(snapshot, parts).await.map_err(|error| error.to_string()),
        Some(why) => Err(why),
    };
    match (&installed, keeper.chunks.aside_folder().await) {
        (Err(why), _) => tracing::warn!("catching up has failed, and is tried again: {why}"),
        (Ok(_), None) => tracing::info!(chunks = count, "this node has the sealed history"),
        (Ok(_), Some(folder)) => tracing::warn!(
            folder,
            "this node has the sealed history; what it had set aside and the cluster lacks is still there"
        ),
    }
    installed
}

async fn mend(keeper: &ChunkServer, chunks: Vec<(LogIndex, Vec<ChunkFile>)>) {
    let damage = &keeper.damage;
    for (first, parts) in chunks {
        if keeper.chunks.mend(first, parts).await.is_ok() {
            tracing::warn!(chunk = %first, "a damaged or missing chunk has been mended from a peer");
        }
    }
    if damage.gap().is_none() {
        damage.acquit(None);
    }
    let left = damage.suspects().borrow().clone();
    for (chunk, suspect) in left.into_iter().filter(|(_, it)| !it.stubborn) {
        tracing::error!("{}. {ADVICE}", suspect.problem);
        damage.give_up_on(chunk);
    }
}

//! Making a node whole. Sealed history is final, so any peer can serve it; only the tail needs Raft.
//!
//! The [`queue`] decides which chunks are under way, the [`sources`] whom to ask, and the states
//! when to begin and what comes of it.

mod chunk_fetch;
mod fetcher;
mod handle;
mod queue;
mod sources;
mod states;
mod survey;
#[cfg(test)]
pub(crate) mod tests;
mod transfer;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use nightdesk_actors::{Policy, Reply, StartError, System};

pub(crate) use self::handle::ChunkServer;
use crate::consensus::{Group, OfferedSnapshot};
use crate::model::{Digest, Entropy, LogIndex, NodeId};
use crate::network::{CallKind, PeerNetwork};
use crate::storage::{ChunkFile, ChunkRequirement, Store};

struct CatchUp {
    history: Box<dyn CatchUpIo>,
    entropy: Entropy,
}

/// What a sync is for.
enum CatchUpGoal {
    /// The leader waits for the reply.
    Snapshot(Box<OfferedSnapshot>, Reply<Result<Bytes, String>>),
    /// The chunks that are damaged or missing.
    Mend,
}

/// The number is that of the sync.
#[derive(Debug)]
enum CatchUpMessage {
    Begin(CatchUpGoal),
    Compared(u64, Result<Comparison, String>),
    /// What is still needed, now that retention has moved on.
    Relisted(u64, Result<Vec<ChunkRequirement>, String>),
    Arriving(FetchId, u64),
    Fetched(FetchId, Result<Vec<ChunkFile>, FetchError>),
    /// With whether all that was wanted is there now.
    Finished(bool),
    /// The chunk that was checked and its size, or `None` if there are no more.
    Scrubbed(Option<(LogIndex, u64)>),
}

#[derive(Debug, Default)]
struct Comparison {
    /// In order.
    needs: Vec<ChunkRequirement>,
    /// The peers that answer, and how many bytes a second each gives.
    rates: BTreeMap<NodeId, u64>,
    /// The chunks that this node has set aside, in order.
    aside: Vec<(LogIndex, Digest)>,
}

/// Names one try at one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct FetchId(u64, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    /// What an interrupted sync had staged, and if `true` what was set aside too.
    Own(bool),
    Peer(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum FetchError {
    /// Not yet, or no more.
    Absent,
    Silent,
    Wrong,
}

/// How far a sync has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CatchUpProgress {
    pub(crate) bytes: u64,
    pub(crate) total_bytes: u64,
    pub(crate) bytes_a_second: u64,
}

/// Chunks, here and at peers. A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait CatchUpIo: Send {
    /// Drops the last goal, and answers `Compared`.
    fn compare(&mut self, sync: u64, goal: CatchUpGoal);
    /// Answers `Relisted`.
    fn relist(&self, sync: u64);
    /// Tells of each piece, and answers `Fetched` once the chunk is verified and durable.
    fn fetch(&mut self, ticket: FetchId, source: Source, need: ChunkRequirement);
    fn cancel(&mut self, ticket: FetchId);
    /// Chunks are handed on in order.
    fn hand_on(&mut self, first: LogIndex, parts: Vec<ChunkFile>);
    /// Installs what has been handed on, and answers `Finished`. After a failure it installs no snapshot.
    fn finish(&mut self, failure: Option<String>);
    fn report(&mut self, progress: Option<CatchUpProgress>);
    /// Checks the first sealed chunk from `from` on, and answers `Scrubbed`.
    fn scrub(&self, from: LogIndex);
}

impl CatchUpProgress {
    pub(crate) fn seconds_left(&self) -> Option<u64> {
        self.total_bytes.saturating_sub(self.bytes).checked_div(self.bytes_a_second)
    }
}

impl fmt::Debug for CatchUpGoal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let CatchUpGoal::Mend = self { "Mend" } else { "Snapshot" })
    }
}

/// `rate` is how many bytes a second this node gives a peer.
pub(crate) async fn start(
    system: &System,
    store: &Store,
    group: &Group,
    network: PeerNetwork,
    entropy: Entropy,
    rate: u64,
) -> Result<ChunkServer, StartError> {
    let actor = system.actor().policy(Policy::Stop);
    let Store { metadata, catalog, chunks, damage, backups, .. } = store.clone();
    let Group { status, writer, barrier, snapshots, .. } = group.clone();
    let keeper = ChunkServer {
        actor: actor.address(),
        metadata,
        catalog,
        chunks,
        damage,
        backups,
        cluster: status,
        writer,
        barrier,
        snapshots,
        network: network.clone(),
        rate,
        progress: Arc::default(),
    };
    network
        .serve(&[CallKind::Snapshot, CallKind::Offer, CallKind::Fetch], Arc::new(keeper.clone()));
    let handle = keeper.clone();
    actor
        .start(move |scope| CatchUp {
            history: Box::new(fetcher::ChunkFetcher::new(scope, handle.clone())),
            entropy: entropy.clone(),
        })
        .await?;
    Ok(keeper)
}

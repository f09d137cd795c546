//! The catch-up subsystem's data, its messages, and the trait through which its states do I/O.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use nightdesk_actors::Reply;

use crate::consensus::OfferedSnapshot;
use crate::model::{Digest, Entropy, LogIndex, NodeId};
use crate::storage::{ChunkFile, ChunkRequirement};

pub(super) struct CatchUp {
    pub(super) history: Box<dyn CatchUpIo>,
    pub(super) entropy: Entropy,
}

/// What a sync is for.
pub(super) enum CatchUpGoal {
    /// The leader waits for the reply.
    Snapshot(Box<OfferedSnapshot>, Reply<Result<Bytes, String>>),
    /// The chunks that are damaged or missing.
    Mend,
}

/// The number is that of the sync.
#[derive(Debug)]
pub(super) enum CatchUpMessage {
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
pub(super) struct Comparison {
    /// In order.
    pub(super) needs: Vec<ChunkRequirement>,
    /// The peers that answer, and how many bytes a second each gives.
    pub(super) rates: BTreeMap<NodeId, u64>,
    /// The chunks that this node has set aside, in order.
    pub(super) aside: Vec<(LogIndex, Digest)>,
}

/// Names one try at one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FetchId(pub(super) u64, pub(super) u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    /// What an interrupted sync had staged, and if `true` what was set aside too.
    Own(bool),
    Peer(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FetchError {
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
pub(super) trait CatchUpIo: Send {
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

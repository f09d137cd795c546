//! Defines the catch-up subsystem's data, its messages, and `CatchUpIo`, the trait through which
//! its states do I/O.
//!
//! A run is one attempt to get the sealed chunks that this node needs. It compares the node's
//! chunks with its peers', fetches the missing ones into a staging folder, and installs them. A chunk is named by its
//! first log index.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use nightdesk_actors::Reply;
use nightdesk_states::CancelToken;

use crate::consensus::OfferedSnapshot;
use crate::model::{Digest, Entropy, LogIndex, NodeId};
use crate::storage::{ChunkFile, ChunkRequirement};

pub(super) struct CatchUp {
    pub(super) io: Box<dyn CatchUpIo>,
    pub(super) entropy: Entropy,
}

/// The purpose of a run.
pub(super) enum CatchUpGoal {
    /// Install a Raft snapshot that the leader has offered. The leader waits for the reply.
    Snapshot(Box<OfferedSnapshot>, Reply<Result<Bytes, String>>),
    /// Replace the chunks that are damaged or missing.
    Repair,
}

#[derive(Debug)]
pub(super) enum CatchUpMessage {
    Begin(CatchUpGoal),
    /// The result of `CatchUpIo::compare`.
    Compared(Result<Comparison, String>),
    /// The chunks that are still needed now that more events have expired.
    Relisted(Result<Vec<ChunkRequirement>, String>),
    /// This many more bytes have arrived. 0 means that the download is complete and is being
    /// verified.
    BytesReceived(FetchId, u64),
    /// A fetch has ended. On success, this lists the chunk's staged files.
    Fetched(FetchId, Result<Vec<ChunkFile>, FetchError>),
    /// The run has ended. True if the node now has no known damage.
    Finished(bool),
    /// The chunk that the scrub has checked and its size in bytes, or `None` if no chunk was left.
    Scrubbed(Option<(LogIndex, u64)>),
}

/// What a run must fetch, and where it can fetch from.
#[derive(Debug, Default)]
pub(super) struct Comparison {
    /// The chunks to fetch, in log order.
    pub(super) requirements: Vec<ChunkRequirement>,
    /// The peers that answered, and how many bytes a second each allows.
    pub(super) rates: BTreeMap<NodeId, u64>,
    /// The chunks that this node has moved out of its log into a subfolder, in log order. They can
    /// be reused if their digests match the cluster's.
    pub(super) set_aside: Vec<(LogIndex, Digest)>,
}

/// Identifies one attempt to fetch one chunk within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FetchId(pub(super) u64);

/// Where a fetch gets its chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    /// This node's disk: the files that an interrupted run has staged and, if `true`, also the
    /// chunks that were set aside.
    Local(bool),
    Peer(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FetchError {
    /// The source has no usable copy, either not yet or no longer.
    Absent,
    /// The call to the peer failed, or the peer was too slow.
    Unresponsive,
    /// The copy failed verification, or was too large.
    Corrupt,
}

/// The progress of a run's downloads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CatchUpProgress {
    pub(crate) bytes: u64,
    pub(crate) total_bytes: u64,
    /// The average since the downloads began.
    pub(crate) bytes_per_second: u64,
}

/// The I/O on this node's chunks and on its peers'. No method blocks, and any result arrives later
/// as a `CatchUpMessage`.
#[cfg_attr(test, mockall::automock)]
pub(super) trait CatchUpIo: Send {
    /// Starts a run, and drops the previous run's goal. Finds the chunks that `goal` needs, and
    /// answers `Compared` unless `until` has been cancelled.
    fn compare(&mut self, goal: CatchUpGoal, until: CancelToken);
    /// Finds out again which chunks the current goal needs. Answers `Relisted`, with the same condition.
    fn relist(&self, until: CancelToken);
    /// Stages one chunk. Sends `BytesReceived` for each piece, and answers `Fetched` once the chunk
    /// is verified and synced, or the fetch has failed.
    fn fetch(&mut self, id: FetchId, source: Source, requirement: ChunkRequirement);
    /// Stops a fetch, and drops those of its messages that have not been handled yet.
    fn cancel(&mut self, id: FetchId);
    /// Adds a fetched chunk to those that `finish` installs. Chunks must be added in log order.
    fn queue_for_install(&mut self, first: LogIndex, files: Vec<ChunkFile>);
    /// Installs the added chunks, and answers `Finished`. If there is a `failure`, a snapshot is
    /// not installed, but a repair still uses the chunks that it has.
    fn finish(&mut self, failure: Option<String>);
    /// Publishes the progress for operators. `None` means that the run is over.
    fn report_progress(&mut self, progress: Option<CatchUpProgress>);
    /// Checks the first sealed chunk that starts at or after `from`, and answers `Scrubbed`.
    fn scrub(&self, from: LogIndex);
}

impl CatchUpProgress {
    /// `None` while the rate is 0.
    pub(crate) fn seconds_left(&self) -> Option<u64> {
        self.total_bytes.saturating_sub(self.bytes).checked_div(self.bytes_per_second)
    }
}

impl fmt::Debug for CatchUpGoal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let CatchUpGoal::Repair = self { "Repair" } else { "Snapshot" })
    }
}

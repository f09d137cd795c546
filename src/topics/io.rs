//! The trait through which the topics states use the Raft log, and the values that pass through it.
//! `proposer.rs` implements it.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use nightdesk_actors::Reply;
use tokio::sync::OwnedSemaphorePermit;

use crate::catalog::EventResult;
use crate::consensus::ProposalError;
use crate::model::{EntryKind, LogIndex, Timestamp, TopicId};
use crate::storage::LogFill;

/// An event that has passed ingest and waits to be put in a batch.
pub(super) struct QueuedEvent {
    /// The event, encoded as it will be stored.
    pub(super) record: Vec<u8>,
    /// When the request's last byte arrived, on the monotonic clock. Timeouts count from then.
    pub(super) received_at: Duration,
    /// `None` if the sender has been answered already, which a topic with `ack: received` allows.
    pub(super) reply: Option<Reply<Result<EventResult, ProposalError>>>,
    /// The event's share of the memory budget. It is released when the batch's bytes are dropped.
    pub(super) permit: Option<OwnedSemaphorePermit>,
}

impl fmt::Debug for QueuedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.record.len())
    }
}

/// Identifies one attempt to propose one batch or change.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ProposalId {
    /// The number of the batch or change, among those of this run of the node.
    pub(super) sequence: u64,
    /// Counts from 1.
    pub(super) attempt: u32,
}

impl fmt::Debug for ProposalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}.{}", self.sequence, self.attempt)
    }
}

/// What the leader needs to decide whether a non-empty topic has expired events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TopicAge {
    pub(super) topic: TopicId,
    /// The version of the topic's settings. A trim does nothing if they have changed since.
    pub(super) revision: LogIndex,
    /// No retained event of the topic is older than this.
    pub(super) oldest: Timestamp,
    pub(super) retention: Duration,
}

/// The replicated log. No method blocks: `propose`, `seal` and `trim` start work that reports back
/// with a message, and the others read memory.
#[cfg_attr(test, mockall::automock)]
pub(super) trait TopicsIo: Send {
    /// Proposes an entry, through the leader. The result comes as `Answered`, but may never come if
    /// the leader is cut off.
    fn propose(&self, id: ProposalId, kind: EntryKind, data: Bytes);
    /// Closes the log's open chunk. `SealFinished` follows, whether or not that succeeded.
    fn seal(&self);
    /// Drops the events that are older than their topic's retention at `now`. `TrimFinished`
    /// follows, whether or not that succeeded.
    fn trim(&self, topics: Vec<TopicAge>, now: Timestamp);
    /// How full the open chunk is.
    fn fill(&self) -> LogFill;
    /// One item for each topic that has events.
    fn topic_ages(&self) -> Vec<TopicAge>;
}

//! The trait through which the topics states use the log, and the values that pass through it.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use nightdesk_actors::Reply;
use tokio::sync::OwnedSemaphorePermit;

use crate::catalog::EventResult;
use crate::consensus::ProposalError;
use crate::model::{EntryKind, LogIndex, Timestamp, TopicId};
use crate::storage::LogFill;

pub(super) struct QueuedEvent {
    pub(super) record: Vec<u8>,
    /// When its last byte came, on the machine's clock.
    pub(super) since: Duration,
    /// `None` if its sender has been answered already.
    pub(super) reply: Option<Reply<Result<EventResult, ProposalError>>>,
    pub(super) room: Option<OwnedSemaphorePermit>,
}

impl fmt::Debug for QueuedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.record.len())
    }
}

/// Names one proposal of one batch or change.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ProposalId {
    pub(super) sequence: u64,
    pub(super) attempt: u32,
}

impl fmt::Debug for ProposalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}.{}", self.sequence, self.attempt)
    }
}

/// A topic that has events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TopicAge {
    pub(super) topic: TopicId,
    pub(super) revision: LogIndex,
    pub(super) oldest: Timestamp,
    pub(super) retention: Duration,
}

/// The replicated log. The first three only enqueue, and the last two only read memory.
#[cfg_attr(test, mockall::automock)]
pub(super) trait TopicsIo: Send {
    /// Answers `Answered`, unless the leader is cut off.
    fn propose(&self, ticket: ProposalId, kind: EntryKind, data: Bytes);
    /// Answers `Sealed`, whether or not it worked.
    fn seal(&self);
    /// Gives up what was older than its retention at `now`. Answers `Trimmed` likewise.
    fn trim(&self, topics: Vec<TopicAge>, now: Timestamp);
    fn fill(&self) -> LogFill;
    fn ages(&self) -> Vec<TopicAge>;
}

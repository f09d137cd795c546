//! The topics subsystem's data, its messages, and the trait through which its states do I/O.

use super::proposals::PendingProposals;
use crate::catalog::{ApplyResult, Change, ChangeRefusal, Changed, EventResult};
use crate::consensus::{ProposalError, Role};
use crate::model::{EntryKind, LogIndex, Timestamp, TopicId};
use crate::storage::LogFill;
use bytes::Bytes;
use nightdesk_actors::Reply;
use std::fmt;
use std::time::Duration;
use tokio::sync::OwnedSemaphorePermit;

pub(super) struct TopicsSubsystem {
    pub(super) log: Box<dyn TopicsIo>,
    pub(super) outbox: PendingProposals,
    /// A chunk is sealed once its frames reach this size.
    pub(super) chunk_bytes: u64,
}

#[derive(Debug)]
pub(super) enum TopicsMessage {
    Publish(QueuedEvent),
    /// With its record for the audit topic.
    Change(Box<Change>, AuditRecord, Reply<Result<Result<Changed, ChangeRefusal>, ProposalError>>),
    Role(Role),
    Answered(ProposalId, Result<ApplyResult, ProposalError>),
    Grown,
    Sealed,
    Trimmed,
}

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

/// The encoded event that the audit topic gets for a change.
pub(super) struct AuditRecord(pub(super) Vec<u8>);

impl std::fmt::Debug for AuditRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("_")
    }
}

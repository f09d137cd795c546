//! The topics subsystem's data, its messages, and the trait through which its states do I/O.

use nightdesk_actors::Reply;

use super::io::{ProposalId, QueuedEvent, TopicsIo};
use super::proposals::PendingProposals;
use crate::catalog::{ApplyResult, Change, ChangeRefusal, Changed};
use crate::consensus::{ProposalError, Role};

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

/// The encoded event that the audit topic gets for a change.
pub(super) struct AuditRecord(pub(super) Vec<u8>);

impl std::fmt::Debug for AuditRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("_")
    }
}

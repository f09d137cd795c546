//! The data and the messages of the topics subsystem, which commits this node's events and changes
//! of settings to the Raft log. Its states are in `states.rs`, and their I/O trait is in `io.rs`.

use nightdesk_actors::Reply;

use super::io::{ProposalId, QueuedEvent, TopicsIo};
use super::proposals::PendingProposals;
use crate::catalog::{ApplyResult, ChangeRefusal, Changed};
use crate::consensus::{ProposalError, Role};

pub(super) struct TopicsSubsystem {
    pub(super) log: Box<dyn TopicsIo>,
    /// The events and changes that have no result yet.
    pub(super) proposals: PendingProposals,
    /// The leader seals (closes) the log's open chunk once its entries reach this size.
    pub(super) chunk_bytes: u64,
}

#[derive(Debug)]
pub(super) enum TopicsMessage {
    /// Commit this event.
    Publish(QueuedEvent),
    /// Commit this change of settings, with its record for the audit topic. The reply's outer error
    /// means that the entry may not be committed. The inner one means that the catalog refused it.
    Change(EncodedChange, Reply<Result<Result<Changed, ChangeRefusal>, ProposalError>>),
    /// This node's Raft role, or the leader, has changed.
    Role(Role),
    /// The result of [`TopicsIo::propose`].
    Answered(ProposalId, Result<ApplyResult, ProposalError>),
    /// Entries have been applied, so the open chunk may be full.
    LogGrew,
    /// [`TopicsIo::seal`] has finished, successfully or not.
    SealFinished,
    /// [`TopicsIo::trim`] has finished, successfully or not.
    TrimFinished,
    /// Made by the outermost state for the inner ones, in place of an input that it has applied to the
    /// pending proposals.
    ProposalsUpdated(UpdateCause),
}

/// Why the pending proposals have changed.
#[derive(Clone, Copy, Debug)]
pub(super) enum UpdateCause {
    /// The log has applied a proposal.
    Applied,
    /// An attempt to propose has failed.
    Failed,
    /// A proposal was added or has expired, or the subsystem was told to stop.
    Other,
}

/// The part of a change's entry that follows the stamp. It may hold secrets.
pub(super) struct EncodedChange(pub(super) Vec<u8>);

impl std::fmt::Debug for EncodedChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("_")
    }
}

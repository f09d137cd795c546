//! Declares the types that openraft is instantiated with, and converts between openraft's types and
//! ours. The conversions keep openraft's types off the disk and off the wire.

use std::collections::BTreeMap;
use std::{fmt, io};

use bytes::Bytes;
use openraft::errors::ClientWriteError;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::ClientWriteResult;
use openraft::raft::responder::Responder;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, Membership};

use super::ProposalError;
use crate::catalog::{ApplyResult, to_json};
use crate::model::{Entry, EntryKind, LogId, LogIndex, Member, Members, NodeId, Timestamp, Vote};

// `RaftTypeConfig` is implemented by hand, because `declare_raft_types!` cannot set the responder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RaftTypes;

impl openraft::RaftTypeConfig for RaftTypes {
    type D = ProposedEntry;
    type R = ApplyResult;
    type NodeId = NodeId;
    type Node = Member;
    type Term = u64;
    type LeaderId = LeaderId<u64, NodeId>;
    type Vote = openraft::impls::Vote<Self::LeaderId>;
    type Payload = EntryPayload<ProposedEntry, NodeId, Member>;
    type Entry = openraft::Entry<Self::LeaderId, Self::Payload>;
    #[cfg(not(test))]
    type AsyncRuntime = openraft::impls::TokioRuntime;
    #[cfg(test)]
    type AsyncRuntime =
        openraft::rt::deterministic_rng::DeterministicRng<openraft::impls::TokioRuntime>;
    type Responder<T: Send + 'static> = Callback<T>;
    type Batch<T: Send + 'static> = openraft::impls::InlineBatch<T>;
    type ErrorSource = openraft::impls::BoxedErrorSource;
}

pub(super) type WriteResult = ClientWriteResult<RaftTypes>;

/// A log entry's content, without its term and index.
#[derive(Clone)]
pub(crate) struct ProposedEntry {
    pub(super) time: Timestamp,
    pub(super) kind: EntryKind,
    pub(super) data: Bytes,
}

// The data is left out, because openraft logs entries and the data belongs to users.
impl fmt::Display for ProposedEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} bytes", self.kind, self.data.len())
    }
}

impl fmt::Debug for ProposedEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A function that is called exactly once: with a proposal's result, or with `None` if openraft
/// drops the proposal.
pub(crate) struct Callback<T>(Option<Box<dyn FnOnce(Option<T>) + Send + Sync>>);

impl<T> Callback<T> {
    pub(super) fn new(callback: impl FnOnce(Option<T>) + Send + Sync + 'static) -> Self {
        Callback(Some(Box::new(callback)))
    }

    fn call(&mut self, result: Option<T>) {
        if let Some(callback) = self.0.take() {
            callback(result);
        }
    }
}

impl<T: Send + 'static> Responder<RaftTypes, T> for Callback<T> {
    fn on_complete(mut self, result: T) {
        self.call(Some(result));
    }
}

impl<T> Drop for Callback<T> {
    fn drop(&mut self) {
        self.call(None);
    }
}

/// Converts what a [`Callback`] receives. Only a refusal by a node that does not lead proves that
/// the entry is in no log.
pub(super) fn proposal_result(result: Option<WriteResult>) -> Result<ApplyResult, ProposalError> {
    match result {
        Some(Ok(response)) => Ok(response.data),
        Some(Err(ClientWriteError::ForwardToLeader(_))) => Err(ProposalError::NotTaken),
        _ => Err(ProposalError::Unknown),
    }
}

impl From<LogId> for LogIdOf<RaftTypes> {
    fn from(id: LogId) -> Self {
        openraft::LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index.0)
    }
}

impl From<LogIdOf<RaftTypes>> for LogId {
    fn from(id: LogIdOf<RaftTypes>) -> Self {
        LogId { term: id.leader_id.term, leader: id.leader_id.node_id, index: LogIndex(id.index) }
    }
}

// This names the type, and not the associated type `VoteOf`. Otherwise rustc rejects any
// `impl<E: Into<T>> From<E> for U` in a crate that uses this one.
impl From<Vote> for openraft::impls::Vote<LeaderId<u64, NodeId>> {
    fn from(vote: Vote) -> Self {
        Self {
            leader_id: LeaderId { term: vote.term, node_id: vote.leader },
            committed: vote.committed,
        }
    }
}

impl From<VoteOf<RaftTypes>> for Vote {
    fn from(vote: VoteOf<RaftTypes>) -> Self {
        Vote {
            term: vote.leader_id.term,
            leader: vote.leader_id.node_id,
            committed: vote.committed,
        }
    }
}

impl From<&Membership<NodeId, Member>> for Members {
    fn from(membership: &Membership<NodeId, Member>) -> Self {
        let nodes: BTreeMap<_, _> =
            membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
        Members { voters: membership.get_joint_config().clone(), nodes }
    }
}

fn membership(members: Members) -> io::Result<Membership<NodeId, Member>> {
    Membership::new(members.voters, members.nodes).map_err(io::Error::other)
}

/// Converts a list of members, together with the id of the entry that set it.
pub(super) fn stored_membership(
    members: Option<(LogId, Members)>,
) -> io::Result<StoredMembershipOf<RaftTypes>> {
    let Some((id, members)) = members else { return Ok(Default::default()) };
    Ok(StoredMembershipOf::<RaftTypes>::new(Some(id.into()), membership(members)?))
}

/// Converts openraft's entry to ours. The entries that openraft makes itself get the time 0.
pub(super) fn from_raft_entry(entry: EntryOf<RaftTypes>) -> Entry {
    let (time, kind, data) = match entry.payload {
        EntryPayload::Blank => (Timestamp(0), EntryKind::Blank, Bytes::new()),
        EntryPayload::Membership(it) => {
            (Timestamp(0), EntryKind::Members, to_json(&Members::from(&it)))
        }
        EntryPayload::Normal(ProposedEntry { time, kind, data }) => (time, kind, data),
    };
    Entry { id: entry.log_id.into(), time, kind, data }
}

pub(super) fn to_raft_entry(
    Entry { id, time, kind, data }: Entry,
) -> io::Result<EntryOf<RaftTypes>> {
    let payload = match kind {
        EntryKind::Blank => EntryPayload::Blank,
        EntryKind::Members => EntryPayload::Membership(membership(serde_json::from_slice(&data)?)?),
        _ => EntryPayload::Normal(ProposedEntry { time, kind, data }),
    };
    Ok(openraft::Entry { log_id: id.into(), payload })
}

//! The encoding of the Raft calls between nodes. A call's payload is the length of its head (4
//! bytes, little-endian), the head in JSON, and then any raw bytes, such as the data of entries. An
//! answer is plain JSON. The names of fields and variants here are part of the protocol.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest, VoteResponse};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::types::{RaftTypes, from_raft_entry, to_raft_entry};
use crate::catalog::to_json;
use crate::model::{Entry, EntryKind, LogId, NodeId, Timestamp, Vote};
use crate::storage::ChunkSummary;

/// Why a peer's call failed. Its text is sent to the caller.
pub(crate) type ServiceError = Box<dyn std::error::Error + Send + Sync>;

/// Encodes a payload, as a list of parts so that `blobs` are not copied.
pub(super) fn pack(head: &impl Serialize, blobs: impl IntoIterator<Item = Bytes>) -> Vec<Bytes> {
    let json = to_json(head);
    let mut length_prefix = Vec::new();
    length_prefix.put_u32_le(json.len() as u32);
    [length_prefix.into(), json].into_iter().chain(blobs).collect()
}

/// Decodes a payload into its head and the raw bytes that follow.
pub(super) fn unpack<T: DeserializeOwned>(mut payload: Bytes) -> io::Result<(T, Bytes)> {
    let len = payload.try_get_u32_le()? as usize;
    Ok((serde_json::from_slice(&take_bytes(&mut payload, len)?)?, payload))
}

fn take_bytes(bytes: &mut Bytes, len: usize) -> io::Result<Bytes> {
    (len <= bytes.len())
        .then(|| bytes.split_to(len))
        .ok_or_else(|| io::Error::other("a message is cut short"))
}

/// The head of an AppendEntries call. The data of the entries follows it, in order.
#[derive(Serialize, Deserialize)]
pub(super) struct AppendCall {
    pub(super) vote: Vote,
    previous: Option<LogId>,
    pub(super) committed: Option<LogId>,
    /// The leader has not heard from a quorum within its lease.
    pub(super) lapsed: bool,
    /// The leader refuses events for lack of disk space.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) full: bool,
    /// For each entry: its id, its time, the number of its `EntryKind`, and its data's length.
    entries: Vec<(LogId, Timestamp, u32, usize)>,
}

impl AppendCall {
    pub(super) fn pack(
        request: AppendEntriesRequest<RaftTypes>,
        lapsed: bool,
        full: bool,
    ) -> Vec<Bytes> {
        let entries = Vec::from_iter(request.entries.into_iter().map(from_raft_entry));
        let head = AppendCall {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            committed: request.leader_commit.map(Into::into),
            lapsed,
            full,
            entries: entries
                .iter()
                .map(|it| (it.id, it.time, it.kind as u32, it.data.len()))
                .collect(),
        };
        pack(&head, entries.into_iter().map(|entry| entry.data))
    }

    /// Rebuilds openraft's request from this head and the `data` that followed it.
    pub(super) fn into_request(
        self,
        mut data: Bytes,
    ) -> io::Result<AppendEntriesRequest<RaftTypes>> {
        // openraft can put a later term's commit position into an append of an old term. Accepting
        // that would commit entries that the later leader has replaced.
        if self
            .committed
            .is_some_and(|it| (it.term, it.leader) > (self.vote.term, self.vote.leader))
        {
            return Err(io::Error::other("an append carries the commit of a later term"));
        }
        // openraft does not check this, and the leader may run an earlier release.
        let first = self.previous.map_or(0, |it| it.index.0.saturating_add(1));
        if self.entries.iter().zip(first..=u64::MAX).any(|((id, ..), index)| id.index.0 != index) {
            return Err(io::Error::other("an append has a gap between its entries"));
        }
        let entry = |(id, time, kind, len)| {
            let kind = EntryKind::from_number(kind)
                .ok_or_else(|| io::Error::other("an entry is of an unknown kind"))?;
            to_raft_entry(Entry { id, time, kind, data: take_bytes(&mut data, len)? })
        };
        Ok(AppendEntriesRequest {
            vote: self.vote.into(),
            prev_log_id: self.previous.map(Into::into),
            leader_commit: self.committed.map(Into::into),
            entries: self.entries.into_iter().map(entry).collect::<io::Result<_>>()?,
        })
    }
}

/// A follower's answer to an [`AppendCall`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AppendAnswer {
    /// The follower has the entries on disk.
    Durably,
    /// The follower has the entries on disk, but its disk is now too full for more events.
    Barely,
    /// The follower's log does not have the `previous` entry.
    Conflict,
    /// The follower has seen a later vote, so the caller no longer leads.
    HigherVote(Vote),
}

impl AppendAnswer {
    pub(super) fn from_response(
        response: AppendEntriesResponse<RaftTypes>,
        is_full: bool,
    ) -> io::Result<Self> {
        match response {
            AppendEntriesResponse::Success if is_full => Ok(AppendAnswer::Barely),
            AppendEntriesResponse::Success => Ok(AppendAnswer::Durably),
            AppendEntriesResponse::Conflict => Ok(AppendAnswer::Conflict),
            AppendEntriesResponse::HigherVote(vote) => Ok(AppendAnswer::HigherVote(vote.into())),
            AppendEntriesResponse::PartialSuccess(_) => {
                Err(io::Error::other("only part of an append was taken"))
            }
        }
    }
}

/// A request for a vote or a pre-vote. The answer has the same form.
#[derive(Serialize, Deserialize)]
pub(super) struct VoteCall {
    vote: Vote,
    /// The last entry in the sender's log.
    pub(super) last: Option<LogId>,
    /// In a request, whether the old leader has handed over to the candidate. In an answer, whether
    /// the vote is granted.
    yes: bool,
}

impl From<VoteRequest<RaftTypes>> for VoteCall {
    fn from(it: VoteRequest<RaftTypes>) -> Self {
        VoteCall {
            vote: it.vote.into(),
            last: it.last_log_id.map(Into::into),
            yes: it.leadership_transfer,
        }
    }
}

impl From<VoteCall> for VoteRequest<RaftTypes> {
    fn from(it: VoteCall) -> Self {
        VoteRequest {
            vote: it.vote.into(),
            last_log_id: it.last.map(Into::into),
            leadership_transfer: it.yes,
        }
    }
}

impl From<VoteResponse<RaftTypes>> for VoteCall {
    fn from(it: VoteResponse<RaftTypes>) -> Self {
        VoteCall {
            vote: it.vote.into(),
            last: it.last_log_id.map(Into::into),
            yes: it.vote_granted,
        }
    }
}

impl From<VoteCall> for VoteResponse<RaftTypes> {
    fn from(it: VoteCall) -> Self {
        VoteResponse {
            vote: it.vote.into(),
            last_log_id: it.last.map(Into::into),
            vote_granted: it.yes,
        }
    }
}

/// Announces that the leader `from` transfers its leadership to the node `to`.
#[derive(Serialize, Deserialize)]
pub(super) struct HandOverCall {
    pub(super) from: Vote,
    pub(super) to: NodeId,
    /// The entry that `to` must have before it stands for election.
    pub(super) last: Option<LogId>,
}

/// The head of a snapshot. The checkpoint file follows it. The peer answers with a `Vote`, once it
/// has downloaded `chunks` and installed the snapshot.
#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotCall {
    pub(super) vote: Vote,
    pub(super) chunks: Vec<ChunkSummary>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LogIndex;

    #[test]
    fn an_append_that_carries_a_later_terms_commit_is_refused() {
        let vote = Vote { term: 5, leader: NodeId(2), committed: true };
        for (term, leader, is_accepted) in
            [(4, 9, true), (5, 2, true), (5, 3, false), (6, 1, false)]
        {
            let committed = Some(LogId { term, leader: NodeId(leader), index: LogIndex(7) });
            let append = AppendCall {
                vote,
                previous: None,
                committed,
                lapsed: false,
                full: false,
                entries: Vec::new(),
            };
            assert_eq!(append.into_request(Bytes::new()).is_ok(), is_accepted, "{committed:?}");
        }
    }

    #[test]
    fn an_append_with_a_gap_is_refused() {
        let id = |index| LogId { term: 5, leader: NodeId(2), index: LogIndex(index) };
        for (previous, indexes, is_accepted) in [
            (None, [0, 1], true),
            (Some(7), [8, 9], true),
            (Some(7), [9, 10], false),
            (Some(7), [8, 10], false),
        ] {
            let append = AppendCall {
                vote: Vote { term: 5, leader: NodeId(2), committed: true },
                previous: previous.map(id),
                committed: None,
                lapsed: false,
                full: false,
                entries: indexes
                    .map(|it| (id(it), Timestamp(0), EntryKind::Blank as u32, 0))
                    .into(),
            };
            assert_eq!(
                append.into_request(Bytes::new()).is_ok(),
                is_accepted,
                "{previous:?} {indexes:?}"
            );
        }
    }
}

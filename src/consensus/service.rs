//! Answers peers' calls about the log: Raft's appends, votes and leadership transfers, proposals
//! that followers forward, and questions about log positions. Snapshots go to the catch-up
//! subsystem instead. `wire.rs` defines the encoding.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use openraft::raft::TransferLeaderRequest;

use super::ProposalError;
use super::abstention::poll_voters;
use super::barrier::ReadBarrier;
use super::shared::GroupShared;
use super::wire::{AppendAnswer, AppendCall, HandOverCall, ServiceError, VoteCall, unpack};
use super::writer::{LogWriter, await_proposal};
use crate::catalog::to_json;
use crate::model::{BudgetedBytes, EntryKind};
use crate::network::{CallKind, PeerCaller, PeerService};

/// The kinds of call that [`RaftService`] answers.
pub(super) const ROUTES: [CallKind; 8] = [
    CallKind::AwaitApplied,
    CallKind::Append,
    CallKind::Vote,
    CallKind::PreVote,
    CallKind::HandOver,
    CallKind::Propose,
    CallKind::ReadIndex,
    CallKind::LastEntry,
];

/// The service that consensus registers with the peer network.
pub(super) struct RaftService(pub(super) Arc<GroupShared>);

impl PeerService for RaftService {
    fn call(
        self: Arc<Self>,
        caller: PeerCaller,
        route: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        if let (CallKind::Propose, PeerCaller::Member(follower)) = (route, caller) {
            self.0.last_forwarded.lock().insert(follower, tokio::time::Instant::now());
        }
        Box::pin(
            async move { self.answer(route, payload).await.map_err(|error| error.to_string()) },
        )
    }
}

impl RaftService {
    async fn answer(&self, route: CallKind, payload: Bytes) -> Result<Bytes, ServiceError> {
        let raft = self.0.raft()?;
        Ok(match route {
            CallKind::Append => {
                let (head, data): (AppendCall, _) = unpack(payload)?;
                self.0
                    .leader_committed
                    .fetch_max(head.committed.map_or(0, |it| it.index.0), SeqCst);
                // A leader that has lost its quorum still sends appends. They must not make this
                // node believe that the cluster has a leader.
                if !head.lapsed {
                    self.0.record_leader_contact(head.vote);
                    self.0.leader_refuses_events.store(head.full, SeqCst);
                }
                to_json(&AppendAnswer::from_response(
                    raft.append_entries(head.into_request(data)?).await?,
                    self.0.store.disk.is_full(),
                )?)
            }
            CallKind::Vote | CallKind::PreVote => {
                let (request, _): (VoteCall, _) = unpack(payload)?;
                // A node that may have lost entries votes only for the newest log of all.
                if self.0.store.metadata.is_abstaining()
                    && !poll_voters(&self.0).await.allows_vote_for(request.last)
                {
                    return Err("this node abstains".into());
                }
                let answer = if route == CallKind::Vote {
                    raft.vote(request.into()).await
                } else {
                    raft.pre_vote(request.into()).await
                };
                to_json(&VoteCall::from(answer?))
            }
            CallKind::HandOver => {
                let (HandOverCall { from, to, last }, _) = unpack(payload)?;
                to_json(
                    &raft
                        .handle_transfer_leader(TransferLeaderRequest::new(
                            from.into(),
                            to,
                            last.map(Into::into),
                        ))
                        .await??,
                )
            }
            CallKind::Propose => {
                let (kind, data) = unpack(payload)?;
                let kind = EntryKind::from_number(kind)
                    .filter(|kind| kind.may_be_forwarded())
                    .ok_or("a follower may not forward this kind of entry")?;
                let Ok(permit) =
                    self.0.forwarded_budget.clone().try_acquire_many_owned(data.len() as u32)
                else {
                    return Ok(to_json(&Err::<(), _>(ProposalError::NotTaken)));
                };
                let data = Bytes::from_owner(BudgetedBytes { data, _permit: permit });
                to_json(
                    &await_proposal(|done| {
                        LogWriter(self.0.clone()).propose_as_leader(kind, data, done)
                    })
                    .await,
                )
            }
            CallKind::ReadIndex => {
                to_json(&ReadBarrier(self.0.clone()).read_index_as_leader().await?)
            }
            CallKind::AwaitApplied => {
                let applied =
                    self.0.store.catalog.wait_until_applied(serde_json::from_slice(&payload)?);
                tokio::time::timeout(crate::model::limits::ACCESS_LEASE, applied)
                    .await
                    .map(|()| Bytes::new())?
            }
            CallKind::LastEntry => to_json(&self.0.store.log.bounds().1),
            _ => return Err("consensus does not answer that".into()),
        })
    }
}

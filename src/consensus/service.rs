//! The answering side of what peers ask about the log.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use openraft::raft::TransferLeaderRequest;

use super::wire::{AppendAnswer, AppendCall, HandOverCall, VoteCall, unpack};
use super::{Group, ProposalError};
use crate::catalog::to_json;
use crate::model::{BudgetedBytes, EntryKind};
use crate::network::{CallKind, PeerCaller, PeerService};

pub(super) const ROUTES: [CallKind; 8] = [
    CallKind::Reach,
    CallKind::Append,
    CallKind::Vote,
    CallKind::PreVote,
    CallKind::HandOver,
    CallKind::Propose,
    CallKind::ReadIndex,
    CallKind::LastEntry,
];

pub(crate) type ServiceError = Box<dyn Error + Send + Sync>;

impl PeerService for Group {
    fn call(
        self: Arc<Self>,
        _: PeerCaller,
        route: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(
            async move { self.answer(route, payload).await.map_err(|error| error.to_string()) },
        )
    }
}

impl Group {
    async fn answer(&self, route: CallKind, payload: Bytes) -> Result<Bytes, ServiceError> {
        let raft = self.raft()?;
        Ok(match route {
            CallKind::Append => {
                let (head, data): (AppendCall, _) = unpack(payload)?;
                self.0.heard_committed.fetch_max(head.committed.map_or(0, |it| it.index.0), SeqCst);
                if !head.lapsed {
                    self.heard_from(head.vote);
                    self.0.heard_full.store(head.full, SeqCst);
                }
                to_json(&AppendAnswer::of(
                    raft.append_entries(head.request(data)?).await?,
                    self.0.store.is_full(),
                )?)
            }
            CallKind::Vote | CallKind::PreVote => {
                let (canvass, _): (VoteCall, _) = unpack(payload)?;
                if self.0.store.is_abstaining() && !self.tally().await.allows(canvass.last) {
                    return Err("this node abstains".into());
                }
                let answer = if route == CallKind::Vote {
                    raft.vote(canvass.into()).await
                } else {
                    raft.pre_vote(canvass.into()).await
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
                    .ok_or("only a leader proposes that")?;
                let Ok(room) = self.0.forwarded.clone().try_acquire_many_owned(data.len() as u32)
                else {
                    return Ok(to_json(&Err::<(), _>(ProposalError::NotTaken)));
                };
                let data = Bytes::from_owner(BudgetedBytes { data, _room: room });
                to_json(&super::group::awaited(|done| self.propose_here(kind, data, done)).await)
            }
            CallKind::ReadIndex => to_json(&self.read_index_here().await?),
            CallKind::Reach => {
                let applied = self.0.store.reaches_position(serde_json::from_slice(&payload)?);
                tokio::time::timeout(crate::model::limits::ACCESS_LEASE, applied)
                    .await
                    .map(|()| Bytes::new())?
            }
            CallKind::LastEntry => to_json(&self.0.store.bounds().1),
            _ => return Err("consensus does not answer that".into()),
        })
    }
}

//! The answering side of what peers ask about the log.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use openraft::raft::TransferLeaderRequest;

use super::wire::{Append, Appended, Canvass, Fetch, GONE, HandOver, unpack};
use super::{Group, Unanswered, transfer};
use crate::catalog::to_json;
use crate::model::{Held, Kind, NodeId};
use crate::network::{Caller, Route, Service};

pub(super) const ROUTES: [Route; 8] = [
    Route::Append,
    Route::Vote,
    Route::PreVote,
    Route::HandOver,
    Route::Snapshot,
    Route::Propose,
    Route::ReadIndex,
    Route::Fetch,
];

pub(super) type Failure = Box<dyn Error + Send + Sync>;

impl Service for Group {
    fn call(
        self: Arc<Self>,
        caller: Caller,
        route: Route,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(async move {
            let Caller::Member(peer) = caller else {
                return Err("only a member may ask that".into());
            };
            self.answer(peer, route, payload).await.map_err(|error| error.to_string())
        })
    }
}

impl Group {
    async fn answer(&self, peer: NodeId, route: Route, payload: Bytes) -> Result<Bytes, Failure> {
        let raft = self.raft()?;
        Ok(match route {
            Route::Append => {
                let (head, data): (Append, _) = unpack(payload)?;
                if !head.lapsed {
                    self.heard_from(head.vote);
                }
                to_json(&Appended::of(raft.append_entries(head.request(data)?).await?)?)
            }
            Route::Vote => {
                to_json(&Canvass::from(raft.vote(unpack::<Canvass>(payload)?.0.into()).await?))
            }
            Route::PreVote => {
                to_json(&Canvass::from(raft.pre_vote(unpack::<Canvass>(payload)?.0.into()).await?))
            }
            Route::HandOver => {
                let (HandOver { from, to, last }, _) = unpack(payload)?;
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
            Route::Snapshot => {
                let installed = Box::pin(transfer::receive(self, peer, payload)).await;
                to_json(&installed.inspect_err(|error| {
                    tracing::warn!("catching up from {peer} failed, and is tried again: {error}")
                })?)
            }
            Route::Propose => {
                let (kind, data) = unpack(payload)?;
                let kind = Kind::from_number(kind)
                    .filter(|kind| kind.may_be_forwarded())
                    .ok_or("only a leader proposes that")?;
                let Ok(room) = self.0.forwarded.clone().try_acquire_many_owned(data.len() as u32)
                else {
                    return Ok(to_json(&Err::<(), _>(Unanswered::NotTaken)));
                };
                let data = Bytes::from_owner(Held { data, _room: room });
                to_json(&super::group::awaited(|done| self.propose_here(kind, data, done)).await)
            }
            Route::ReadIndex => to_json(&self.read_index_here().await?),
            Route::Fetch => {
                let (Fetch { part, position }, _) = unpack(payload)?;
                self.0.store.piece(part, position).await?.ok_or(GONE)?
            }
            _ => return Err("consensus does not answer that".into()),
        })
    }
}

//! Proposes entries for the replicated log, on the leader or by way of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use nightdesk_actors::Reply;

use super::shared::GroupShared;
use super::status::ClusterStatus;
use super::types::{Callback, ProposedEntry, answer_of};
use super::wire::pack;
use super::{ProposalError, Role};
use crate::catalog::ApplyResult;
use crate::model::EntryKind;
use crate::network::{CallError, CallKind, Channel};

pub(super) async fn awaited(
    propose: impl FnOnce(ProposalCallback),
) -> Result<ApplyResult, ProposalError> {
    let (reply, answer) = Reply::channel();
    propose(Box::new(|result| reply.send(result)));
    answer.await.unwrap_or(Err(ProposalError::Unknown))
}

type ProposalCallback = Box<dyn FnOnce(Result<ApplyResult, ProposalError>) + Send + Sync>;

/// Writes to the replicated log, from any node.
#[derive(Clone)]
pub(crate) struct LogWriter(pub(super) Arc<GroupShared>);

impl LogWriter {
    /// Only if this node leads. `done` is called once, and must only enqueue.
    pub(crate) fn propose_here(
        &self,
        kind: EntryKind,
        data: Bytes,
        done: impl FnOnce(Result<ApplyResult, ProposalError>) + Send + Sync + 'static,
    ) {
        if kind == EntryKind::Events && matches!(self.0.role(), Role::Leading { .. }) {
            if !self.majority_has_space() {
                return done(Err(ProposalError::Full));
            }
            if !self.0.store.disk.take_room(data.len() as u64) {
                // A full leader is about to hand over, and the next one will take the batch.
                let is_handing_over =
                    self.0.store.disk.is_full() && !ClusterStatus(self.0.clone()).is_only_voter();
                return done(Err(if is_handing_over {
                    ProposalError::NotTaken
                } else {
                    ProposalError::Full
                }));
            }
        }
        let command = ProposedEntry { time: self.0.clock.wall().into(), kind, data };
        let _ = self.0.proposals.send((command, Callback::new(|result| done(answer_of(result)))));
    }

    /// Whether a majority could store events without any node whose disk is full. Only a leader knows.
    pub(crate) fn majority_has_space(&self) -> bool {
        let (store, full) = (&self.0.store, self.0.full.lock().clone());
        if full.is_empty() && !store.disk.is_full() {
            return true;
        }
        let (backing, members) = (self.0.backing.borrow(), self.0.members.borrow());
        let answers =
            |peer| backing.last_of(peer).is_some_and(|it| it.elapsed() < self.0.lease * 4);
        members.has_quorum(|node| match node == store.metadata.node() {
            true => !store.disk.is_full(),
            false => !full.contains(&node) && answers(node),
        })
    }

    /// Whether an event that is sent to this node now would be refused for lack of disk space.
    pub(crate) fn refuses_events(&self) -> bool {
        match self.0.role() {
            Role::Leading { .. } => !self.majority_has_space(),
            _ => self.0.heard_full.load(SeqCst),
        }
    }

    /// To the leader, wherever that is. It is on its way before the answer is awaited.
    pub(crate) fn submit(
        &self,
        kind: EntryKind,
        data: Bytes,
    ) -> impl Future<Output = Result<ApplyResult, ProposalError>> + use<> {
        let Role::Following { leader, .. } = self.0.role() else {
            let (reply, answer) = Reply::channel();
            self.propose_here(kind, data, |result| reply.send(result));
            return futures_util::future::Either::Left(async {
                answer.await.unwrap_or(Err(ProposalError::Unknown))
            });
        };
        let answer = self.0.network.call(
            leader,
            Channel::Bulk,
            CallKind::Propose,
            pack(&(kind as u32), [data]),
        );
        futures_util::future::Either::Right(async {
            match answer.await {
                Ok(answer) => {
                    serde_json::from_slice(&answer).unwrap_or(Err(ProposalError::Unknown))
                }
                Err(CallError::NotSent) => Err(ProposalError::NotTaken),
                Err(_) => Err(ProposalError::Unknown),
            }
        })
    }
}

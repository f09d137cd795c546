//! Proposes entries for the replicated log. A follower forwards its proposals to the leader. The
//! leader refuses events when it or a majority lacks disk space.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use nightdesk_actors::Reply;

use super::shared::GroupShared;
use super::status::ClusterStatus;
use super::types::{Callback, ProposedEntry, proposal_result};
use super::wire::pack;
use super::{ProposalError, Role};
use crate::catalog::ApplyResult;
use crate::model::EntryKind;
use crate::network::{CallError, CallKind, Channel};

/// Calls `propose` with a callback, and waits for the result that the callback receives.
pub(super) async fn await_proposal(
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
    /// Proposes an entry without forwarding it, so it fails with `NotTaken` unless this node leads.
    /// `done` is called exactly once, and must not block.
    pub(crate) fn propose_as_leader(
        &self,
        kind: EntryKind,
        data: Bytes,
        done: impl FnOnce(Result<ApplyResult, ProposalError>) + Send + Sync + 'static,
    ) {
        if matches!(kind, EntryKind::Events | EntryKind::Release)
            && matches!(self.0.role(), Role::Leading { .. })
        {
            if !self.majority_has_space() {
                return done(Err(ProposalError::Full));
            }
            if !self.0.store.disk.try_reserve(data.len() as u64) {
                // A leader with a full disk is about to hand over leadership. `NotTaken` makes the
                // proposer try again, and the next leader can then accept the batch.
                let is_handing_over =
                    self.0.store.disk.is_full() && !ClusterStatus(self.0.clone()).is_only_voter();
                return done(Err(if is_handing_over {
                    ProposalError::NotTaken
                } else {
                    ProposalError::Full
                }));
            }
        }
        let entry = ProposedEntry { time: self.0.clock.wall().into(), kind, data };
        let _ =
            self.0.proposals.send((entry, Callback::new(|result| done(proposal_result(result)))));
    }

    /// Whether the nodes that have disk space and still answer form a quorum. Only a leader knows
    /// this. It is always true while no disk is known to be full.
    pub(crate) fn majority_has_space(&self) -> bool {
        let store = &self.0.store;
        let full_followers = self.0.full_followers.lock().clone();
        if full_followers.is_empty() && !store.disk.is_full() {
            return true;
        }
        let acks = self.0.follower_acks.borrow();
        let members = self.0.members.borrow();
        let is_responsive = |peer| {
            acks.last_acked_send_time(peer).is_some_and(|it| it.elapsed() < self.0.lease * 4)
        };
        members.has_quorum(|node| match node == store.metadata.node() {
            true => !store.disk.is_full(),
            false => !full_followers.contains(&node) && is_responsive(node),
        })
    }

    /// Whether an event that is sent to this node now would be refused for lack of disk space.
    pub(crate) fn refuses_events(&self) -> bool {
        match self.0.role() {
            Role::Leading { .. } => !self.majority_has_space(),
            _ => self.0.leader_refuses_events.load(SeqCst),
        }
    }

    /// Proposes an entry from any node, and forwards it if another node leads. The proposal is
    /// queued before this returns, whether or not the future is awaited.
    pub(crate) fn submit(
        &self,
        kind: EntryKind,
        data: Bytes,
    ) -> impl Future<Output = Result<ApplyResult, ProposalError>> + use<> {
        let Role::Following { leader, .. } = self.0.role() else {
            let (reply, answer) = Reply::channel();
            self.propose_as_leader(kind, data, |result| reply.send(result));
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

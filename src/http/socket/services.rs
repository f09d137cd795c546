//! The protocol's partner. What it has to wait for runs in the connection's own task.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, once};
use parking_lot::Mutex;

use super::job::JobResult;
use crate::http::SocketShared;
use crate::market::protocol::ProtocolIo;
use crate::market::{FrameRef, GrantStatus, MarketCommand, Requester, SocketGrant};
use crate::model::{Name, Offset, Secret};

/// Each has its topic, but for an admission.
type SocketJob = (Option<Name>, BoxStream<'static, JobResult>);

#[derive(Clone, Default)]
pub(super) struct SocketJobs(Arc<Mutex<VecDeque<SocketJob>>>);

impl SocketJobs {
    pub(super) fn is_admitting(&self) -> bool {
        self.0.lock().iter().any(|(topic, _)| topic.is_none())
    }

    /// They take turns.
    pub(super) async fn next(&self) -> JobResult {
        poll_fn(|cx| {
            let mut all = self.0.lock();
            for _ in 0..all.len() {
                let Some(mut chore) = all.pop_front() else { break };
                match chore.1.poll_next_unpin(cx) {
                    Poll::Ready(Some(done)) => {
                        all.extend(matches!(done, JobResult::Frames(_)).then_some(chore));
                        return Poll::Ready(done);
                    }
                    Poll::Ready(None) => {}
                    Poll::Pending => all.push_back(chore),
                }
            }
            Poll::Pending
        })
        .await
    }
}

pub(super) struct SocketServices {
    pub(super) hall: Arc<SocketShared>,
    pub(super) chores: SocketJobs,
}

impl ProtocolIo for SocketServices {
    fn admit(&self, token: Option<Secret>) {
        let hall = self.hall.clone();
        self.chores.0.lock().push_back((
            None,
            once(async move { JobResult::Admitted(hall.warden.admit(token).await) }).boxed(),
        ));
    }

    fn standing(&self, pass: &SocketGrant) -> GrantStatus {
        self.hall.warden.standing(pass)
    }

    fn order(&self, asker: Requester, order: MarketCommand) {
        self.hall.exchange.order(asker, order);
    }

    fn leave(&self, member: u64) {
        self.hall.exchange.leave(member);
    }

    fn follow(
        &self,
        pass: &SocketGrant,
        topic: Name,
        from: Option<Offset>,
        raw: bool,
        reference: FrameRef,
    ) {
        self.unfollow(&topic);
        let topics = self.hall.topics.clone();
        let by = pass.caller.unwrap_or(crate::model::Caller::ANONYMOUS);
        self.chores.0.lock().push_back((
            Some(topic.clone()),
            super::following::follow(topics, by, topic, from, raw, reference),
        ));
    }

    fn unfollow(&self, topic: &Name) {
        self.chores.0.lock().retain(|(it, _)| it.as_ref() != Some(topic));
    }
}

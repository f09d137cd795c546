//! Carries out what one WebSocket's protocol states ask for: checking a credential, passing
//! commands to the market, and following topics. Work that has to wait becomes a job, which the
//! connection's own task polls.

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

/// A job's results, with the topic that it follows. The job that checks a credential has no topic.
type SocketJob = (Option<Name>, BoxStream<'static, JobResult>);

/// The running jobs of one connection. Clones share the list.
#[derive(Clone, Default)]
pub(super) struct SocketJobs(Arc<Mutex<VecDeque<SocketJob>>>);

impl SocketJobs {
    /// Whether a credential is being checked.
    pub(super) fn is_authenticating(&self) -> bool {
        self.0.lock().iter().any(|(topic, _)| topic.is_none())
    }

    /// Waits for the next result of any job. Jobs are polled in rotation, so that a busy topic
    /// cannot starve the others. A job is removed after any result other than `Frames`.
    pub(super) async fn next(&self) -> JobResult {
        poll_fn(|cx| {
            let mut jobs = self.0.lock();
            for _ in 0..jobs.len() {
                let Some(mut job) = jobs.pop_front() else { break };
                match job.1.poll_next_unpin(cx) {
                    Poll::Ready(Some(result)) => {
                        jobs.extend(matches!(result, JobResult::Frames(_)).then_some(job));
                        return Poll::Ready(result);
                    }
                    Poll::Ready(None) => {}
                    Poll::Pending => jobs.push_back(job),
                }
            }
            Poll::Pending
        })
        .await
    }
}

pub(super) struct SocketServices {
    pub(super) shared: Arc<SocketShared>,
    pub(super) jobs: SocketJobs,
}

impl ProtocolIo for SocketServices {
    fn authenticate(&self, token: Option<Secret>) {
        let shared = self.shared.clone();
        self.jobs.0.lock().push_back((
            None,
            once(async move {
                JobResult::Authenticated(shared.authenticator.authenticate(token).await)
            })
            .boxed(),
        ));
    }

    fn grant_status(&self, grant: &SocketGrant) -> GrantStatus {
        self.shared.authenticator.grant_status(grant)
    }

    fn submit(&self, requester: Requester, command: MarketCommand) {
        self.shared.market.submit(requester, command);
    }

    fn leave(&self, client_id: u64) {
        self.shared.market.leave(client_id);
    }

    fn follow(
        &self,
        grant: &SocketGrant,
        topic: Name,
        from: Option<Offset>,
        raw: bool,
        reference: FrameRef,
    ) {
        self.unfollow(&topic);
        let topics = self.shared.topics.clone();
        let caller = grant.caller.unwrap_or(crate::model::Caller::ANONYMOUS);
        self.jobs.0.lock().push_back((
            Some(topic.clone()),
            super::following::follow(topics, caller, topic, from, raw, reference),
        ));
    }

    fn unfollow(&self, topic: &Name) {
        self.jobs.0.lock().retain(|(it, _)| it.as_ref() != Some(topic));
    }
}

//! Takes a worker's call to the delivery subsystem of the leader, which may be this node.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nightdesk_actors::{Address, Reply};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{WorkerAnswer, WorkerCall, WorkerMessage};
use crate::catalog::to_json;
use crate::consensus::{ClusterStatus, Role};
use crate::delivery::{Delivery, DeliveryMessage, SubscriptionKey};
use crate::model::limits;
use crate::network::{CallKind, Channel, PeerCaller, PeerNetwork, PeerService};

#[derive(Clone)]
pub(crate) struct WorkerRouter {
    local: Arc<LocalDelivery>,
    cluster: ClusterStatus,
    network: PeerNetwork,
}

struct LocalDelivery {
    /// It is never set on a node that delivers nothing.
    address: OnceLock<Address<Delivery>>,
    slots: Arc<Semaphore>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Call(WorkerCall),
    Withdraw(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Unanswered {
    /// The leader or the subscription's actor has changed. The call may have taken effect.
    Interrupted,
    Overloaded,
    NoDelivery,
}

type Outcome = Result<WorkerAnswer, Unanswered>;

/// Runs a function when it is dropped, unless that has been taken out.
pub(super) struct OnDrop<F: FnOnce()>(pub(super) Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|it| it());
    }
}

impl WorkerRouter {
    pub(crate) fn new(cluster: ClusterStatus, network: PeerNetwork) -> Self {
        let local = Arc::new(LocalDelivery {
            address: OnceLock::new(),
            slots: Semaphore::new(limits::WORKER_CALLS).into(),
        });
        network.serve(&[CallKind::Work], local.clone());
        WorkerRouter { local, cluster, network }
    }

    pub(in crate::delivery) fn serve_with(&self, address: Address<Delivery>) {
        self.local.address.get_or_init(|| address);
    }

    /// The request is queued at once, so requests reach the leader in order, even if the future is dropped.
    pub(super) fn send(
        &self,
        key: SubscriptionKey,
        request: Request,
    ) -> BoxFuture<'static, Outcome> {
        let mut role = self.cluster.watch_role();
        let current = *role.borrow_and_update();
        let answer = match current {
            Role::Leading { .. } => self.local.send(key, request),
            Role::Following { leader, .. } => self
                .network
                .call(leader, Channel::Bulk, CallKind::Work, vec![to_json(&(key, request))])
                .map(|it| {
                    it.ok()
                        .and_then(|it| serde_json::from_slice(&it).ok())
                        .unwrap_or(Err(Unanswered::Interrupted))
                })
                .boxed(),
            Role::Leaderless => return async { Err(Unanswered::Interrupted) }.boxed(),
        };
        Box::pin(async move {
            tokio::select! {
                biased;
                answer = answer => answer,
                _ = role.wait_for(|it| *it != current) => Err(Unanswered::Interrupted),
            }
        })
    }
}

impl LocalDelivery {
    fn send(&self, key: SubscriptionKey, request: Request) -> BoxFuture<'static, Outcome> {
        let Some(address) = self.address.get().cloned() else {
            return async { Err(Unanswered::NoDelivery) }.boxed();
        };
        let tell = move |message| _ = address.tell(DeliveryMessage::Worker(key, message));
        let call = match request {
            Request::Call(call) => call,
            Request::Withdraw(ticket) => {
                tell(WorkerMessage::Withdraw(ticket));
                return async { Ok(WorkerAnswer::default()) }.boxed();
            }
        };
        let Ok(slot) = self.slots.clone().try_acquire_owned() else {
            return async { Err(Unanswered::Overloaded) }.boxed();
        };
        let ((reply, answer), ticket) = (Reply::channel(), call.ticket);
        tell(WorkerMessage::Call(call, reply));
        // A follower whose connection has broken cannot withdraw its calls itself.
        let mut withdraw = OnDrop(Some(move || tell(WorkerMessage::Withdraw(ticket))));
        Box::pin(async move {
            let answer = answer.await;
            drop((slot, withdraw.0.take()));
            drop(withdraw);
            answer.ok_or(Unanswered::Interrupted)
        })
    }
}

impl PeerService for LocalDelivery {
    fn call(
        self: Arc<Self>,
        _: PeerCaller,
        _: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        let sent = serde_json::from_slice(&payload).map(|(key, request)| self.send(key, request));
        Box::pin(async move { Ok(to_json(&sent.map_err(|error| error.to_string())?.await)) })
    }
}

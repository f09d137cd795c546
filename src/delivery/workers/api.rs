//! [`Worker`], the public handle through which a host program takes events from a pull subscription.

use std::time::Duration;

use super::{Demand, LeaseId, LeasedEvent, Settlement, WorkerGateway};
use crate::error::Error;
use crate::model::{Caller, limits};

/// A worker of one pull subscription. It is cheap to clone, and works on any node of the cluster.
///
/// Each method that takes leases returns those that were stale, once the others are committed.
#[derive(Clone)]
pub struct Worker {
    gateway: WorkerGateway,
    topic: String,
    subscription: String,
    lease: Duration,
}

impl Worker {
    pub(crate) fn new(gateway: WorkerGateway, topic: String, subscription: String) -> Self {
        Worker { gateway, topic, subscription, lease: limits::DEFAULT_LEASE }
    }

    /// Sets the length of the leases that this handle takes and extends. The default is 30 seconds.
    #[must_use]
    pub fn with_lease(self, lease: Duration) -> Self {
        Worker { lease, ..self }
    }

    /// Leases up to `max` events, which is at most 500. If there is none, it waits for one for up to `wait`, which is at
    /// most 5 minutes. Dropping the future costs no event a retry.
    pub async fn receive(&self, max: usize, wait: Duration) -> Result<Vec<LeasedEvent>, Error> {
        let demand = Demand { max, wait, lease: self.lease };
        let names = (&*self.topic, &*self.subscription);
        Ok(self.gateway.receive(Caller::HOST, names, demand, &[], std::future::pending()).await?.0)
    }

    /// Finishes the events. They are never offered again.
    pub async fn ack(&self, leases: &[LeaseId]) -> Result<Vec<LeaseId>, Error> {
        self.settle(leases, Settlement::Ack).await
    }

    /// Records a failure, which uses up a retry. The events wait for `delay`, or else as the retry schedule says.
    pub async fn nack(
        &self,
        leases: &[LeaseId],
        error: &str,
        delay: Option<Duration>,
    ) -> Result<Vec<LeaseId>, Error> {
        self.settle(leases, Settlement::nack(delay, error, false)).await
    }

    /// Records a failure, and makes the events dead letters.
    pub async fn give_up(&self, leases: &[LeaseId], error: &str) -> Result<Vec<LeaseId>, Error> {
        self.settle(leases, Settlement::nack(None, error, true)).await
    }

    /// Starts the leases' time again.
    pub async fn extend(&self, leases: &[LeaseId]) -> Result<Vec<LeaseId>, Error> {
        self.settle(leases, Settlement::Extend(self.lease)).await
    }

    async fn settle(
        &self,
        leases: &[LeaseId],
        settlement: Settlement,
    ) -> Result<Vec<LeaseId>, Error> {
        Ok(self.gateway.settle((&self.topic, &self.subscription), leases, settlement).await?)
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker")
            .field("topic", &self.topic)
            .field("subscription", &self.subscription)
            .finish_non_exhaustive()
    }
}

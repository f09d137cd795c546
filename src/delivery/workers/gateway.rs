//! Carries out a worker's call on any node: it checks the call, repeats it through a change of leader, and reads the
//! events that the leader has leased.

use std::collections::BTreeSet;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::router::{OnDrop, Request, Unanswered, WorkerRouter};
use super::{Demand, LeaseId, Settlement, WorkerAnswer, WorkerCall};
use crate::catalog::Permission;
use crate::delivery::SubscriptionKey;
use crate::model::{Caller, Entropy, Event, Invalid, Offset, TopicId, limits};
use crate::storage::{EventStore, PageRequest};
use crate::topics::{Consistency, Rejection, TopicHandles};

#[derive(Clone)]
pub(crate) struct WorkerGateway {
    pub(crate) topics: TopicHandles,
    pub(crate) events: EventStore,
    pub(crate) router: WorkerRouter,
    pub(crate) entropy: Entropy,
}

/// An event that no other worker gets until its lease runs out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeasedEvent {
    /// The stored request.
    pub event: Event,
    /// What to acknowledge.
    pub lease: LeaseId,
    /// The number of this attempt, from 1.
    pub attempt: u32,
}

/// The names of a topic and of its subscription.
type Names<'a> = (&'a str, &'a str);

/// The leased events, and those of the call's acknowledgements that were stale.
type Received = (Vec<LeasedEvent>, Vec<LeaseId>);

/// Removes repeats, so that a lease is not reported as stale because of its own first mention.
fn distinct(field: &str, leases: &[LeaseId]) -> Result<Vec<LeaseId>, Invalid> {
    Invalid::unless(
        leases.len() <= limits::LEASES_PER_CALL,
        field,
        format!("must have at most {}", limits::LEASES_PER_CALL),
    )?;
    Ok(BTreeSet::from_iter(leases).into_iter().copied().collect())
}

impl WorkerGateway {
    async fn find(&self, (topic, name): Names<'_>) -> Result<SubscriptionKey, Rejection> {
        let found =
            self.topics.reader.subscription(topic, name, Consistency::Local, |topic, it| {
                it.spec.is_pull().then_some((topic.id, it.id))
            });
        found
            .await?
            .ok_or(Rejection::Conflict("this is not a pull subscription, so it has no workers"))
    }

    /// Pauses before another try, or gives the error if there should be none.
    async fn before_retry(&self, why: Unanswered, deadline: Instant) -> Result<(), Rejection> {
        match why {
            Unanswered::Overloaded => Err(Rejection::Overloaded),
            _ if Instant::now() < deadline => {
                sleep(limits::WORKER_RETRY_DELAY).await;
                Ok(())
            }
            Unanswered::NoDelivery => {
                Err(Rejection::NoWorkers("the leader was started with delivery paused or off"))
            }
            Unanswered::Interrupted => {
                Err(Rejection::NoWorkers("no leader has confirmed this call"))
            }
        }
    }

    /// Returns the leases that were stale, once the others are committed.
    pub(crate) async fn settle(
        &self,
        names: Names<'_>,
        leases: &[LeaseId],
        settlement: Settlement,
    ) -> Result<Vec<LeaseId>, Rejection> {
        settlement.check()?;
        let call = WorkerCall {
            ticket: (self.entropy)(),
            leases: distinct("leases", leases)?,
            settlement,
            demand: None,
        };
        let deadline = Instant::now() + limits::AVAILABILITY_TIMEOUT;
        loop {
            let sent = self.router.send(self.find(names).await?, Request::Call(call.clone()));
            match timeout_at(deadline, sent).await.unwrap_or(Err(Unanswered::Interrupted)) {
                Ok(answer) => return Ok(answer.stale),
                Err(why) => self.before_retry(why, deadline).await?,
            }
        }
    }

    /// Acknowledges `acks`, and leases events. It returns none once `stop_waiting` has completed. Neither that nor
    /// dropping the future costs an event a retry.
    pub(crate) async fn receive(
        &self,
        by: Caller,
        names: Names<'_>,
        demand: Demand,
        acks: &[LeaseId],
        stop_waiting: impl Future<Output = ()>,
    ) -> Result<Received, Rejection> {
        demand.check()?;
        let leases = distinct("ack", acks)?;
        let mut stop_waiting = pin!(stop_waiting.fuse());
        let until = Instant::now() + demand.wait;
        let deadline = until + limits::AVAILABILITY_TIMEOUT;
        loop {
            let (key, ticket) = (self.find(names).await?, (self.entropy)());
            let demand = Demand { wait: until.saturating_duration_since(Instant::now()), ..demand };
            let call = WorkerCall {
                ticket,
                leases: leases.clone(),
                settlement: Settlement::Ack,
                demand: Some(demand),
            };
            let mut sent = self.router.send(key, Request::Call(call));
            let mut withdraw =
                OnDrop(Some(|| drop(self.router.send(key, Request::Withdraw(ticket)))));
            let answer = tokio::select! {
                biased;
                () = &mut stop_waiting => {
                    drop(OnDrop(withdraw.0.take()));
                    timeout(limits::AVAILABILITY_TIMEOUT, sent).await
                }
                answer = timeout_at(deadline, &mut sent) => answer,
            };
            match answer.unwrap_or(Err(Unanswered::Interrupted)) {
                Ok(answer) if stop_waiting.is_terminated() => {
                    return Ok((Vec::new(), answer.stale));
                }
                Ok(WorkerAnswer { stale, granted }) => {
                    let events = self.read_leased(by, names, key, ticket, &granted).await?;
                    withdraw.0 = None;
                    return Ok((events, stale));
                }
                Err(why) => {
                    drop(withdraw);
                    self.before_retry(
                        why,
                        if stop_waiting.is_terminated() { Instant::now() } else { deadline },
                    )
                    .await?;
                }
            }
        }
    }

    /// Reads the granted events as `by` may see them, and cancels those that must not be handed over.
    async fn read_leased(
        &self,
        by: Caller,
        names: Names<'_>,
        key: SubscriptionKey,
        ticket: u64,
        granted: &[(Offset, u32)],
    ) -> Result<Vec<LeasedEvent>, Rejection> {
        let Some(&(last, _)) = granted.last() else { return Ok(Vec::new()) };
        timeout(limits::AVAILABILITY_TIMEOUT, self.events.wait_for_event(key.0, last))
            .await
            .map_err(|_| Rejection::Unavailable)?;
        let mut leased = Vec::new();
        for run in granted.chunk_by(|one, next| one.0.plus(1) == next.0) {
            for event in self.read_run(key.0, run[0].0, run.len()).await? {
                let (offset, attempt) = run[event.offset().since(run[0].0) as usize];
                leased.push(LeasedEvent { event, lease: LeaseId { offset, ticket }, attempt });
            }
        }
        // The caller may have lost its rights during the wait, or an event may have been erased.
        let access = self.topics.access();
        access.make_current().await?;
        if by != Caller::HOST {
            access.require(by, Permission::Work(names.0, names.1)).await?;
        }
        let leases = self.remove_withheld(by, names, key, &mut leased)?;
        if !leases.is_empty() {
            let call = WorkerCall { ticket, leases, settlement: Settlement::Cancel, demand: None };
            _ = timeout(limits::RECEIVE_GRACE, self.router.send(key, Request::Call(call))).await;
        }
        Ok(leased)
    }

    /// Removes the events and the credentials that `by` must not get. Returns those events' leases.
    fn remove_withheld(
        &self,
        by: Caller,
        names: Names<'_>,
        key: SubscriptionKey,
        leased: &mut Vec<LeasedEvent>,
    ) -> Result<Vec<LeaseId>, Rejection> {
        let catalog = self.topics.reader.catalog();
        let (topic, subscription) = catalog
            .subscription(key.0, key.1)
            .ok_or_else(|| Rejection::NoSubscription(names.1.into()))?;
        let is_withheld = |LeasedEvent { event, .. }: &mut LeasedEvent| {
            event.is_erased()
                || topic.erased.contains_key(&event.offset())
                || subscription.is_withheld_from_owner(topic, event)
        };
        let leases = Vec::from_iter(leased.extract_if(.., is_withheld).map(|it| it.lease));
        let caller_gets_credentials = by == Caller::HOST
            || self.topics.reader.principal(by, &catalog)?.gets_credentials(&topic.spec);
        if !(caller_gets_credentials && subscription.gets_credentials(topic)) {
            let has_credentials = |it: &&mut LeasedEvent| {
                it.event.headers().any(|(name, _)| Event::is_credential(name))
            };
            leased
                .iter_mut()
                .filter(has_credentials)
                .for_each(|it| it.event = it.event.without_credentials());
        }
        Ok(leases)
    }

    /// Reads `count` consecutive events, except those that have expired.
    async fn read_run(
        &self,
        topic: TopicId,
        mut from: Offset,
        count: usize,
    ) -> Result<Vec<Event>, Rejection> {
        let (end, mut events) = (from.plus(count as u64), Vec::new());
        while from < end {
            let request =
                PageRequest { from, events: end.since(from) as usize, bytes: limits::PAGE_BYTES };
            let page =
                self.events.page(topic, request).await?.map(|it| it.events).unwrap_or_default();
            from = page.last().map_or(end, |it| it.offset().plus(1));
            events.extend(page.into_iter().filter(|it| it.offset() < end));
        }
        Ok(events)
    }
}

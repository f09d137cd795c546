//! Lets the state machines of a *host* (a program that embeds these subsystems) use topics. States
//! cannot await, so each call is only queued, and its result goes to a [`TopicsConsumer`].

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::{Receipt, Topics};
use crate::error::{Error, ErrorKind};
use crate::model::{Offset, Page, Sealed, limits};

/// What a host's states can ask of topics. No call blocks.
///
/// `request` is a number of your choice, which comes back with the result. A call that returns `Ok`
/// gets exactly one result, as long as the future from [`Topics::connect`] runs. A call fails with
/// [`ErrorKind::Unavailable`] if 1,024 calls are waiting already, or that future has been dropped.
#[cfg_attr(feature = "mocks", mockall::automock)]
pub trait TopicsHandle: Sealed + Send + Sync {
    /// Stores `body` as an event. Events from one client are stored one at a time, in the order of
    /// the calls. For throughput, call [`Topics::publish`] from many tasks.
    fn publish(&self, request: u64, topic: &str, body: Bytes) -> Result<(), Error>;

    /// Reads up to `limit` events from `from` on. If there is none yet, it waits for one.
    fn read(&self, request: u64, topic: &str, from: Offset, limit: usize) -> Result<(), Error>;
}

/// Receives the results of the calls on a [`TopicsHandle`]. Its methods must not block.
#[cfg_attr(feature = "mocks", mockall::automock)]
#[expect(unused_variables, reason = "each method does nothing by default")]
pub trait TopicsConsumer: Send + Sync + 'static {
    /// The result of [`TopicsHandle::publish`]. With `Ok`, the event is as durable as the topic's
    /// `ack` setting demands: by default, on the disks of a majority.
    fn published(&self, request: u64, result: Result<Receipt, Error>) {}

    /// The result of [`TopicsHandle::read`].
    fn page_read(&self, request: u64, result: Result<Page, Error>) {}
}

/// The [`TopicsHandle`] that [`Topics::connect`] returns.
#[derive(Clone, Debug)]
pub struct TopicsClient {
    publishes: mpsc::UnboundedSender<Call<Bytes>>,
    reads: mpsc::UnboundedSender<Call<(Offset, usize)>>,
    /// One permit for each call that has no result yet. This bounds both queues.
    slots: Arc<Semaphore>,
}

struct Call<T> {
    request: u64,
    topic: String,
    arguments: T,
    slot: OwnedSemaphorePermit,
}

impl Topics {
    /// Returns a handle for your states, and the future that carries out its calls and reports to
    /// `consumer`. Spawn the future in your actor's scope, so that it ends with the actor.
    pub fn connect<C: TopicsConsumer>(
        &self,
        consumer: C,
    ) -> (TopicsClient, impl Future<Output = ()> + Send + use<C>) {
        let (publishes, queued_publishes) = mpsc::unbounded_channel();
        let (reads, queued_reads) = mpsc::unbounded_channel();
        let slots = Arc::new(Semaphore::new(limits::CLIENT_CALLS));
        let topics = self.clone();
        let serve = async move {
            let publish = topics.serve_publishes(queued_publishes, &consumer);
            tokio::join!(publish, topics.serve_reads(queued_reads, &consumer));
        };
        (TopicsClient { publishes, reads, slots }, serve)
    }

    async fn serve_publishes(
        &self,
        mut queue: mpsc::UnboundedReceiver<Call<Bytes>>,
        consumer: &dyn TopicsConsumer,
    ) {
        while let Some(call) = queue.recv().await {
            let result = self.publish(&call.topic, call.arguments).await;
            drop(call.slot);
            consumer.published(call.request, result);
        }
    }

    /// Reads run concurrently, because each may wait for an event.
    async fn serve_reads(
        &self,
        mut queue: mpsc::UnboundedReceiver<Call<(Offset, usize)>>,
        consumer: &dyn TopicsConsumer,
    ) {
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(call) = queue.recv() => running.push(self.serve_read(call, consumer)),
                Some(()) = running.next() => {}
                else => return,
            }
        }
    }

    async fn serve_read(&self, call: Call<(Offset, usize)>, consumer: &dyn TopicsConsumer) {
        let (from, limit) = call.arguments;
        let result = self.wait(&call.topic, from, limit).await;
        drop(call.slot);
        consumer.page_read(call.request, result);
    }
}

impl TopicsClient {
    fn enqueue<T>(
        &self,
        queue: &mpsc::UnboundedSender<Call<T>>,
        request: u64,
        topic: &str,
        arguments: T,
    ) -> Result<(), Error> {
        let slot = self.slots.clone().try_acquire_owned().map_err(|_| {
            let problem =
                format!("{} calls of this client are waiting already", limits::CLIENT_CALLS);
            Error::new(ErrorKind::Unavailable, problem)
        })?;
        queue.send(Call { request, topic: topic.into(), arguments, slot }).map_err(|_| {
            Error::new(
                ErrorKind::Unavailable,
                "the future that serves this client has been dropped",
            )
        })
    }
}

impl Sealed for TopicsClient {}

impl TopicsHandle for TopicsClient {
    fn publish(&self, request: u64, topic: &str, body: Bytes) -> Result<(), Error> {
        self.enqueue(&self.publishes, request, topic, body)
    }

    fn read(&self, request: u64, topic: &str, from: Offset, limit: usize) -> Result<(), Error> {
        self.enqueue(&self.reads, request, topic, (from, limit))
    }
}

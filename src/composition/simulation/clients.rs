//! The traffic of a simulation run: senders, readers and the subscriber, which record what they
//! observe in a `RunHistory` for the checker. The senders and readers run inside each node's
//! process, as its HTTP connections would. The subscriber is a process of its own.
//!
//! The topic `kept` retains its events for the whole run. Those of `brief` expire within seconds.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::checker::{
    self, Arrival, Moment, NodeCopy, RunHistory, SendOutcome, StoredEvent, TopicRead,
};
use super::net::{Net, SimulatedTransport};
use super::timers::TimerHistory;
use crate::network::Transport;
use crate::storage::{EventStore, PageRequest};
use crate::topics::Consistency;
use crate::{ErrorKind, Event, Node, Offset, Topics};

/// The state that all simulated processes share.
#[derive(Clone, Default)]
pub(super) struct World {
    pub(super) net: Arc<Mutex<Net>>,
    pub(super) history: Arc<Mutex<RunHistory>>,
    pub(super) timers: Arc<Mutex<TimerHistory>>,
    pub(super) answers: Arc<Mutex<super::answers::AnswerHistory>>,
    pub(super) machines: Arc<Mutex<super::machines::MachineHistory>>,
    pub(super) workers: Arc<Mutex<super::workers::WorkerHistory>>,
    /// The counter from which each `Moment` is taken.
    next_moment: Arc<AtomicU64>,
    /// Counts the sends that await an answer: each holds a clone of the inner `Arc`.
    #[allow(clippy::redundant_allocation)]
    pub(super) sends_in_flight: Arc<Arc<()>>,
    /// Whether the senders and readers are active.
    pub(super) clients_are_active: Arc<AtomicBool>,
    /// Whether a sender may send an event with an idempotency key again.
    pub(super) may_repeat_sends: bool,
    /// The percentage of requests that the subscriber fails.
    pub(super) subscriber_failure_percent: Arc<AtomicU64>,
}

fn to_stored_event(event: &Event) -> StoredEvent {
    StoredEvent {
        offset: event.offset().0,
        id: event.id().to_string(),
        number: checker::number_of(&event.body()),
    }
}

fn random_sleep(rng: &mut SmallRng, longest_ms: u64) -> tokio::time::Sleep {
    sleep(Duration::from_millis(rng.random_range(1..longest_ms)))
}

impl World {
    pub(super) fn now(&self) -> Moment {
        self.next_moment.fetch_add(1, Relaxed)
    }

    /// Spawns one reader, two senders, a user of timers, a payer, a caller and a worker in the current process. `alive` turns false when that
    /// process dies.
    pub(super) fn spawn_clients(&self, node: &Node, alive: &Arc<AtomicBool>, seed: u64) {
        let worker = node.worker("kept", super::workers::SUBSCRIPTION);
        tokio::spawn(self.clone().run_worker(
            worker,
            alive.clone(),
            SmallRng::seed_from_u64(!seed),
        ));
        for client in 0..5 {
            let store = node.nodes.storage.store.events.clone();
            let world = self.clone();
            let topics = node.topics();
            let alive = alive.clone();
            let mut rng = SmallRng::seed_from_u64(seed ^ client);
            tokio::spawn(async move {
                loop {
                    random_sleep(&mut rng, 800).await;
                    match client {
                        _ if !world.clients_are_active.load(Relaxed) => {}
                        0 => world.read(&topics, &store, &alive, rng.random()).await,
                        1 => world.use_timer(&topics, &alive, rng.random()).await,
                        2 if rng.random() => {
                            let _sending = Arc::clone(&*world.sends_in_flight);
                            super::machines::order_transfer(&topics, rng.random()).await
                        }
                        2 if rng.random() => {
                            let _sending = Arc::clone(&*world.sends_in_flight);
                            world.ask(&topics, rng.random()).await
                        }
                        2 => {}
                        _ => _ = world.send(&topics, &alive, rng.random()).await,
                    }
                }
            });
        }
    }

    /// Publishes one event and records the outcome. Returns whether it was acknowledged. `random`
    /// selects the topic, and whether to repeat an earlier event. In `kept`, events with an even
    /// number have an idempotency key.
    pub(super) async fn send(&self, topics: &Topics, alive: &AtomicBool, random: u64) -> bool {
        let _sending = Arc::clone(&*self.sends_in_flight);
        let (index, topic, number) = {
            let sends = &mut self.history.lock().sends;
            let earlier = sends
                .iter()
                .rev()
                .filter(|it| it.topic == "kept" && it.number % 2 == 0)
                .nth((random >> 8) as usize % 16);
            let (topic, number) = match earlier {
                Some(it) if self.may_repeat_sends && random.is_multiple_of(8) => {
                    (it.topic, it.number)
                }
                _ => (if random % 8 < 5 { "kept" } else { "brief" }, sends.len() as u64),
            };
            sends.push(checker::SendAttempt { topic, number, outcome: SendOutcome::Unknown });
            (sends.len() - 1, topic, number)
        };
        let request = http::Request::put(format!("/{}", number % checker::PATHS));
        let request = if topic == "kept" && number % 2 == 0 {
            request.header("idempotency-key", number)
        } else {
            request
        };
        let outcome =
            match topics.publish_request(topic, request.body(checker::body(number)).unwrap()).await
            {
                _ if !alive.load(Relaxed) => return false,
                Ok(it) => SendOutcome::Acknowledged {
                    offset: it.offset.unwrap().0,
                    id: it.id.to_string(),
                    at: self.now(),
                },
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown => return false,
                Err(_) => SendOutcome::Refused,
            };
        let acknowledged = outcome != SendOutcome::Refused;
        self.history.lock().sends[index].outcome = outcome;
        acknowledged
    }

    /// Reads up to ten events of `kept` from a random offset, at strong or fleet consistency.
    /// Records the read if it succeeds and the process is still alive.
    async fn read(&self, topics: &Topics, store: &EventStore, alive: &AtomicBool, random: u64) {
        let is_strong = random.is_multiple_of(2);
        let began = self.now();
        let Ok((tip, topic)) = topics
            .handles
            .reader
            .summary("kept", if is_strong { Consistency::Strong } else { Consistency::Fleet })
            .await
        else {
            return;
        };
        let ended = self.now();
        let page_request = PageRequest {
            from: Offset((random >> 8) % (topic.next.0 + 1)),
            events: 10,
            bytes: 1 << 20,
        };
        let page = store.page_at(&topic, tip, page_request).await.ok().flatten();
        let events = page.iter().flat_map(|it| &it.events).map(to_stored_event).collect();
        self.history.lock().reads.extend(alive.load(Relaxed).then_some(TopicRead {
            is_strong,
            began,
            ended,
            events,
            next: topic.next.0,
        }));
    }

    /// Runs the subscriber's HTTP server.
    pub(super) async fn run_subscriber(self, transport: SimulatedTransport, seed: u64) {
        let (mut listener, _) = transport.listen(([0; 4], 0).into()).unwrap();
        let rng = Arc::new(Mutex::new(SmallRng::seed_from_u64(seed)));
        while let Ok((stream, _)) = listener.accept().await {
            let world = self.clone();
            let rng = rng.clone();
            let since = AtomicU64::new(self.now());
            tokio::spawn(async move {
                let handler = |request| async {
                    Ok::<_, Infallible>(world.handle_delivery(request, &rng, &since).await)
                };
                hyper::server::conn::http1::Builder::new()
                    .auto_date_header(false)
                    .serve_connection(TokioIo::new(stream), hyper::service::service_fn(handler))
                    .await
            });
        }
    }

    /// Records one delivery and answers it. `since` is when the connection was opened, or last had
    /// a request.
    async fn handle_delivery(
        &self,
        request: http::Request<Incoming>,
        rng: &Mutex<SmallRng>,
        since: &AtomicU64,
    ) -> http::Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let roll = rng.lock().random_range(0..100);
        let header = |name| head.headers[name].to_str().unwrap().to_owned();
        let Ok(body) = body.collect().await else { return std::future::pending().await };
        if head.uri.path().ends_with(super::machines::TOPIC) {
            // Some answers take longer than an election.
            sleep(Duration::from_millis(if roll % 25 == 24 { 2500 } else { roll / 4 })).await;
            let status =
                if roll < self.subscriber_failure_percent.load(Relaxed) { 500 } else { 200 };
            return http::Response::builder()
                .status(status)
                .body(super::machines::step(&body.to_bytes()).into())
                .unwrap();
        }
        if head.uri.path().starts_with(&format!("/{}", super::answers::TOPIC)) {
            sleep(Duration::from_millis(roll)).await;
            let status =
                if roll < self.subscriber_failure_percent.load(Relaxed) { 500 } else { 200 };
            let answer = super::answers::answer(&body.to_bytes());
            return http::Response::builder().status(status).body(answer.into()).unwrap();
        }
        let event = StoredEvent {
            offset: header("nightdesk-offset").parse().unwrap(),
            id: header("nightdesk-id"),
            number: checker::number_of(&body.to_bytes()),
        };
        // The status 0 stands for never answering. One event in 31 always gets 410, so that it
        // becomes a dead letter.
        let status = match event.number {
            _ if roll < self.subscriber_failure_percent.load(Relaxed) => {
                [500, 503, 0][roll as usize % 3]
            }
            Some(number) if number % 31 == 0 => 410,
            _ => 200,
        };
        let subscription: String = head.uri.path().split('/').nth(1).unwrap().into();
        let at = self.now();
        super::journal::print_line(format_args!(
            "{} arrives for {subscription}: {status}",
            event.offset
        ));
        self.history.lock().arrivals.push(Arrival {
            subscription,
            event,
            accepted: status == 200,
            earliest_sent: since.swap(at, Relaxed),
            at,
        });
        if status == 0 {
            std::future::pending().await
        }
        http::Response::builder().status(status).body(Full::default()).unwrap()
    }
}

/// Reads all events that one node has, by topic.
pub(super) async fn read_all_topics(
    topics: Topics,
) -> Result<BTreeMap<&'static str, NodeCopy>, crate::Error> {
    let mut copies = BTreeMap::new();
    for topic in ["kept", "brief"] {
        let mut copy = NodeCopy::default();
        let mut next = Offset(0);
        loop {
            let page = topics.read(topic, next, 500).await?;
            copy.events.retain(|it| it.offset >= page.first.0);
            copy.events.extend(page.events.iter().map(to_stored_event));
            (copy.first, next) = (page.first.0, page.next);
            if page.events.is_empty() {
                break;
            }
        }
        copies.insert(topic, copy);
    }
    Ok(copies)
}

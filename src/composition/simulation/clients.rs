//! Senders and readers, which run inside each node as its connections would, and the subscriber.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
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
use crate::network::Transport;
use crate::storage::{EventStore, PageRequest};
use crate::topics::Consistency;
use crate::{ErrorKind, Event, Node, Offset, Topics};

#[derive(Clone, Default)]
pub(super) struct World {
    pub(super) net: Arc<Mutex<Net>>,
    pub(super) history: Arc<Mutex<RunHistory>>,
    moments: Arc<AtomicU64>,
    /// Each event that awaits its answer holds a clone of the inner one.
    #[allow(clippy::redundant_allocation)]
    pub(super) sending: Arc<Arc<()>>,
    pub(super) is_open: Arc<AtomicBool>,
    /// Whether an event with a key may be sent again.
    pub(super) repeats: bool,
    /// The percent of requests that the subscriber fails.
    pub(super) sickness: Arc<AtomicU64>,
}

fn stored(event: &Event) -> StoredEvent {
    StoredEvent {
        offset: event.offset().0,
        id: event.id().to_string(),
        number: checker::number_of(&event.body()),
    }
}

fn pause(dice: &mut SmallRng, longest_ms: u64) -> tokio::time::Sleep {
    sleep(Duration::from_millis(dice.random_range(1..longest_ms)))
}

impl World {
    fn now(&self) -> Moment {
        self.moments.fetch_add(1, Relaxed)
    }

    pub(super) fn serve(&self, node: &Node, alive: &Arc<AtomicBool>, seed: u64) {
        for client in 0..3 {
            let store = node.nodes.storage.store.events.clone();
            let (world, topics, alive, mut dice) = (
                self.clone(),
                node.topics(),
                alive.clone(),
                SmallRng::seed_from_u64(seed ^ client),
            );
            tokio::spawn(async move {
                loop {
                    pause(&mut dice, 800).await;
                    match client {
                        _ if !world.is_open.load(Relaxed) => {}
                        0 => world.read(&topics, &store, &alive, dice.random()).await,
                        _ => _ = world.send(&topics, &alive, dice.random()).await,
                    }
                }
            });
        }
    }

    /// Even numbers of `kept` have a key. It says whether the event was acknowledged.
    pub(super) async fn send(&self, topics: &Topics, alive: &AtomicBool, dice: u64) -> bool {
        let _sending = Arc::clone(&*self.sending);
        let (at, topic, number) = {
            let sends = &mut self.history.lock().sends;
            let earlier = sends
                .iter()
                .rev()
                .filter(|it| it.topic == "kept" && it.number % 2 == 0)
                .nth((dice >> 8) as usize % 16);
            let (topic, number) = match earlier {
                Some(it) if self.repeats && dice.is_multiple_of(8) => (it.topic, it.number),
                _ => (if dice % 8 < 5 { "kept" } else { "brief" }, sends.len() as u64),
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
        self.history.lock().sends[at].outcome = outcome;
        acknowledged
    }

    async fn read(&self, topics: &Topics, store: &EventStore, alive: &AtomicBool, dice: u64) {
        let (is_strong, began) = (dice.is_multiple_of(2), self.now());
        let Ok((tip, topic)) = topics
            .handles
            .reader
            .summary("kept", if is_strong { Consistency::Strong } else { Consistency::Fleet })
            .await
        else {
            return;
        };
        let (ended, wanted) = (
            self.now(),
            PageRequest {
                from: Offset((dice >> 8) % (topic.next.0 + 1)),
                events: 10,
                bytes: 1 << 20,
            },
        );
        let page = store.page_at(&topic, tip, wanted).await.ok().flatten();
        let events = page.iter().flat_map(|it| &it.events).map(stored).collect();
        self.history.lock().reads.extend(alive.load(Relaxed).then_some(TopicRead {
            is_strong,
            began,
            ended,
            events,
            next: topic.next.0,
        }));
    }

    pub(super) async fn subscriber(self, plug: SimulatedTransport, seed: u64) {
        let ((mut listener, _), dice) = (
            plug.listen(([0; 4], 0).into()).unwrap(),
            Arc::new(Mutex::new(SmallRng::seed_from_u64(seed))),
        );
        while let Ok((stream, _)) = listener.accept().await {
            let (world, dice, since) = (self.clone(), dice.clone(), AtomicU64::new(self.now()));
            tokio::spawn(async move {
                let take = |request| async {
                    Ok::<_, Infallible>(world.take(request, &dice, &since).await)
                };
                hyper::server::conn::http1::Builder::new()
                    .auto_date_header(false)
                    .serve_connection(TokioIo::new(stream), hyper::service::service_fn(take))
                    .await
            });
        }
    }

    async fn take(
        &self,
        request: http::Request<Incoming>,
        dice: &Mutex<SmallRng>,
        since: &AtomicU64,
    ) -> http::Response<Empty<Bytes>> {
        let ((head, body), roll) = (request.into_parts(), dice.lock().random_range(0..100));
        let header = |name| head.headers[name].to_str().unwrap().to_owned();
        let Ok(body) = body.collect().await else { return std::future::pending().await };
        let event = StoredEvent {
            offset: header("nightdesk-offset").parse().unwrap(),
            id: header("nightdesk-id"),
            number: checker::number_of(&body.to_bytes()),
        };
        let status = match event.number {
            _ if roll < self.sickness.load(Relaxed) => [500, 503, 0][roll as usize % 3],
            Some(number) if number % 31 == 0 => 410,
            _ => 200,
        };
        let (subscription, at): (String, _) =
            (head.uri.path().split('/').nth(1).unwrap().into(), self.now());
        super::journal::say(format_args!("{} arrives for {subscription}: {status}", event.offset));
        self.history.lock().arrivals.push(Arrival {
            subscription,
            event,
            accepted: status == 200,
            since: since.swap(at, Relaxed),
            at,
        });
        if status == 0 {
            std::future::pending().await
        }
        http::Response::builder().status(status).body(Empty::new()).unwrap()
    }
}

/// All that a node has.
pub(super) async fn copies(
    topics: Topics,
) -> Result<BTreeMap<&'static str, NodeCopy>, crate::Error> {
    let mut copies = BTreeMap::new();
    for topic in ["kept", "brief"] {
        let (mut copy, mut next) = (NodeCopy::default(), Offset(0));
        loop {
            let page = topics.read(topic, next, 500).await?;
            copy.events.retain(|it| it.offset >= page.first.0);
            copy.events.extend(page.events.iter().map(stored));
            (copy.first, next) = (page.first.0, page.next);
            if page.events.is_empty() {
                break;
            }
        }
        copies.insert(topic, copy);
    }
    Ok(copies)
}

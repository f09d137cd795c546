//! The HTTP workload of the fault injection test: senders, readers and a subscriber. They record
//! what they observe in a `RunHistory`, which the checker examines afterwards. The topic `kept`
//! retains its events for the whole run, and `brief` expires them after 5 s.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use base64::prelude::*;
use parking_lot::Mutex;
use rand::random_range;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::checker::{self, Arrival, NodeCopy, RunHistory, SendOutcome, StoredEvent, TopicRead};
use crate::support::*;

/// `kept` has one subscription for each of these kinds of `order`, named after it.
const ORDERS: [&str; 2] = ["strict", "resource"];

/// The state that all clients share.
#[derive(Clone)]
pub struct Workload {
    apis: [Api; 3],
    history: Arc<Mutex<RunHistory>>,
    /// A counter that orders observations, and also gives each event a unique number.
    logical_clock: Arc<AtomicU64>,
    /// The clients stop when this becomes false.
    pub is_running: Arc<AtomicBool>,
}

fn events_of(page: &Value) -> impl Iterator<Item = StoredEvent> {
    page["events"].as_array().unwrap().iter().map(|it| StoredEvent {
        offset: it["offset"].as_u64().unwrap(),
        id: it["id"].as_str().unwrap().into(),
        number: checker::number_of(
            &BASE64_STANDARD.decode(it["body_base64"].as_str().unwrap()).unwrap(),
        ),
    })
}

impl Workload {
    /// Creates the topics and subscriptions, and starts the subscriber in `tasks`.
    pub async fn new(apis: [Api; 3], tasks: &mut JoinSet<()>) -> Self {
        let workload = Workload {
            apis,
            history: Arc::default(),
            logical_clock: Arc::default(),
            is_running: Arc::new(true.into()),
        };
        let listener = reserve_port(ANY_PORT).listen(128).unwrap();
        wait_until(async || apis[0].send("GET /readyz", &[], "").await.status() == 200).await;
        apis[0].create("/topics", json!({ "name": "kept" })).await;
        apis[0].create("/topics", json!({ "name": "brief", "retention": "5s" })).await;
        for order in ORDERS {
            let url = format!("http://{}/{order}", listener.local_addr().unwrap());
            apis[0].create("/topics/kept/subscriptions", json!({ "name": order, "url": url, "order": { "kind": order }, "retry": { "waits": ["20ms", "20ms"] } })).await;
        }
        let subscriber = workload.clone();
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(subscriber.clone().serve_deliveries(stream, subscriber.now()));
            }
        });
        workload
    }

    fn now(&self) -> u64 {
        self.logical_clock.fetch_add(1, SeqCst)
    }

    /// Answers deliveries on one connection. A few events always get 410, which makes them dead
    /// letters, and a few attempts get 500 at random. `since` is when the connection was accepted.
    async fn serve_deliveries(self, stream: TcpStream, mut since: u64) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = Message::read(&mut stream).await?;
            let event = StoredEvent {
                offset: request.header("nightdesk-offset")?.parse().ok()?,
                id: request.header("nightdesk-id")?.into(),
                number: checker::number_of(&request.body),
            };
            let status = if event.number? % 601 == 1 {
                410
            } else if random_range(0..200) == 0 {
                500
            } else {
                200
            };
            let at = self.now();
            let subscription = request.line.split('/').nth(1)?.into();
            self.history.lock().arrivals.push(Arrival {
                subscription,
                event,
                accepted: status == 200,
                earliest_sent: std::mem::replace(&mut since, at),
                at,
            });
            stream
                .write_all(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").as_bytes())
                .await
                .ok()?;
        }
    }

    /// Sends a request as the admin, with `key` as its `Idempotency-Key`. A failure to connect is
    /// reported as 503, since nothing was sent. `None` means that the connection broke, so the
    /// result is unknown.
    pub async fn call(
        &self,
        node: usize,
        line: &str,
        key: &str,
        body: &str,
    ) -> Option<(u16, Value)> {
        let Ok(mut stream) = TcpStream::connect(self.apis[node].0).await else {
            return Some((503, Value::Null));
        };
        stream
            .write_all(&request(
                line,
                &[&format!("Authorization: Bearer {TOKEN}"), &format!("Idempotency-Key: {key}")],
                body.as_bytes(),
            ))
            .await
            .ok()?;
        let answer = with_timeout(Message::read(&mut BufReader::new(stream))).await?;
        Some((answer.status(), serde_json::from_slice(&answer.body).unwrap_or_default()))
    }

    async fn get(&self, node: usize, path: &str) -> Option<Value> {
        self.call(node, &format!("GET /api/v1{path}"), "", "")
            .await
            .filter(|it| it.0 == 200)
            .map(|it| it.1)
    }

    /// The leader's index, according to node 1.
    pub async fn leader(&self) -> Option<usize> {
        let cluster = self.get(1, "/cluster").await?;
        cluster["nodes"].as_array()?.iter().find(|it| it["role"] == "leader")?["name"].as_str()?
            [1..]
            .parse()
            .ok()
    }

    /// Runs one client until the workload stops. Clients 0 to 2 read, 3 to 5 send to `brief`, and 6
    /// to 8 send to `kept`, each at its own node. The others send to `kept` at any node.
    pub async fn run_client(self, client: usize) {
        let mut to_repeat = None;
        while self.is_running.load(SeqCst) {
            tokio::time::sleep(Duration::from_millis(random_range(0..300))).await;
            match (client / 3, client % 3) {
                (0, node) => _ = self.read(node).await,
                (1, node) => _ = self.send(node, "brief", None).await,
                (2, node) => _ = self.send(node, "kept", None).await,
                // These clients use an idempotency key. They repeat every unacknowledged event, and
                // a tenth of the acknowledged ones.
                _ => {
                    let number = to_repeat.take().unwrap_or_else(|| self.now());
                    to_repeat = (!self.send(random_range(0..3), "kept", Some(number)).await
                        || random_range(0..10) == 0)
                        .then_some(number);
                }
            }
        }
    }

    /// Sends one event, records the result, and returns whether it was acknowledged. `key` is both
    /// the event's number and its idempotency key. Without one, the event gets a new number.
    pub async fn send(&self, node: usize, topic: &'static str, key: Option<u64>) -> bool {
        let number = key.unwrap_or_else(|| self.now());
        let key = key.map(|it| it.to_string()).unwrap_or_default();
        let outcome = match self
            .call(
                node,
                &format!("PUT /in/{topic}/{}", number % checker::PATHS),
                &key,
                &checker::body(number),
            )
            .await
        {
            Some((202, it)) => SendOutcome::Acknowledged {
                offset: it["offset"].as_u64().unwrap(),
                id: it["id"].as_str().unwrap().into(),
                at: self.now(),
            },
            Some((504, _)) | None => SendOutcome::Unknown,
            Some((503, _)) => SendOutcome::Refused,
            Some(other) => panic!("{other:?}"),
        };
        let acknowledged = matches!(outcome, SendOutcome::Acknowledged { .. });
        self.history.lock().sends.push(checker::SendAttempt { topic, number, outcome });
        acknowledged
    }

    async fn read(&self, node: usize) -> Option<()> {
        let is_strong = rand::random();
        let began = self.now();
        let consistency = if is_strong { "strong" } else { "fleet" };
        let next =
            self.get(node, &format!("/topics/kept?consistency={consistency}")).await?["next"]
                .as_u64()?;
        let ended = self.now();
        let page = self
            .get(node, &format!("/topics/kept/events?limit=5&from={}", random_range(..=next)))
            .await;
        self.history.lock().reads.push(TopicRead {
            is_strong,
            began,
            ended,
            events: page.iter().flat_map(events_of).collect(),
            next,
        });
        Some(())
    }

    async fn get_until_ok(&self, node: usize, path: &str) -> Value {
        let mut answer = None;
        wait_until(async || {
            answer = self.get(node, path).await;
            answer.is_some()
        })
        .await;
        answer.unwrap()
    }

    /// Waits for all deliveries, and returns the history with the dead letters and each node's copy
    /// of each topic added.
    pub async fn final_history(&self) -> RunHistory {
        let mut dead = BTreeMap::new();
        let mut copies = vec![BTreeMap::new(); 3];
        for order in ORDERS {
            wait_until(async || {
                self.get_until_ok(1, &format!("/topics/kept/subscriptions/{order}")).await["backlog"] == 0
            })
            .await;
            let letters = self
                .get_until_ok(
                    1,
                    &format!("/topics/kept/subscriptions/{order}/dead-letters?limit=500"),
                )
                .await;
            dead.insert(
                order.into(),
                letters["dead_letters"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter_map(|it| it["offset"].as_u64())
                    .collect(),
            );
        }
        for (node, topic) in (0..3).flat_map(|node| [(node, "kept"), (node, "brief")]) {
            let (copy, mut next): (&mut NodeCopy, _) =
                (copies[node].entry(topic).or_default(), Some(0));
            while let Some(from) = next {
                let page = self
                    .get_until_ok(
                        node,
                        &format!("/topics/{topic}/events?consistency=strong&limit=500&from={from}"),
                    )
                    .await;
                (copy.first, next) = (
                    page["first"].as_u64().unwrap(),
                    page["next"].as_u64().filter(|it| *it > from),
                );
                copy.events.retain(|it| it.offset >= copy.first);
                copy.events.extend(events_of(&page));
            }
        }
        RunHistory { dead_letters: dead, copies, ..self.history.lock().clone() }
    }
}

//! Senders, readers and the subscriber, over HTTP.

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

const ORDERS: [&str; 2] = ["strict", "resource"];

#[derive(Clone)]
pub struct World {
    apis: [Api; 3],
    history: Arc<Mutex<RunHistory>>,
    moments: Arc<AtomicU64>,
    pub is_open: Arc<AtomicBool>,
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

impl World {
    pub async fn new(apis: [Api; 3], tasks: &mut JoinSet<()>) -> Self {
        let (world, listener) = (
            World {
                apis,
                history: Arc::default(),
                moments: Arc::default(),
                is_open: Arc::new(true.into()),
            },
            super::keep_port().listen(128).unwrap(),
        );
        until(async || apis[0].send("GET /readyz", &[], "").await.status() == 200).await;
        apis[0].create("/topics", json!({ "name": "kept" })).await;
        apis[0].create("/topics", json!({ "name": "brief", "retention": "5s" })).await;
        for order in ORDERS {
            let url = format!("http://{}/{order}", listener.local_addr().unwrap());
            apis[0].create("/topics/kept/subscriptions", json!({ "name": order, "url": url, "order": { "kind": order }, "retry": { "waits": ["20ms", "20ms"] } })).await;
        }
        let subscriber = world.clone();
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(subscriber.clone().subscribe(stream, subscriber.now()));
            }
        });
        world
    }

    fn now(&self) -> u64 {
        self.moments.fetch_add(1, SeqCst)
    }

    async fn subscribe(self, stream: TcpStream, mut since: u64) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = Message::read(&mut stream).await?;
            let event = StoredEvent {
                offset: request.header("nightdesk-offset")?.parse().ok()?,
                id: request.header("nightdesk-id")?.into(),
                number: checker::number_of(&request.body),
            };
            let (status, at) = (
                if event.number? % 601 == 1 {
                    410
                } else if random_range(0..200) == 0 {
                    500
                } else {
                    200
                },
                self.now(),
            );
            let subscription = request.line.split('/').nth(1)?.into();
            self.history.lock().arrivals.push(Arrival {
                subscription,
                event,
                accepted: status == 200,
                since: std::mem::replace(&mut since, at),
                at,
            });
            stream
                .write_all(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").as_bytes())
                .await
                .ok()?;
        }
    }

    /// With no connection, the status is 503.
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
        let answer = soon(Message::read(&mut BufReader::new(stream))).await?;
        Some((answer.status(), serde_json::from_slice(&answer.body).unwrap_or_default()))
    }

    async fn get(&self, node: usize, path: &str) -> Option<Value> {
        self.call(node, &format!("GET /api/v1{path}"), "", "")
            .await
            .filter(|it| it.0 == 200)
            .map(|it| it.1)
    }

    pub async fn leader(&self) -> Option<usize> {
        let cluster = self.get(1, "/cluster").await?;
        cluster["nodes"].as_array()?.iter().find(|it| it["role"] == "leader")?["name"].as_str()?
            [1..]
            .parse()
            .ok()
    }

    pub async fn client(self, client: usize) {
        let mut doubtful = None;
        while self.is_open.load(SeqCst) {
            tokio::time::sleep(Duration::from_millis(random_range(0..300))).await;
            match (client / 3, client % 3) {
                (0, node) => _ = self.read(node).await,
                (1, node) => _ = self.send(node, "brief", None).await,
                (2, node) => _ = self.send(node, "kept", None).await,
                // These have a key, and try again at any node.
                _ => {
                    let number = doubtful.take().unwrap_or_else(|| self.now());
                    doubtful = (!self.send(random_range(0..3), "kept", Some(number)).await
                        || random_range(0..10) == 0)
                        .then_some(number);
                }
            }
        }
    }

    pub async fn send(&self, node: usize, topic: &'static str, key: Option<u64>) -> bool {
        let (number, key) =
            (key.unwrap_or_else(|| self.now()), key.map(|it| it.to_string()).unwrap_or_default());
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
        let (is_strong, began) = (rand::random(), self.now());
        let consistency = if is_strong { "strong" } else { "fleet" };
        let (next, ended) = (
            self.get(node, &format!("/topics/kept?consistency={consistency}")).await?["next"]
                .as_u64()?,
            self.now(),
        );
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

    async fn insist(&self, node: usize, path: &str) -> Value {
        let mut answer = None;
        until(async || {
            answer = self.get(node, path).await;
            answer.is_some()
        })
        .await;
        answer.unwrap()
    }

    pub async fn conclude(&self) -> RunHistory {
        let (mut dead, mut copies) = (BTreeMap::new(), vec![BTreeMap::new(); 3]);
        for order in ORDERS {
            until(async || {
                self.insist(1, &format!("/topics/kept/subscriptions/{order}")).await["backlog"] == 0
            })
            .await;
            let letters = self
                .insist(1, &format!("/topics/kept/subscriptions/{order}/dead-letters?limit=500"))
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
                    .insist(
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
        RunHistory { dead, copies, ..self.history.lock().clone() }
    }
}

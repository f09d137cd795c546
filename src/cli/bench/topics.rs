//! `bench ingest`, `delivery` and `read`, on topics of their own.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::prelude::*;
use bytes::Bytes;
use http::Method;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{Latencies, all, duration, progress};
use crate::cli::client::ApiClient;
use crate::cli::{CliError, Result};

/// How long deliveries may stand still.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(in crate::cli) struct IngestBench {
    /// It stops after this long
    #[arg(long, default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// Or after so many events
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    count: u64,
    /// How many send, or read, at once
    #[arg(long, alias = "producers", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    connections: u32,
    /// The bytes of each body
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(8..=25 << 20))]
    size: u32,
    /// How many topics to spread them over
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    topics: u32,
}

#[derive(clap::Args)]
pub(in crate::cli) struct DeliveryBench {
    #[command(flatten)]
    pub(super) load: IngestBench,
    /// Where the subscriber listens; the nodes must be able to reach it there
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDR")]
    pub(super) listen: SocketAddr,
}

pub(super) enum AfterIngest {
    Nothing,
    Deliver(SocketAddr),
    Read,
}

/// An event that was acknowledged. Its body starts with its number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sent {
    topic: u32,
    offset: u64,
    number: u64,
    at: Instant,
}

#[derive(Deserialize)]
struct PageJson {
    events: Vec<EventJson>,
}

#[derive(Deserialize)]
struct EventJson {
    offset: u64,
    #[serde(default)]
    body_base64: String,
}

type Arrivals = Arc<Mutex<std::collections::HashMap<u64, Instant>>>;

fn body(number: u64, size: u32) -> Vec<u8> {
    let mut body = vec![b'x'; size as usize];
    body[..8].copy_from_slice(&number.to_le_bytes());
    body
}

fn parse<T: serde::de::DeserializeOwned>(answer: &[u8]) -> Result<T> {
    serde_json::from_slice(answer)
        .map_err(|error| CliError::Other(format!("an answer is not a node's: {error}")))
}

fn rate(count: usize, took: Duration) -> u64 {
    (count as f64 / took.as_secs_f64()) as u64
}

async fn subscriber(listener: TcpListener, arrivals: Arrivals) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let arrivals = arrivals.clone();
        connections.spawn(async move {
            let take = |request: http::Request<Incoming>| async {
                let body = request.into_body().collect().await.unwrap_or_default().to_bytes();
                body.first_chunk().inspect(|number| {
                    _ = arrivals
                        .lock()
                        .entry(u64::from_le_bytes(**number))
                        .or_insert(Instant::now())
                });
                Ok::<_, Infallible>(http::Response::new(Empty::<Bytes>::new()))
            };
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), hyper::service::service_fn(take))
                .await
        });
    }
}

impl IngestBench {
    pub(super) async fn run(&self, client: &ApiClient, then: AfterIngest) -> Result<Value> {
        let run = rand::random::<u32>();
        let names: Arc<[String]> =
            (0..self.topics).map(|n| format!("bench-{run:08x}-{n}")).collect();
        let mut made = 0;
        let trial = async {
            for name in &*names {
                made += 1;
                // The retention is for the case that this process is killed.
                client
                    .call(Method::POST, "/topics", Some(json!({ "name": name, "retention": "3h" })))
                    .await?;
            }
            self.measure(client, &names, then).await
        };
        let report = tokio::select! {
            report = trial => report,
            _ = tokio::signal::ctrl_c() => Err(CliError::Other("it was interrupted".into())),
        };
        for name in &names[..made] {
            if let Err(failure) =
                client.bytes(Method::DELETE, &format!("/topics/{name}"), None).await
            {
                return report.and(Err(failure));
            }
        }
        report
    }

    async fn measure(
        &self,
        client: &ApiClient,
        names: &Arc<[String]>,
        then: AfterIngest,
    ) -> Result<Value> {
        let (arrivals, mut background) = (Arrivals::default(), JoinSet::new());
        if let AfterIngest::Deliver(address) = then {
            let listener = TcpListener::bind(address).await?;
            let subscription = json!({ "name": "bench", "url": format!("http://{}", listener.local_addr()?), "concurrency": self.connections.clamp(32, 1024) });
            background.spawn(subscriber(listener, arrivals.clone()));
            for name in &**names {
                client
                    .call(
                        Method::POST,
                        &format!("/topics/{name}/subscriptions"),
                        Some(subscription.clone()),
                    )
                    .await?;
            }
        }
        let began = Instant::now();
        let (sent, waits) = self.send(client, names).await?;
        let mut report = json!({ "events": sent.len(), "events_a_second": rate(sent.len(), began.elapsed()), "wait_ms": waits.percentiles() });
        match then {
            AfterIngest::Nothing => {}
            AfterIngest::Read => {
                let (began, (events, waits)) =
                    (Instant::now(), self.read(client, names, &sent).await?);
                (report["read_a_second"], report["page_ms"]) =
                    (rate(events, began.elapsed()).into(), waits.percentiles());
            }
            AfterIngest::Deliver(_) => {
                let last = || arrivals.lock().values().copied().max().unwrap_or(began);
                while arrivals.lock().len() < sent.len() {
                    if last().elapsed() > PATIENCE {
                        return Err(CliError::Other(format!(
                            "only {} of {} events were delivered; can the nodes reach --listen?",
                            arrivals.lock().len(),
                            sent.len()
                        )));
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                let mut waits = Latencies::default();
                sent.iter()
                    .filter_map(|it| Some(*arrivals.lock().get(&it.number)? - it.at))
                    .for_each(|wait| waits.add(wait));
                (report["delivered_a_second"], report["delivery_ms"]) =
                    (rate(sent.len(), last() - began).into(), waits.percentiles());
            }
        }
        report["verified"] = self.verify(client, names, &sent).await?.into();
        Ok(report)
    }

    async fn send(
        &self,
        client: &ApiClient,
        names: &Arc<[String]>,
    ) -> Result<(Vec<Sent>, Latencies)> {
        let (_bar, end, mut senders) = (
            progress("sending".into(), self.duration),
            Instant::now() + self.duration,
            JoinSet::new(),
        );
        let (numbers, waits) =
            (Arc::new(AtomicU64::new(0)), Arc::new(Mutex::new(Latencies::default())));
        let (count, size) = (self.count, self.size);
        for _ in 0..self.connections {
            let (client, names, numbers, waits, mut sent) =
                (client.clone(), names.clone(), numbers.clone(), waits.clone(), Vec::new());
            senders.spawn(async move {
                while let Some((number, at)) = Some((numbers.fetch_add(1, Relaxed), Instant::now()))
                    .filter(|(number, at)| *number < count && *at < end)
                {
                    let topic = number as usize % names.len();
                    let request = client
                        .request(Method::POST, &format!("/in/{}", names[topic]))
                        .header("nightdesk-token", client.token.as_deref().unwrap_or_default());
                    let EventJson { offset, .. } =
                        parse(&client.send(request, body(number, size).into()).await?)?;
                    waits.lock().add(at.elapsed());
                    sent.push(Sent { topic: topic as u32, offset, number, at });
                }
                Ok(sent)
            });
        }
        let mut sent = all(senders).await?.concat();
        sent.sort();
        Ok((sent, std::mem::take(&mut *waits.lock())))
    }

    async fn read(
        &self,
        client: &ApiClient,
        names: &Arc<[String]>,
        sent: &[Sent],
    ) -> Result<(usize, Latencies)> {
        let (_bar, end) =
            (progress("reading".into(), self.duration), Instant::now() + self.duration);
        let waits = Mutex::new(Latencies::default());
        let reader = async |_| {
            let mut events = 0;
            while let Some(began) =
                Some(Instant::now()).filter(|now| *now < end && !sent.is_empty())
            {
                let Sent { topic, offset, .. } = sent[rand::random_range(..sent.len())];
                let path =
                    format!("/topics/{}/events?from={offset}&limit=100", names[topic as usize]);
                events +=
                    parse::<PageJson>(&client.bytes(Method::GET, &path, None).await?)?.events.len();
                waits.lock().add(began.elapsed());
            }
            Result::Ok(events)
        };
        let events = futures_util::future::try_join_all((0..self.connections).map(reader))
            .await?
            .into_iter()
            .sum();
        Ok((events, waits.into_inner()))
    }

    /// Each must be at its offset, with its bytes.
    async fn verify(&self, client: &ApiClient, names: &[String], sent: &[Sent]) -> Result<usize> {
        let (bar, mut left) = (
            indicatif::ProgressBar::new(sent.len() as u64)
                .with_finish(indicatif::ProgressFinish::AndClear),
            sent,
        );
        while let Some(first) = left.first() {
            let name = &names[first.topic as usize];
            let PageJson { events } = parse(
                &client
                    .bytes(
                        Method::GET,
                        &format!(
                            "/topics/{name}/events?from={}&limit=500&consistency=strong",
                            first.offset
                        ),
                        None,
                    )
                    .await?,
            )?;
            let is_right = |(stored, sent): &(&EventJson, &Sent)| {
                sent.topic == first.topic
                    && stored.offset == sent.offset
                    && stored.body_base64 == BASE64_STANDARD.encode(body(sent.number, self.size))
            };
            match events.iter().zip(left).take_while(is_right).count() {
                0 => {
                    return Err(CliError::Other(format!(
                        "event {} of {name} was acknowledged, and is not stored as it was sent",
                        first.offset
                    )));
                }
                right => left = &left[right..],
            }
            bar.set_position((sent.len() - left.len()) as u64);
        }
        Ok(sent.len())
    }
}

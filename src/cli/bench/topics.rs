//! The `nightdesk bench ingest`, `delivery` and `read` commands. Each creates temporary topics,
//! sends numbered events to them, and may then measure deliveries or reads. Finally it verifies
//! that every acknowledged event is stored unchanged, and deletes the topics.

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

use super::{Latencies, duration, join_all, timed_progress_bar};
use crate::cli::client::ApiClient;
use crate::cli::{CliError, Result, limits};

#[derive(clap::Args)]
pub(in crate::cli) struct IngestBench {
    /// Stop after this long
    #[arg(long, default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// Stop after this many events, if that comes first
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    count: u64,
    /// The number of concurrent senders, or readers
    #[arg(long, alias = "producers", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    connections: u32,
    /// The size of each body, in bytes
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(8..=25 << 20))]
    size: u32,
    /// How many topics to spread the events over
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

/// What to measure in addition to ingest.
pub(super) enum AfterIngest {
    Nothing,
    /// Deliveries to a subscriber that this process runs at this address.
    Deliver(SocketAddr),
    /// Reads of random pages, after all events are sent.
    Read,
}

/// An event that the node acknowledged. Sorts by topic, and then by offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sent {
    /// An index into the list of topic names.
    topic: u32,
    offset: u64,
    /// Unique within the run. The body starts with it, so the subscriber can identify the event.
    number: u64,
    /// When the request was sent.
    at: Instant,
}

#[derive(Deserialize)]
struct PageJson {
    events: Vec<EventJson>,
}

/// An event in a page, or the acknowledgement of a sent event, which has no body.
#[derive(Deserialize)]
struct EventJson {
    offset: u64,
    #[serde(default)]
    body_base64: String,
}

/// When each event first reached the subscriber, by event number.
type Arrivals = Arc<Mutex<std::collections::HashMap<u64, Instant>>>;

/// The body of event `number`: that number in 8 bytes, padded to `size` bytes.
fn body(number: u64, size: u32) -> Vec<u8> {
    let mut body = vec![b'x'; size as usize];
    body[..8].copy_from_slice(&number.to_le_bytes());
    body
}

fn parse<T: serde::de::DeserializeOwned>(answer: &[u8]) -> Result<T> {
    serde_json::from_slice(answer)
        .map_err(|error| CliError::Other(format!("an answer is not a node's: {error}")))
}

fn per_second(count: usize, took: Duration) -> u64 {
    (count as f64 / took.as_secs_f64()) as u64
}

/// Serves HTTP as the subscriber. It answers 200 to every delivery, and records the arrival time.
async fn serve_subscriber(listener: TcpListener, arrivals: Arrivals) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let arrivals = arrivals.clone();
        connections.spawn(async move {
            let record_arrival = |request: http::Request<Incoming>| async {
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
                .serve_connection(TokioIo::new(stream), hyper::service::service_fn(record_arrival))
                .await
        });
    }
}

impl IngestBench {
    /// Creates the topics, runs the benchmark and returns its report. It deletes the topics
    /// afterwards, even after an error or Ctrl-C.
    pub(super) async fn run(&self, client: &ApiClient, after_ingest: AfterIngest) -> Result<Value> {
        let run = rand::random::<u32>();
        let names: Arc<[String]> =
            (0..self.topics).map(|n| format!("bench-{run:08x}-{n}")).collect();
        let mut created_count = 0;
        let benchmark = async {
            for name in &*names {
                created_count += 1;
                // A short retention frees the disk space even if this process is killed before it
                // can delete the topic.
                client
                    .call(Method::POST, "/topics", Some(json!({ "name": name, "retention": "3h" })))
                    .await?;
            }
            self.measure(client, &names, after_ingest).await
        };
        let report = tokio::select! {
            report = benchmark => report,
            _ = tokio::signal::ctrl_c() => Err(CliError::Other("it was interrupted".into())),
        };
        for name in &names[..created_count] {
            if let Err(failure) =
                client.call_raw(Method::DELETE, &format!("/topics/{name}"), None).await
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
        after_ingest: AfterIngest,
    ) -> Result<Value> {
        let arrivals = Arrivals::default();
        let mut background = JoinSet::new();
        if let AfterIngest::Deliver(address) = after_ingest {
            let listener = TcpListener::bind(address).await?;
            let subscription = json!({ "name": "bench", "url": format!("http://{}", listener.local_addr()?), "concurrency": self.connections.clamp(32, 1024) });
            background.spawn(serve_subscriber(listener, arrivals.clone()));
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
        let (sent, latencies) = self.send(client, names).await?;
        let mut report = json!({ "events": sent.len(), "events_a_second": per_second(sent.len(), began.elapsed()), "wait_ms": latencies.percentiles() });
        match after_ingest {
            AfterIngest::Nothing => {}
            AfterIngest::Read => {
                let began = Instant::now();
                let (events, latencies) = self.read(client, names, &sent).await?;
                (report["read_a_second"], report["page_ms"]) =
                    (per_second(events, began.elapsed()).into(), latencies.percentiles());
            }
            AfterIngest::Deliver(_) => {
                let last_arrival = || arrivals.lock().values().copied().max().unwrap_or(began);
                while arrivals.lock().len() < sent.len() {
                    if last_arrival().elapsed() > limits::DELIVERY_STALL_TIMEOUT {
                        return Err(CliError::Other(format!(
                            "only {} of {} events were delivered; can the nodes reach --listen?",
                            arrivals.lock().len(),
                            sent.len()
                        )));
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                let mut latencies = Latencies::default();
                sent.iter()
                    .filter_map(|it| Some(*arrivals.lock().get(&it.number)? - it.at))
                    .for_each(|latency| latencies.add(latency));
                (report["delivered_a_second"], report["delivery_ms"]) = (
                    per_second(sent.len(), last_arrival() - began).into(),
                    latencies.percentiles(),
                );
            }
        }
        report["verified"] = self.verify(client, names, &sent).await?.into();
        Ok(report)
    }

    /// Sends events until `--duration` or `--count` is reached. Returns the acknowledged events,
    /// sorted, and the latencies of their acknowledgements.
    async fn send(
        &self,
        client: &ApiClient,
        names: &Arc<[String]>,
    ) -> Result<(Vec<Sent>, Latencies)> {
        let _bar = timed_progress_bar("sending".into(), self.duration);
        let end = Instant::now() + self.duration;
        let mut senders = JoinSet::new();
        let next_number = Arc::new(AtomicU64::new(0));
        let latencies = Arc::new(Mutex::new(Latencies::default()));
        let count = self.count;
        let size = self.size;
        for _ in 0..self.connections {
            let client = client.clone();
            let names = names.clone();
            let next_number = next_number.clone();
            let latencies = latencies.clone();
            let mut sent = Vec::new();
            senders.spawn(async move {
                while let Some((number, at)) =
                    Some((next_number.fetch_add(1, Relaxed), Instant::now()))
                        .filter(|(number, at)| *number < count && *at < end)
                {
                    let topic = number as usize % names.len();
                    let request = client
                        .request(Method::POST, &format!("/in/{}", names[topic]))
                        .header("nightdesk-token", client.token.as_deref().unwrap_or_default());
                    let EventJson { offset, .. } =
                        parse(&client.send(request, body(number, size).into()).await?)?;
                    latencies.lock().add(at.elapsed());
                    sent.push(Sent { topic: topic as u32, offset, number, at });
                }
                Ok(sent)
            });
        }
        let mut sent = join_all(senders).await?.concat();
        sent.sort();
        Ok((sent, std::mem::take(&mut *latencies.lock())))
    }

    /// Reads pages from random offsets for `--duration`. Returns the number of events read, and the
    /// latencies of the pages.
    async fn read(
        &self,
        client: &ApiClient,
        names: &Arc<[String]>,
        sent: &[Sent],
    ) -> Result<(usize, Latencies)> {
        let _bar = timed_progress_bar("reading".into(), self.duration);
        let end = Instant::now() + self.duration;
        let latencies = Mutex::new(Latencies::default());
        let reader = async |_| {
            let mut events = 0;
            while let Some(began) =
                Some(Instant::now()).filter(|now| *now < end && !sent.is_empty())
            {
                let Sent { topic, offset, .. } = sent[rand::random_range(..sent.len())];
                let path =
                    format!("/topics/{}/events?from={offset}&limit=100", names[topic as usize]);
                events += parse::<PageJson>(&client.call_raw(Method::GET, &path, None).await?)?
                    .events
                    .len();
                latencies.lock().add(began.elapsed());
            }
            Result::Ok(events)
        };
        let events = futures_util::future::try_join_all((0..self.connections).map(reader))
            .await?
            .into_iter()
            .sum();
        Ok((events, latencies.into_inner()))
    }

    /// Checks that every event in `sent`, which must be sorted, is stored at its offset with its
    /// body unchanged. Returns the number of events checked.
    async fn verify(&self, client: &ApiClient, names: &[String], sent: &[Sent]) -> Result<usize> {
        let bar = indicatif::ProgressBar::new(sent.len() as u64)
            .with_finish(indicatif::ProgressFinish::AndClear);
        let mut unverified = sent;
        while let Some(first) = unverified.first() {
            let name = &names[first.topic as usize];
            let PageJson { events } = parse(
                &client
                    .call_raw(
                        Method::GET,
                        &format!(
                            "/topics/{name}/events?from={}&limit=500&consistency=strong",
                            first.offset
                        ),
                        None,
                    )
                    .await?,
            )?;
            let matches_sent = |(stored, sent): &(&EventJson, &Sent)| {
                sent.topic == first.topic
                    && stored.offset == sent.offset
                    && stored.body_base64 == BASE64_STANDARD.encode(body(sent.number, self.size))
            };
            match events.iter().zip(unverified).take_while(matches_sent).count() {
                0 => {
                    return Err(CliError::Other(format!(
                        "event {} of {name} was acknowledged, and is not stored as it was sent",
                        first.offset
                    )));
                }
                matched => unverified = &unverified[matched..],
            }
            bar.set_position((sent.len() - unverified.len()) as u64);
        }
        Ok(sent.len())
    }
}

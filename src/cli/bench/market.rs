//! The `nightdesk bench market` command. In the market, a buyer publishes a request over the node's
//! WebSocket and suppliers answer with offers. A transaction is one request and its first offer.
//!
//! The report has these figures, which docs/performance.md discusses:
//!
//! | Figure | Meaning |
//! |---|---|
//! | ATT | The mean transaction time, with one supplier and one buyer that never pauses. |
//! | baseline | The same, with a buyer that is paced at `--rate`. Reported as `att_at_rate_ms`. |
//! | BCP | The most paced buyers for which the mean time stays within 1.5 times the baseline. |
//! | SCP | The most suppliers, with one paced buyer, within that same limit. |
//! | TPS | Transactions a second, with BCP buyers. |
//! | MEM | The node's mean memory use, with BCP buyers and with SCP suppliers. |

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Latencies, duration, join_all, timed_progress_bar};
use crate::cli::client::ApiClient;
use crate::cli::limits::BENCH_RECORD_TTL;
use crate::cli::socket::SocketClient;
use crate::cli::{CliError, Result};

/// How many times the baseline the mean transaction time may be, in the search for BCP and SCP.
const MAX_SLOWDOWN: f64 = 1.5;

#[derive(clap::Args)]
pub(in crate::cli) struct MarketBench {
    /// How long each step takes
    #[arg(long, default_value = "3s", value_parser = duration)]
    duration: Duration,
    /// Each buyer's requests a second
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rate: u32,
    /// The most buyers, and suppliers, to try
    #[arg(long, default_value_t = 12_000, value_parser = clap::value_parser!(u32).range(1..=50_000))]
    max: u32,
    /// Run one step with this many buyers, instead of searching for the capacity
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=50_000))]
    buyers: Option<u32>,
}

/// The result of one step: a run with fixed numbers of buyers and suppliers.
struct MarketStep {
    /// The number of buyers or of suppliers, whichever is larger.
    clients: u32,
    latencies: Latencies,
    transactions_per_second: u64,
    /// The node's mean memory use during the step. `None` if the node did not report it.
    memory_mib: Option<u64>,
}

/// The node's current memory use, if it reports one.
async fn node_memory_bytes(client: &ApiClient) -> Option<u64> {
    client.get("/node").await.ok()?["memory_bytes"].as_u64()
}

async fn open_sockets(client: &ApiClient, count: u32) -> Result<Vec<SocketClient>> {
    futures_util::stream::iter(0..count)
        .map(|_| SocketClient::open(client))
        .buffer_unordered(64)
        .try_collect()
        .await
}

/// Acts as supplier `number`: answers each request with an offer, until the socket fails.
async fn supply(mut socket: SocketClient, number: usize) -> Result {
    loop {
        let id = socket.next().await?.id;
        socket.send(format!(r#"{{"op":"publish","channel":"offer/{id}","id":"{number}","ttl":"{BENCH_RECORD_TTL:?}","data":{{"price":100}}}}"#)).await?;
    }
}

/// Publishes one request, and returns the time until its first offer.
async fn buy(socket: &mut SocketClient, subject: &str, id: &str) -> Result<Duration> {
    let began = Instant::now();
    socket.send(format!(r#"{{"op":"publish","channel":"request/{subject}","id":"{id}","ttl":"{BENCH_RECORD_TTL:?}","data":{{"nights":2}}}}"#)).await?;
    while socket.next().await?.channel.strip_prefix("offer/") != Some(id) {}
    Ok(began.elapsed())
}

impl MarketBench {
    /// Runs one step. Each buyer sends a request once per `pause`, and the buyers are spread evenly
    /// over that period. With no `pause`, each buyer asks again as soon as it has an offer.
    async fn step(
        &self,
        client: &ApiClient,
        buyers: u32,
        suppliers: u32,
        pause: Option<Duration>,
    ) -> Result<MarketStep> {
        let subject = format!("bench-{:08x}", rand::random::<u32>());
        let mut supplier_tasks = JoinSet::new();
        let mut buyer_tasks = JoinSet::new();
        for (number, mut socket) in open_sockets(client, suppliers).await?.into_iter().enumerate() {
            socket.subscribe(json!({ "channel": format!("request/{subject}") })).await?;
            supplier_tasks.spawn(supply(socket, number));
        }
        let sockets = open_sockets(client, buyers).await?;
        let latencies = Arc::new(Mutex::new(Latencies::default()));
        // With few buyers, run for up to four times as long, to collect about ten samples.
        let length = self
            .duration
            .max(pause.map_or(Duration::ZERO, |it| (it * 10 / buyers).min(self.duration * 4)));
        let _bar = timed_progress_bar(format!("{buyers} buyers, {suppliers} suppliers"), length);
        let began = Instant::now();
        for (number, mut socket) in (0..).zip(sockets) {
            let subject = subject.clone();
            let latencies = latencies.clone();
            buyer_tasks.spawn(async move {
                for turn in 0..50_000 {
                    let due = pause.map(|pause| began + pause * turn + pause * number / buyers);
                    if due.unwrap_or_else(Instant::now) >= began + length {
                        break;
                    }
                    if let Some(due) = due {
                        // Until the next request is due, discard the other suppliers' offers.
                        while suppliers > 1
                            && tokio::time::timeout_at(due, socket.next())
                                .await
                                .is_ok_and(|it| it.is_ok())
                        {}
                        sleep_until(due).await;
                    }
                    let latency = timeout(
                        BENCH_RECORD_TTL,
                        buy(&mut socket, &subject, &format!("{subject}-{number}-{turn}")),
                    )
                    .await;
                    latencies.lock().add(latency.unwrap_or(Ok(BENCH_RECORD_TTL))?);
                }
                Ok(socket)
            });
        }
        let mut memory_samples = Vec::new();
        let sampling = async {
            loop {
                sleep(length / 5).await;
                memory_samples.extend(node_memory_bytes(client).await);
            }
        };
        let _still_open = tokio::select! {
            sockets = join_all(buyer_tasks) => sockets?,
            Some(Ok(Err(failure))) = supplier_tasks.join_next() => return Err(failure),
            () = sampling => Vec::new(),
        };
        let latencies = std::mem::take(&mut *latencies.lock());
        let transactions_per_second = (latencies.0.len() as f64
            / began.elapsed().max(pause.map_or(Duration::ZERO, |_| length)).as_secs_f64())
        .round() as u64;
        let memory_mib = memory_samples
            .iter()
            .sum::<u64>()
            .checked_div(memory_samples.len() as u64)
            .map(|it| it >> 20);
        Ok(MarketStep {
            clients: buyers.max(suppliers),
            latencies,
            transactions_per_second,
            memory_mib,
        })
    }

    /// Finds the largest step whose mean time is within `limit_ms`, starting from `best`.
    ///
    /// The number of clients is multiplied by four until a step exceeds the limit twice in a row,
    /// since once may be noise. The search then bisects, and ends when the next step would add at
    /// most a quarter more clients.
    async fn search(
        &self,
        mut best: MarketStep,
        limit_ms: f64,
        step: impl AsyncFn(u32) -> Result<MarketStep>,
    ) -> Result<MarketStep> {
        let mut too_many = None;
        loop {
            let clients = too_many
                .map_or((best.clients * 4).min(self.max), |over| best.clients.midpoint(over));
            if clients <= best.clients + best.clients / 4
                && (too_many.is_some() || clients == best.clients)
            {
                return Ok(best);
            }
            let mut tried = step(clients).await?;
            if tried.latencies.mean_ms() > limit_ms && too_many.is_none() {
                tried = step(clients).await?;
            }
            if tried.latencies.mean_ms() > limit_ms {
                too_many = Some(clients)
            } else {
                best = tried
            }
        }
    }

    pub(super) async fn run(self, client: &ApiClient) -> Result<Value> {
        let pause = Some(Duration::from_secs(1) / self.rate);
        if let Some(buyers) = self.buyers {
            let before = node_memory_bytes(client).await;
            let idle = open_sockets(client, buyers).await?;
            let after = node_memory_bytes(client).await;
            drop(idle);
            let MarketStep { latencies, transactions_per_second, memory_mib, .. } =
                self.step(client, buyers, 1, pause).await?;
            let bytes_per_connection = before
                .zip(after)
                .map(|(before, after)| after.saturating_sub(before) / u64::from(buyers));
            return Ok(
                json!({ "buyers": buyers, "att_ms": latencies.mean_ms(), "wait_ms": latencies.percentiles(), "tps": transactions_per_second, "mem_mib": memory_mib, "idle_connection_bytes": bytes_per_connection }),
            );
        }
        let one_buyer = self.step(client, 1, 1, pause).await?;
        let one_supplier = self.step(client, 1, 1, pause).await?;
        let baseline_ms =
            (one_buyer.latencies.mean_ms().midpoint(one_supplier.latencies.mean_ms()) * 1000.0)
                .round()
                / 1000.0;
        if baseline_ms >= BENCH_RECORD_TTL.as_secs_f64() * 1000.0 {
            return Err(CliError::Other("no offer has reached the buyer".into()));
        }
        let scp = self
            .search(one_supplier, baseline_ms * MAX_SLOWDOWN, async |suppliers| {
                self.step(client, 1, suppliers, pause).await
            })
            .await?;
        let bcp = self
            .search(one_buyer, baseline_ms * MAX_SLOWDOWN, async |buyers| {
                self.step(client, buyers, 1, pause).await
            })
            .await?;
        // Run this step last. The node stores its many requests and offers, which would inflate the
        // memory figures of later steps.
        let att_ms = self.step(client, 1, 1, None).await?.latencies.mean_ms();
        Ok(json!({
            "att_ms": att_ms,
            "att_at_rate_ms": baseline_ms,
            "bcp": bcp.clients,
            "scp": scp.clients,
            "tps": bcp.transactions_per_second,
            "mem_at_bcp_mib": bcp.memory_mib,
            "mem_at_scp_mib": scp.memory_mib,
        }))
    }
}

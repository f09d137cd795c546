//! `bench market`. docs/performance.md defines its figures.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Latencies, all, duration, progress};
use crate::cli::client::ApiClient;
use crate::cli::socket::SocketClient;
use crate::cli::{CliError, Result};

const GROWTH: f64 = 1.5;
const TTL: Duration = Duration::from_secs(5);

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
    /// Take one step with so many buyers, in place of the search
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=50_000))]
    buyers: Option<u32>,
}

struct MarketStep {
    clients: u32,
    waits: Latencies,
    a_second: u64,
    /// The server's mean, if it says.
    memory_mib: Option<u64>,
}

async fn memory(client: &ApiClient) -> Option<u64> {
    client.get("/node").await.ok()?["memory_bytes"].as_u64()
}

async fn open(client: &ApiClient, count: u32) -> Result<Vec<SocketClient>> {
    futures_util::stream::iter(0..count)
        .map(|_| SocketClient::open(client))
        .buffer_unordered(64)
        .try_collect()
        .await
}

async fn supply(mut socket: SocketClient, number: usize) -> Result {
    loop {
        let id = socket.next().await?.id;
        socket.send(format!(r#"{{"op":"publish","channel":"offer/{id}","id":"{number}","ttl":"{TTL:?}","data":{{"price":100}}}}"#)).await?;
    }
}

/// To its first offer.
async fn buy(socket: &mut SocketClient, subject: &str, id: &str) -> Result<Duration> {
    let began = Instant::now();
    socket.send(format!(r#"{{"op":"publish","channel":"request/{subject}","id":"{id}","ttl":"{TTL:?}","data":{{"nights":2}}}}"#)).await?;
    while socket.next().await?.channel.strip_prefix("offer/") != Some(id) {}
    Ok(began.elapsed())
}

impl MarketBench {
    /// With no `pause`, each buyer asks again as soon as it has an offer.
    async fn step(
        &self,
        client: &ApiClient,
        buyers: u32,
        suppliers: u32,
        pause: Option<Duration>,
    ) -> Result<MarketStep> {
        let (subject, mut supplying, mut buying) =
            (format!("bench-{:08x}", rand::random::<u32>()), JoinSet::new(), JoinSet::new());
        for (number, mut socket) in open(client, suppliers).await?.into_iter().enumerate() {
            socket.subscribe(json!({ "channel": format!("request/{subject}") })).await?;
            supplying.spawn(supply(socket, number));
        }
        let (sockets, waits) =
            (open(client, buyers).await?, Arc::new(Mutex::new(Latencies::default())));
        // Few buyers need longer for as many samples.
        let length = self
            .duration
            .max(pause.map_or(Duration::ZERO, |it| (it * 10 / buyers).min(self.duration * 4)));
        let (_bar, began) =
            (progress(format!("{buyers} buyers, {suppliers} suppliers"), length), Instant::now());
        for (number, mut socket) in (0..).zip(sockets) {
            let (subject, waits) = (subject.clone(), waits.clone());
            buying.spawn(async move {
                for turn in 0..50_000 {
                    let due = pause.map(|pause| began + pause * turn + pause * number / buyers);
                    if due.unwrap_or_else(Instant::now) >= began + length {
                        break;
                    }
                    if let Some(due) = due {
                        // It reads meanwhile, for the offers after the first.
                        while suppliers > 1
                            && tokio::time::timeout_at(due, socket.next())
                                .await
                                .is_ok_and(|it| it.is_ok())
                        {}
                        sleep_until(due).await;
                    }
                    let wait = timeout(
                        TTL,
                        buy(&mut socket, &subject, &format!("{subject}-{number}-{turn}")),
                    )
                    .await;
                    waits.lock().add(wait.unwrap_or(Ok(TTL))?);
                }
                Ok(socket)
            });
        }
        let mut samples = Vec::new();
        let sampling = async {
            loop {
                sleep(length / 5).await;
                samples.extend(memory(client).await);
            }
        };
        let _still_open = tokio::select! {
            sockets = all(buying) => sockets?,
            Some(Ok(Err(failure))) = supplying.join_next() => return Err(failure),
            () = sampling => Vec::new(),
        };
        let waits = std::mem::take(&mut *waits.lock());
        let a_second = (waits.0.len() as f64
            / began.elapsed().max(pause.map_or(Duration::ZERO, |_| length)).as_secs_f64())
        .round() as u64;
        let memory_mib =
            samples.iter().sum::<u64>().checked_div(samples.len() as u64).map(|it| it >> 20);
        Ok(MarketStep { clients: buyers.max(suppliers), waits, a_second, memory_mib })
    }

    /// The largest step within `limit_ms`: by fours until one is over it twice, and then by halves.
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
            if tried.waits.mean_ms() > limit_ms && too_many.is_none() {
                tried = step(clients).await?;
            }
            if tried.waits.mean_ms() > limit_ms { too_many = Some(clients) } else { best = tried }
        }
    }

    pub(super) async fn run(self, client: &ApiClient) -> Result<Value> {
        let pause = Some(Duration::from_secs(1) / self.rate);
        if let Some(buyers) = self.buyers {
            let before = memory(client).await;
            let (idle, after) = (open(client, buyers).await?, memory(client).await);
            drop(idle);
            let MarketStep { waits, a_second, memory_mib, .. } =
                self.step(client, buyers, 1, pause).await?;
            let each = before
                .zip(after)
                .map(|(before, after)| after.saturating_sub(before) / u64::from(buyers));
            return Ok(
                json!({ "buyers": buyers, "att_ms": waits.mean_ms(), "wait_ms": waits.percentiles(), "tps": a_second, "mem_mib": memory_mib, "idle_connection_bytes": each }),
            );
        }
        let (one_buyer, one_supplier) =
            (self.step(client, 1, 1, pause).await?, self.step(client, 1, 1, pause).await?);
        let paced_ms = (one_buyer.waits.mean_ms().midpoint(one_supplier.waits.mean_ms()) * 1000.0)
            .round()
            / 1000.0;
        if paced_ms >= TTL.as_secs_f64() * 1000.0 {
            return Err(CliError::Other("no offer has reached the buyer".into()));
        }
        let scp = self
            .search(one_supplier, paced_ms * GROWTH, async |suppliers| {
                self.step(client, 1, suppliers, pause).await
            })
            .await?;
        let bcp = self
            .search(one_buyer, paced_ms * GROWTH, async |buyers| {
                self.step(client, buyers, 1, pause).await
            })
            .await?;
        // Last, since its many records would count as the others' memory.
        let att_ms = self.step(client, 1, 1, None).await?.waits.mean_ms();
        Ok(json!({
            "att_ms": att_ms,
            "att_at_rate_ms": paced_ms,
            "bcp": bcp.clients,
            "scp": scp.clients,
            "tps": bcp.a_second,
            "mem_at_bcp_mib": bcp.memory_mib,
            "mem_at_scp_mib": scp.memory_mib,
        }))
    }
}

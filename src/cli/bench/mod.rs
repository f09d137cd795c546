//! The `nightdesk bench` commands, which put load on a running node or cluster and print
//! measurements. This file has the subcommands and the helpers that they share. Every benchmark is
//! bounded, and stops by itself.

mod market;
mod topics;

use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::client::ApiClient;
use super::{CliError, Result, output};
use crate::cli::limits;

#[derive(clap::Subcommand)]
pub(super) enum BenchCommand {
    /// Measure ingest: each sender waits for an answer before it sends its next event
    Ingest(topics::IngestBench),
    /// Measure ingest and delivery, with a subscriber in this process
    Delivery(topics::DeliveryBench),
    /// Send events, and then read pages of them at random
    #[command(visible_alias = "reads")]
    Read(topics::IngestBench),
    /// Measure the market: transaction time (ATT), buyer and supplier capacity (BCP, SCP),
    /// transactions a second (TPS) and memory (MEM)
    Market(market::MarketBench),
}

impl BenchCommand {
    pub(super) async fn run(self, client: ApiClient) -> Result {
        rlimit::increase_nofile_limit(super::serve::OPEN_FILES)?;
        let report = match self {
            BenchCommand::Ingest(load) => load.run(&client, topics::AfterIngest::Nothing).await,
            BenchCommand::Read(load) => load.run(&client, topics::AfterIngest::Read).await,
            BenchCommand::Delivery(it) => {
                it.load.run(&client, topics::AfterIngest::Deliver(it.listen)).await
            }
            BenchCommand::Market(market) => market.run(&client).await,
        };
        output::record(&report?, client.json)
    }
}

/// Parses a `--duration` flag.
fn duration(text: &str) -> std::result::Result<Duration, &'static str> {
    super::duration::parse_duration(text)
        .filter(|it| !it.is_zero() && *it <= limits::MAX_BENCH_DURATION)
        .ok_or("must be a duration such as 10s, of at most 1h")
}

/// Starts a progress bar that fills over `length` of real time. It is drawn only on a terminal, and
/// is cleared when dropped.
fn progress(label: String, length: Duration) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(length.as_millis() as u64)
        .with_style(style)
        .with_message(label)
        .with_finish(ProgressFinish::AndClear);
    let weak = bar.downgrade();
    tokio::spawn(async move {
        while weak.upgrade().map(|bar| bar.set_position(bar.elapsed().as_millis() as u64)).is_some()
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });
    bar
}

/// A histogram of latencies, recorded in microseconds.
struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Latencies(Histogram::new(3).expect("three digits are within its range"))
    }
}

impl Latencies {
    fn add(&mut self, latency: Duration) {
        let _ = self.0.record(latency.as_micros() as u64);
    }

    fn mean_ms(&self) -> f64 {
        self.0.mean().round() / 1000.0
    }

    fn percentile_ms(&self, percentile: f64) -> f64 {
        self.0.value_at_percentile(percentile) as f64 / 1000.0
    }

    /// The percentiles for a report, in milliseconds.
    fn percentiles(&self) -> Value {
        json!({ "p50": self.percentile_ms(50.0), "p90": self.percentile_ms(90.0), "p99": self.percentile_ms(99.0), "max": self.percentile_ms(100.0) })
    }
}

/// Waits for all tasks, and returns their results in order of completion. The first error aborts
/// the remaining tasks.
async fn all<T: 'static>(mut tasks: tokio::task::JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut results = Vec::new();
    while let Some(result) = tasks.join_next().await {
        results.push(result.map_err(|error| CliError::Panic(error.to_string()))??);
    }
    Ok(results)
}

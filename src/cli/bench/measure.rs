//! What both benchmarks use to time a run and to report its latencies.

use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::super::{CliError, Result};
use crate::cli::limits;

/// Parses a `--duration` flag.
pub(super) fn duration(text: &str) -> std::result::Result<Duration, &'static str> {
    crate::cli::duration::parse_duration(text)
        .filter(|it| !it.is_zero() && *it <= limits::MAX_BENCH_DURATION)
        .ok_or("must be a duration such as 10s, of at most 1h")
}

/// Starts a progress bar that fills over `length` of real time. It is drawn only on a terminal, and
/// is cleared when dropped.
pub(super) fn timed_progress_bar(label: String, length: Duration) -> ProgressBar {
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
pub(super) struct Latencies(pub(super) Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Latencies(Histogram::new(3).expect("three digits are within its range"))
    }
}

impl Latencies {
    pub(super) fn add(&mut self, latency: Duration) {
        let _ = self.0.record(latency.as_micros() as u64);
    }

    pub(super) fn mean_ms(&self) -> f64 {
        self.0.mean().round() / 1000.0
    }

    pub(super) fn percentile_ms(&self, percentile: f64) -> f64 {
        self.0.value_at_percentile(percentile) as f64 / 1000.0
    }

    /// The percentiles for a report, in milliseconds.
    pub(super) fn percentiles(&self) -> Value {
        json!({ "p50": self.percentile_ms(50.0), "p90": self.percentile_ms(90.0), "p99": self.percentile_ms(99.0), "max": self.percentile_ms(100.0) })
    }
}

/// Waits for all tasks, and returns their results in order of completion. The first error aborts
/// the remaining tasks.
pub(super) async fn join_all<T: 'static>(
    mut tasks: tokio::task::JoinSet<Result<T>>,
) -> Result<Vec<T>> {
    let mut results = Vec::new();
    while let Some(result) = tasks.join_next().await {
        results.push(result.map_err(|error| CliError::Panic(error.to_string()))??);
    }
    Ok(results)
}

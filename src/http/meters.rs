//! The counters that ingest updates. `metrics.rs` exports them.

use std::time::Duration;

use http::StatusCode;
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// A metric's label names and values. The values need no escaping, because the names of topics and
/// subscriptions have no special characters.
pub(super) type Labels = Vec<(&'static str, String)>;

pub(super) struct IngestMetrics {
    /// Seconds from an event's last byte to its acknowledgement.
    pub(super) latency: Histogram,
    /// Requests to `/in/` that were not acknowledged, by HTTP status.
    pub(super) refusals: Family<Labels, Counter>,
}

impl Default for IngestMetrics {
    fn default() -> Self {
        IngestMetrics {
            latency: Histogram::new(exponential_buckets(0.0005, 2.0, 15)),
            refusals: Family::default(),
        }
    }
}

impl IngestMetrics {
    pub(super) fn record_acknowledgement(&self, wait: Duration) {
        self.latency.observe(wait.as_secs_f64());
    }

    pub(super) fn record_refusal(&self, status: StatusCode) {
        self.refusals.get_or_create(&vec![("status", status.as_str().into())]).inc();
    }
}

/// Registers a metric that has labels, and returns it so that values can be added.
pub(super) fn register_family<M: Default + Clone + TypedMetric + Metric>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> Family<Labels, M> {
    let family = Family::default();
    registry.register(name, help, family.clone());
    family
}

//! The counters that ingest updates. `metrics.rs` exports them.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::problem::Problem;
use crate::model::{Name, TopicId, limits};

/// The statuses with which a sender may be refused. Their series start at 0, or `rate()` would miss the first rise.
const STATUSES: [u16; 15] =
    [400, 401, 403, 404, 405, 408, 413, 414, 422, 429, 431, 503, 504, 507, 508];

/// A metric's label names and values. The values need no escaping, because the names of topics and
/// subscriptions have no special characters.
pub(super) type Labels = Vec<(&'static str, String)>;

pub(super) struct IngestMetrics {
    /// Seconds from an event's last byte to its acknowledgement.
    pub(super) latency: Histogram,
    /// Requests to `/in/` that were not acknowledged, by HTTP status.
    pub(super) refusals: Family<Labels, Counter>,
    /// By `CallerResponse`.
    pub(super) caller_responses: Family<Labels, Counter>,
    reads_quiet_until: Mutex<Duration>,
    /// The same for topics that exist, by topic and cause.
    pub(super) by_topic: Mutex<BTreeMap<(TopicId, &'static str), Refusals>>,
}

/// What a caller of a topic with `respond` was given.
#[derive(Clone, Copy)]
pub(super) enum CallerResponse {
    Answer,
    Link,
    Read,
    FailedRead,
}

impl CallerResponse {
    const NAMES: [&str; 4] = ["answer", "link", "read", "failed_read"];
}

#[derive(Default)]
pub(super) struct Refusals {
    pub(super) count: u64,
    /// Until this time on the monotonic clock, further ones are not logged.
    quiet_until: Duration,
}

impl Default for IngestMetrics {
    fn default() -> Self {
        let refusals = Family::<Labels, Counter>::default();
        STATUSES
            .iter()
            .for_each(|it| _ = refusals.get_or_create(&vec![("status", it.to_string())]));
        let caller_responses = Family::<Labels, Counter>::default();
        CallerResponse::NAMES
            .iter()
            .for_each(|it| _ = caller_responses.get_or_create(&vec![("kind", it.to_string())]));
        IngestMetrics {
            caller_responses,
            latency: Histogram::new(exponential_buckets(0.0005, 2.0, 15)),
            refusals,
            by_topic: Mutex::default(),
            reads_quiet_until: Mutex::default(),
        }
    }
}

impl IngestMetrics {
    pub(super) fn record_acknowledgement(&self, wait: Duration) {
        self.latency.observe(wait.as_secs_f64());
    }

    pub(super) fn record_response(&self, kind: CallerResponse) {
        self.caller_responses
            .get_or_create(&vec![("kind", CallerResponse::NAMES[kind as usize].into())])
            .inc();
    }

    /// Logs why a read has failed, unless that has just been done for another.
    pub(super) fn log_failed_read(&self, topic: &Name, why: &str, now: Duration) {
        let mut quiet_until = self.reads_quiet_until.lock();
        if now >= *quiet_until {
            *quiet_until = now + limits::SENDER_REFUSAL_LOG_INTERVAL;
            tracing::warn!(%topic, why, "a read has failed");
        }
    }

    /// Counts a refusal, and logs it unless its topic has just had one of that cause.
    pub(super) fn record_refusal(
        &self,
        problem: &Problem,
        topic: Option<(TopicId, Name)>,
        now: Duration,
    ) {
        let (status, cause) = (problem.status().as_u16(), problem.cause);
        self.refusals.get_or_create(&vec![("status", status.to_string())]).inc();
        let Some((id, topic)) = topic else { return };
        let mut by_topic = self.by_topic.lock();
        let refusals = by_topic.entry((id, cause)).or_default();
        refusals.count += 1;
        if now >= refusals.quiet_until {
            refusals.quiet_until = now + limits::SENDER_REFUSAL_LOG_INTERVAL;
            let so_far = refusals.count;
            drop(by_topic);
            tracing::warn!(%topic, status, cause, so_far, detail = problem.detail(), "an event was refused");
        }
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

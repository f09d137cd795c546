//! The counters that deliveries update. The HTTP port exports them. Only the leader's counters rise.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// `none` counts the attempts that got no answer.
const STATUS_CLASSES: [&str; 5] = ["none", "2xx", "3xx", "4xx", "5xx"];

pub(crate) struct DeliveryMeters {
    by_status: Family<[(&'static str, &'static str); 1], Counter>,
    /// The counters of `by_status`, which exist from the start so that `rate()` sees their first rise.
    attempts: [Counter; 5],
    attempt_seconds: Histogram,
    delivery_seconds: Histogram,
}

impl Default for DeliveryMeters {
    fn default() -> Self {
        let by_status = Family::<_, Counter>::default();
        DeliveryMeters {
            attempts: STATUS_CLASSES.map(|it| by_status.get_or_create(&[("status", it)]).clone()),
            by_status,
            attempt_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 16)),
            delivery_seconds: Histogram::new(exponential_buckets(0.001, 4.0, 15)),
        }
    }
}

impl DeliveryMeters {
    /// `since_stored` is the event's age, if the attempt has delivered it.
    pub(super) fn record(
        &self,
        status: Option<u16>,
        took: Duration,
        since_stored: Option<Duration>,
    ) {
        self.attempts[status.map_or(0, |it| usize::from(it / 100).clamp(2, 5) - 1)].inc();
        self.attempt_seconds.observe(took.as_secs_f64());
        since_stored.into_iter().for_each(|it| self.delivery_seconds.observe(it.as_secs_f64()));
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "delivery_attempts",
            "Attempts to deliver an event",
            self.by_status.clone(),
        );
        registry.register(
            "delivery_attempt_seconds",
            "How long attempts take",
            self.attempt_seconds.clone(),
        );
        registry.register(
            "delivery_seconds",
            "From storing an event to its delivery",
            self.delivery_seconds.clone(),
        );
    }
}

//! The HTTP port's settings. The composition validates them, and passes them to `http::start`.

use std::sync::Arc;

use super::ServerTls;
use crate::budget::{BufferBudget, DeliveryBudget};
use crate::model::AllowedNetworks;

pub(crate) struct HttpConfig {
    /// `None` serves plain HTTP.
    pub(crate) tls: Option<ServerTls>,
    /// The `trusted_proxies` setting: the addresses whose `X-Forwarded-*` headers are trusted.
    pub(crate) trusted_proxies: AllowedNetworks,
    /// The `max_connections` setting, which counts connections and HTTP/2 requests in progress.
    pub(crate) max_connections: usize,
    /// The most TCP connections: `max_connections`, or fewer if the limit on open files is too low.
    pub(crate) descriptors: usize,
    /// The budget for requests that are still arriving, and for connections' read buffers.
    pub(crate) request_memory: Arc<BufferBudget>,
    /// The budget for responses that clients have not yet read.
    pub(crate) response_memory: Arc<BufferBudget>,
    /// The budgets of the delivery subsystem. Reads that are passed to a service count against the first.
    pub(crate) deliveries: Arc<DeliveryBudget>,
    pub(crate) answer_memory: Arc<BufferBudget>,
    pub(crate) delivery_meters: Arc<crate::delivery::DeliveryMeters>,
    /// This node delivers nothing, even while it leads.
    pub(crate) pauses_delivery: bool,
    /// How long the port stays open after the node has begun to stop.
    pub(crate) stop_delay: std::time::Duration,
    /// How long a client may leave one piece of a backup unread before the download fails.
    pub(crate) backup_stall: std::time::Duration,
    /// The most subscriptions that have their own series in `/metrics`.
    pub(crate) metrics_subscriptions: usize,
}

impl HttpConfig {
    /// How many callers may wait for an answer at once. The other half of the connections stays free to take events.
    pub(super) fn max_waiting_callers(&self) -> usize {
        self.descriptors.div_ceil(2)
    }
}

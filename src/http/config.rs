//! The HTTP port's settings, after they have been checked.

use std::sync::Arc;

use super::ServerTls;
use crate::budget::{BufferBudget, DeliveryBudget};
use crate::model::AllowedNetworks;

/// The port's settings.
pub(crate) struct HttpConfig {
    pub(crate) tls: Option<ServerTls>,
    pub(crate) proxies: AllowedNetworks,
    pub(crate) connections: usize,
    /// How many of those the limit on open files allows.
    pub(crate) descriptors: usize,
    pub(crate) request_memory: Arc<BufferBudget>,
    pub(crate) response_memory: Arc<BufferBudget>,
    /// Only for the metrics.
    pub(crate) deliveries: Arc<DeliveryBudget>,
    pub(crate) backup_stall: std::time::Duration,
}

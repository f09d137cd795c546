//! The settings for the node's budgets, which limit its connections and memory. The `Config`
//! methods in `server_config.rs` set and document the fields. Memory is in bytes.

use std::time::Duration;

use crate::budget::Descriptors;
use crate::model::{Invalid, limits};

#[derive(Clone, Copy)]
pub(in crate::composition) struct BudgetSettings {
    pub(in crate::composition) connections: usize,
    pub(in crate::composition) request_memory: usize,
    pub(in crate::composition) response_memory: usize,
    pub(in crate::composition) delivery_memory: usize,
    pub(in crate::composition) delivery_connections: usize,
    pub(in crate::composition) backup_stall: Duration,
    pub(in crate::composition) metrics_subscriptions: usize,
}

impl Default for BudgetSettings {
    fn default() -> Self {
        BudgetSettings {
            connections: limits::CLIENT_CONNECTIONS,
            request_memory: limits::REQUEST_MEMORY,
            response_memory: limits::RESPONSE_MEMORY,
            delivery_memory: limits::DELIVERY_MEMORY,
            delivery_connections: limits::DELIVERY_CONNECTIONS,
            backup_stall: limits::BACKUP_STALL_TIMEOUT,
            metrics_subscriptions: limits::METRICS_SUBSCRIPTIONS,
        }
    }
}

impl BudgetSettings {
    /// Validates the settings, and divides the process's limit on open files among the kinds of
    /// connection. Logs a warning if that allows fewer connections than were configured.
    pub(super) fn check(&self) -> Result<Descriptors, Invalid> {
        let min = limits::MIN_MEMORY_BUDGET;
        let max = usize::MAX / 16;
        for (field, value, range) in [
            ("max_connections", self.connections, 1..=1 << 24),
            ("delivery_connections", self.delivery_connections, 8..=1 << 24),
            ("request_memory", self.request_memory, min..=max),
            ("response_memory", self.response_memory, min..=max),
            ("delivery_memory", self.delivery_memory, min..=max),
        ] {
            let problem = format!("must be {} to {}", range.start(), range.end());
            Invalid::unless(range.contains(&value), field, problem)?;
        }
        let stall_range = Duration::from_millis(100)..=Duration::from_secs(3600);
        Invalid::unless(
            stall_range.contains(&self.backup_stall),
            "backup_stall",
            "must be 100ms to 1h",
        )?;
        let (open_files, _) = rlimit::Resource::NOFILE
            .get()
            .map_err(|error| Invalid::new("max_connections", error))?;
        let limit = usize::try_from(open_files).unwrap_or(usize::MAX);
        let descriptors = Descriptors::divide(limit, self.connections, self.delivery_connections);
        let Descriptors { clients, deliveries, .. } = descriptors;
        if clients < self.connections || deliveries < self.delivery_connections {
            tracing::warn!(
                "the limit on open files, {limit}, allows only {clients} connections from clients and {deliveries} to subscribers"
            );
        }
        Ok(descriptors)
    }
}

//! The settings of the budgets that hold for the whole node.

use std::time::Duration;

use super::Config;
use crate::budget::Descriptors;
use crate::model::{Invalid, limits};

#[derive(Clone, Copy)]
pub(super) struct BudgetSettings {
    pub(super) connections: usize,
    pub(super) request_memory: usize,
    pub(super) response_memory: usize,
    pub(super) delivery_memory: usize,
    delivery_connections: usize,
    pub(super) backup_stall: Duration,
    pub(super) max_hops: u32,
}

impl Default for BudgetSettings {
    fn default() -> Self {
        BudgetSettings {
            connections: limits::CONNECTIONS,
            request_memory: limits::REQUEST_MEMORY,
            response_memory: limits::RESPONSE_MEMORY,
            delivery_memory: limits::DELIVERY_MEMORY,
            delivery_connections: limits::DELIVERY_CONNECTIONS,
            backup_stall: limits::BACKUP_STALL,
            max_hops: limits::HOPS,
        }
    }
}

impl Config {
    /// How many connections it holds: 16,384 unless set, and fewer if the limit on open files is low.
    /// Beyond that, idle ones give way.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.budgets.connections = connections;
        self
    }

    /// The memory for requests and frames that are still arriving: 256 MiB unless set. Beyond that,
    /// the oldest are refused.
    pub fn request_memory(mut self, bytes: usize) -> Self {
        self.budgets.request_memory = bytes;
        self
    }

    /// The memory for responses and frames that clients have yet to read: 512 MiB unless set. Beyond
    /// that, the connections of the oldest are closed.
    pub fn response_memory(mut self, bytes: usize) -> Self {
        self.budgets.response_memory = bytes;
        self
    }

    /// The memory for events on their way to subscribers: 256 MiB unless set.
    pub fn delivery_memory(mut self, bytes: usize) -> Self {
        self.budgets.delivery_memory = bytes;
        self
    }

    /// How many connections to subscribers it holds: 8,192 unless set, and fewer if the limit on open
    /// files is low.
    pub fn delivery_connections(mut self, connections: usize) -> Self {
        self.budgets.delivery_connections = connections;
        self
    }

    /// How long the reader of a backup may leave a piece of it unread: 30 s unless set. A backup holds
    /// retention back.
    pub fn backup_stall(mut self, stall: Duration) -> Self {
        self.budgets.backup_stall = stall;
        self
    }

    /// How many deliveries from topic to topic may lead to an event: 16 unless set.
    pub fn max_hops(mut self, hops: u32) -> Self {
        self.budgets.max_hops = hops;
        self
    }
}

impl BudgetSettings {
    /// Gives the connections that the process's limit on open files allows.
    pub(super) fn check(&self) -> Result<Descriptors, Invalid> {
        let (least, most) = (limits::LEAST_MEMORY, usize::MAX / 16);
        for (field, value, range) in [
            ("max_connections", self.connections, 1..=1 << 24),
            ("delivery_connections", self.delivery_connections, 8..=1 << 24),
            ("request_memory", self.request_memory, least..=most),
            ("response_memory", self.response_memory, least..=most),
            ("delivery_memory", self.delivery_memory, least..=most),
        ] {
            let problem = format!("must be {} to {}", range.start(), range.end());
            Invalid::unless(range.contains(&value), field, problem)?;
        }
        let stalls = Duration::from_millis(100)..=Duration::from_secs(3600);
        Invalid::unless(
            stalls.contains(&self.backup_stall),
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

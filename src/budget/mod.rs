//! Budgets: limits on memory, connections and file descriptors that hold for the whole node. The
//! HTTP server and the delivery code draw on them, so that slow clients or subscribers cannot
//! exhaust the node. docs/reference.md lists the budgets.

mod buffers;
mod deliveries;
mod descriptors;
#[cfg(test)]
mod tests;

pub(crate) use self::buffers::{Buffer, BufferBudget, Eviction};
pub(crate) use self::deliveries::{DeliveryBudget, Permit, ReadAhead, SubscriptionUsage};
pub(crate) use self::descriptors::Descriptors;

/// How much of one budget is in use, for the metrics.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub(crate) name: &'static str,
    pub(crate) used: usize,
    pub(crate) limit: usize,
}

impl Usage {
    /// The usage of a budget that is a semaphore with `limit` permits.
    pub(crate) fn of(name: &'static str, semaphore: &tokio::sync::Semaphore, limit: usize) -> Self {
        Usage { name, used: limit.saturating_sub(semaphore.available_permits()), limit }
    }
}

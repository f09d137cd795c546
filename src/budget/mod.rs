//! Budgets of memory and descriptors that hold for the whole node. docs/reference.md lists them.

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
    pub(crate) fn of(name: &'static str, pool: &tokio::sync::Semaphore, limit: usize) -> Self {
        Usage { name, used: limit.saturating_sub(pool.available_permits()), limit }
    }
}

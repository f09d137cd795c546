//! Budgets: limits on memory, connections and file descriptors that hold for the whole node. The
//! HTTP server and the delivery code draw on them, so that slow clients or subscribers cannot
//! exhaust the node. docs/reference.md lists the budgets.

mod buffers;
mod deliveries;
mod descriptors;
#[cfg(test)]
mod tests;
mod usage;

pub(crate) use self::buffers::{Buffer, BufferBudget, Eviction};
pub(crate) use self::deliveries::{DeliveryBudget, Permit, ReadAhead, SubscriptionUsage};
pub(crate) use self::descriptors::Descriptors;
pub(crate) use self::usage::Usage;

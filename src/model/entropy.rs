//! The node's source of randomness.

/// A source of random numbers. Callers pass it in, so that a simulation can repeat a run.
pub(crate) type Entropy = std::sync::Arc<dyn Fn() -> u64 + Send + Sync>;

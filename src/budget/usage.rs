//! How much of a budget is in use, for the metrics.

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

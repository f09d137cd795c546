//! The trait through which a state machine reads the time, so that tests can simulate time.

use std::time::{Duration, SystemTime};

/// A source of time. The code that runs a [`Machine`](crate::Machine) supplies it.
pub trait Clock: Send + Sync + 'static {
    /// Monotonic time since an arbitrary fixed moment. It never decreases. Timeouts and timers use
    /// it.
    fn now(&self) -> Duration;

    /// The wall-clock time. It may jump forwards or backwards.
    fn wall(&self) -> SystemTime;
}

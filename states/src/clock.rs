use std::time::{Duration, SystemTime};

/// The time, handed to a [`Machine`](crate::Machine) by whatever runs it.
pub trait Clock: Send + Sync + 'static {
    /// Time since some fixed moment. It never goes back; timers run on it.
    fn now(&self) -> Duration;

    /// The time of day. It may jump either way.
    fn wall(&self) -> SystemTime;
}

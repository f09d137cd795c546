//! Whole clusters under faults, from a seed. docs/guarantees.md says how to run it.
//!
//! Each process is a tokio runtime of its own with a paused clock, and they take turns, a tick at a
//! time. So a crash is a runtime that is dropped, and a pause is one that misses its turns.

mod checker;
mod clients;
mod faults;
mod host;
mod journal;
mod net;
mod run;
mod tests;

use std::time::Duration;

const TICK: Duration = Duration::from_millis(10);
const TICKS_A_SECOND: u64 = 100;

//! A seeded simulation of whole clusters under faults. docs/guarantees.md says how to run it.
//!
//! Each simulated process is its own tokio runtime with a paused clock. The processes take turns to
//! run for one tick, so a crash is a runtime that is dropped, and a pause is one that misses its
//! turns.
//!
//! `run` drives one run, `faults` lists what can go wrong, `host` and `net` simulate the machines
//! and the network, and `clients` makes the traffic. `journal` counts what the nodes log, and
//! `checker` compares the run's history with the guarantees. `timers` has the traffic and the checker for delayed
//! events and schedules, `workers` those for a pull subscription, `machines` those for a durable machine, and
//! `answers` those for replies and erasure. `api` has the calls that they share.

mod answers;
mod api;
mod checker;
mod clients;
mod digests;
mod faults;
mod host;
mod journal;
mod machines;
mod net;
mod run;
mod tests;
mod timers;
mod workers;

use std::time::Duration;

/// The simulated time that passes in one step of a run.
const TICK: Duration = Duration::from_millis(10);
const TICKS_PER_SECOND: u64 = 100;

/// The first breach of each kind that a checker has found, with its details.
type Breaches = std::collections::BTreeMap<&'static str, String>;

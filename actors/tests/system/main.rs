//! Tests of the `nightdesk-actors` crate through its public API. The `probe` module has the actor
//! that they all use.

mod isolation;
mod lifecycle;
mod messages;
mod panics;
mod postponing;
mod probe;
mod supervision;
mod watch;

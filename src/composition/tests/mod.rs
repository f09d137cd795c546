//! Tests of whole nodes in one process. They use what the public API does not offer: small chunks,
//! an in-memory network, and disks that fail. `cluster` has the shared fixture.

mod alone;
mod clocks;
mod cluster;
mod failing;
mod fleet;
mod members;
mod repair;
mod tables;

//! Whole nodes, with what the public API does not offer: small chunks, a network in memory, and
//! disks that fail.

mod alone;
mod clocks;
mod cluster;
mod failing;
mod fleet;
mod members;
mod repair;

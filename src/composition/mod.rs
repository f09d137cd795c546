//! Puts the subsystems together into a whole node, for the command line and for programs that embed
//! Nightdesk.
//!
//! `config` and `server_config` define [`Config`], and `node` starts and stops a [`Node`].
//! `offline` checks, restores or recovers the data folder of a stopped node. `server` starts the
//! subsystems that the `server` feature adds, and `simulation` tests whole clusters under random
//! faults.

mod config;
mod node;
mod offline;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod server_config;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

pub use self::config::Config;
pub use self::node::Node;

//! A whole node: the public subsystems, and with the `server` feature the server on top of them.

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

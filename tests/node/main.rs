//! The binary and the library, from outside. One test program, since each takes time to link.
#![allow(clippy::unwrap_used)]

mod access;
mod api;
mod applying;
mod backups;
mod budgets;
mod cluster;
mod command;
mod console;
mod delivering;
mod facing;
mod formats;
mod host;
mod listening;
mod market;
mod mayhem;
mod panics;
mod properties;
mod providers;
mod relaying;
mod rights;
mod room;
mod scopes;
mod secrets;
mod sockets;
mod steering;
mod support;
mod untrusted;
mod webhooks;

//! The binary and the library, from outside. One test program, since each takes time to link.
#![allow(clippy::unwrap_used)]

mod api;
mod backups;
mod cluster;
mod command;
mod delivering;
mod host;
mod providers;
mod relaying;
mod steering;
mod support;
mod webhooks;

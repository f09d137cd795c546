//! Integration tests, which use only the `nightdesk` binary and the library's public API. They are
//! all modules of one test program, because each program takes time to link.
#![allow(clippy::unwrap_used)]

mod access;
mod answers;
mod api;
mod application;
mod apply_command;
mod backups;
mod budgets;
mod cluster;
mod command;
mod console;
mod customers;
mod delivering;
mod disk_space;
mod embedding;
mod erasure;
mod fault_injection;
mod formats;
mod http_server;
mod key_rotation;
mod large_state;
mod listen_command;
mod machines;
mod market;
mod on_call;
mod panics;
mod parts;
mod properties;
mod providers;
mod relaying;
mod rights;
mod scopes;
mod secrets;
mod sockets;
mod subscription_actions;
mod support;
mod timers;
mod untidy_http;
mod untrusted;
mod webhooks;
mod workers;

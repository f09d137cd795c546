//! Every route but `/in/` and `/ws`. docs/reference.md describes them.
//!
//! `operations.rs` lists the routes. Each passes `authorize.rs`, and then reaches its handler.

mod apply;
mod authorize;
mod backup;
mod cluster;
mod credentials;
mod events;
mod extract;
mod input;
mod node;
mod openapi;
mod operations;
mod output;
mod patch;
mod router;
mod subscriptions;
mod topics;
mod users;

pub(super) use self::router::router;

//! The JSON API, and every other route except `/in/` and `/ws`. docs/reference.md describes them.
//!
//! `operations.rs` lists the API's routes, from which `router.rs` builds the router and
//! `openapi.rs` the OpenAPI document. A request passes `authorize.rs`, and then reaches a handler
//! in the file that is named for its resource. The handlers share `extract.rs`, `if_match.rs`,
//! `input.rs`, `lenient.rs`, `output.rs` and `patch.rs`.

mod alerts;
mod apply;
mod authorize;
mod backup;
mod cluster;
mod credentials;
mod delayed;
mod events;
mod extract;
mod if_match;
mod input;
mod instances;
mod lenient;
mod node;
mod openapi;
mod operations;
mod output;
mod patch;
mod router;
mod schedules;
mod subscription_actions;
mod subscription_view;
mod subscriptions;
mod topics;
mod users;
mod workers;

pub(super) use self::router::router;

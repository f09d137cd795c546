//! Tests of the `nightdesk-states` crate through its public API.

mod features;
mod model;
mod samek;

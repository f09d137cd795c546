//! Tests of the `nightdesk-states` crate through its public API.

mod explorer;
mod features;
mod model;
mod samek;
mod statecharts;
mod transitions;

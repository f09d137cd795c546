//! Tests a machine by trying every order of its inputs, up to a bound.

mod config;
mod replies;
mod report;
mod search;

pub use self::config::Explorer;
pub use self::replies::Replies;
pub use self::report::{Exploration, Finding, Problem};

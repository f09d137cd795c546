//! Runs a state machine.
//!
//! The active states are one list, in which each state comes before the states inside it, and each
//! region before the next. Without regions, the list is the path from the outermost state to the
//! innermost. A *level* is an index into that list. A state's *depth* is 1 more than its parent's.

mod delivery;
mod machine;
mod plan;
mod run;
#[cfg(feature = "serde")]
mod snapshot;
mod steps;
mod transition;

pub use self::machine::Machine;

//! Tests of the fleet tip: its rules (`model`), its two registers (`registers`), and its states
//! (`scenarios`).

mod model;
mod registers;
pub(crate) mod scenarios;

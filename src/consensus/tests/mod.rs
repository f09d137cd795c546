//! Tests of the consensus states, and of our log against openraft's storage test suite.

pub(crate) mod states;
mod suite;

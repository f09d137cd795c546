//! Keeps other crates from implementing the public handle traits.

/// A supertrait of the public handle traits. Other crates cannot name it, so they cannot implement
/// those traits, and a later release may add methods to them.
pub trait Sealed {}

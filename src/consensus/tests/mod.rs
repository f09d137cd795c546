pub(crate) mod states;
mod suite;

//! The public API, used as a program would use it.

mod features;
mod model;
mod samek;

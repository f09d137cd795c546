//! The public API, used as a program would use it.

mod isolation;
mod lifecycle;
mod messages;
mod panics;
mod probe;
mod watch;

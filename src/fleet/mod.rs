//! Makes several nodes give the same answer although they apply changes at different moments. The
//! nodes agree on a position that all of them have, the *tip*, and answer reads from there. The tip
//! and the nodes' reports form a [`Board`], which is stored in a shared *register*, such as Redis.
//! The rules suit any store that can read its recent past.
//!
//! 1. A healthy node [reports](Board::report) the positions that it can answer from. A report is
//!    valid for a limited time, its *lease*, so a dead node does not hold the tip back for long.
//! 2. A node [may report](Board::may_report) only if it can answer from the tip, or there is no
//!    tip, or no other node is live.
//! 3. Anyone may [move the tip](Board::move_tip) to the position that is [agreed](Board::agreed).
//! 4. A node [keeps](keep) what it needs for its last report, and for the tip that it read after
//!    making that report.
//! 5. A request is [answered](answer) at the tip, or not at all.
//!
//! [`start`] runs these rules for a store of yours, with your own type of position.
//! [`start_for_log`] runs them for the replicated log. [`Board`] is the rules alone:
//!
//! ```
//! use std::time::Duration;
//! use nightdesk::fleet::{Answer, Board, Move, answer};
//!
//! let (mut board, now, lease) = (Board::default(), Duration::ZERO, Duration::from_secs(2));
//! board.report("fast", 5..=9, |tip| (5..=9).contains(tip), now, lease);
//! board.report("slow", 4..=7, |tip| (4..=7).contains(tip), now, lease);
//! assert_eq!(board.agreed(now), Some(7));
//! assert_eq!(board.move_tip(None, 7, now), Move::Moved);
//! assert_eq!(answer(board.tip(), |tip| (5..=9).contains(*tip)), Answer::At(&7));
//! assert_eq!(answer(board.tip(), |tip| (0..=3).contains(*tip)), Answer::Behind);
//! ```

// Where things are:
// - `rules` has the rules above, and `custom` runs them for a host program's own store.
// - The other files run them for the Raft log. `states` decides when to report and to move the
//   tip, `reporter` does the states' I/O, and `handle` reads at the tip.
// - `register` defines the register's operations, which `leader` and `redis` implement.

mod config;
pub(crate) mod custom;
#[cfg(test)]
pub(crate) mod exploration;
mod handle;
mod leader;
#[cfg(feature = "redis")]
mod redis;
mod register;
mod reporter;
mod rules;
mod start;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

pub use self::config::FleetConfig;
pub use self::custom::{Fleet, FleetConsumer, FleetHandle, Register, start};
#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::custom::{MockFleetConsumer, MockFleetHandle};
pub use self::handle::LogTip;
pub(crate) use self::register::TipError;
pub use self::rules::{Answer, Board, Move, Views, answer, keep};
pub use self::start::start_for_log;
#[cfg(test)]
use self::subsystem::MockLogFleetIo;
use self::subsystem::{LogFleet, LogFleetIo, LogFleetMessage, NodeHealth};
pub use crate::redis_server::RedisServer;

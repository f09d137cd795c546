//! How nodes that apply changes at different moments give one answer: they agree on a position,
//! the *tip*, and all answer from there. These rules suit any store that can read its recent past.
//!
//! 1. A node [reports](Board::report) the positions that it can answer from, under a lease, and
//!    only while it is healthy. Once the lease runs out it holds nobody up.
//! 2. It [may report](Board::may_report) only if it can answer from the tip, or there is no tip, or
//!    no other node is live.
//! 3. Anyone may [move the tip](Board::move_tip) to the position that is [agreed](Board::agreed).
//! 4. A node [keeps](keep) what it needs for its last report, and for the tip that it read after it.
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

mod config;
pub(crate) mod custom;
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

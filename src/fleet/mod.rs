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

mod handle;
mod leader;
mod redis;
mod register;
mod reporter;
mod rules;
mod states;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{StartError, System};

pub(crate) use self::handle::LogTip;
pub(crate) use self::register::TipError;
use self::register::{BoardSnapshot, LogRegister, PositionRange, RegisterOp};
pub use self::rules::{Answer, Board, Move, Views, answer, keep};
use crate::consensus::{Group, Role};
use crate::model::{Entropy, LogIndex, NodeId};
use crate::network::{CallKind, PeerNetwork};
use crate::redis_server::RedisServer;
use crate::storage::Store;

struct Fleet {
    post: Box<dyn FleetIo>,
    node: NodeId,
    lease: Duration,
}

#[derive(Debug)]
enum FleetMessage {
    /// Entries have been applied.
    Applied,
    Role(Role),
    Answered(Result<BoardSnapshot, TipError>),
}

#[derive(Clone, Copy, Debug, Default)]
struct NodeHealth {
    /// It abstains, or is mending damage.
    impaired: bool,
    /// The last that a leader has called committed.
    committed: LogIndex,
}

/// The register, and this node's log. A call only enqueues, or touches memory.
#[cfg_attr(test, mockall::automock)]
trait FleetIo: Send {
    /// Answers `Answered`.
    fn ask(&self, step: RegisterOp);
    /// The positions that this node can answer from, and will until it is told to forget them.
    fn views(&self) -> PositionRange;
    fn forget_before(&self, position: LogIndex);
    fn health(&self) -> NodeHealth;
    /// From now on, `Applied` comes no more often than this.
    fn pace(&self, gap: Duration);
}

pub(crate) async fn start(
    system: &System,
    store: Store,
    group: Group,
    network: PeerNetwork,
    redis: Option<RedisServer>,
    entropy: Entropy,
    lease: Duration,
) -> Result<LogTip, StartError> {
    let mandate = Arc::new((store.clone(), group.clone()));
    let memory = Arc::new(leader::LeaderMemory::new(mandate.clone(), system.clock()));
    // Also with Redis, so that the nodes of a cluster can change over one at a time.
    network.serve(&[CallKind::Fleet], memory.clone());
    let register: Arc<dyn LogRegister> = match redis {
        Some(server) => Arc::new(redis::RedisLogRegister::new(server, mandate, entropy)),
        None => Arc::new(leader::LeaderRegister { memory, group: group.clone(), network }),
    };
    let tip = LogTip::new(register, store.clone(), group.clone());
    let handle = tip.clone();
    let started = system.actor().start(move |scope| {
        group.report_to(scope, FleetMessage::Role);
        Fleet {
            post: Box::new(reporter::Reporter::new(scope, handle.clone())),
            node: store.node(),
            lease,
        }
    });
    started.await.map(|_| tip)
}

//! Decides what time it is. Every subsystem of a node runs on its [`SteadyClock`], and this one
//! compares the machine's clock with those of the other members.

mod peers;
mod states;

#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use nightdesk_actors::{StartError, System};

pub(crate) use self::peers::ClusterClock;
use crate::consensus::{ClusterStatus, LogWriter};
use crate::model::Timestamp;
use crate::network::{CallKind, PeerNetwork};
use crate::steady_clock::SteadyClock;

struct ClockCheck {
    clocks: Box<dyn ClockIo>,
}

/// The members' clocks at one moment.
#[derive(Debug)]
struct Readings {
    /// The time that this node goes by.
    steady: Timestamp,
    /// The clock of this node's machine.
    own: Timestamp,
    /// Those of the other members' machines, as far as they have answered.
    others: Vec<Timestamp>,
    members: usize,
}

/// A call only enqueues, or changes memory.
#[cfg_attr(test, mockall::automock)]
trait ClockIo: Send {
    /// Answers `Readings`.
    fn read(&self);
    /// Makes the node go by its machine's clock, whatever jump that has made.
    fn adopt(&self);
    /// Makes the node go by this time, in place of its machine's.
    fn follow(&self, time: Timestamp);
}

pub(crate) async fn start(
    system: &System,
    clock: Arc<SteadyClock>,
    cluster: ClusterStatus,
    writer: LogWriter,
    network: PeerNetwork,
) -> Result<ClusterClock, StartError> {
    let handle = ClusterClock { clock, cluster, writer, network };
    handle.network.serve(&[CallKind::Clock], Arc::new(handle.clone()));
    let clocks = handle.clone();
    let started = system.actor().start(move |scope| ClockCheck {
        clocks: Box::new(peers::ClockReader { scope: scope.clone(), clocks: clocks.clone() }),
    });
    started.await.map(|_| handle)
}

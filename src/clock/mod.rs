//! The clock subsystem compares this machine's clock with those of the other members, and decides
//! which time the node uses. It acts on the node's [`SteadyClock`], from which every subsystem
//! reads the time. `states.rs` makes the decisions, and `peers.rs` reads the clocks. See "Clocks"
//! in docs/guarantees.md.

mod peers;
mod states;
mod subsystem;

#[cfg(test)]
pub(crate) mod exploration;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use nightdesk_actors::{StartError, System};

pub(crate) use self::peers::ClusterClock;
#[cfg(test)]
use self::subsystem::MockClockIo;
use self::subsystem::{ClockCheck, ClockIo, Readings};
use crate::consensus::{ClusterStatus, LogWriter};
use crate::network::{CallKind, PeerNetwork};
use crate::steady_clock::SteadyClock;

/// Starts comparing clocks, and answering peers that ask for this machine's time.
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
        io: Box::new(peers::ClockReader { scope: scope.clone(), clocks: clocks.clone() }),
    });
    started.await.map(|_| handle)
}

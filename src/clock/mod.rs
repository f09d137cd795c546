//! Decides what time it is. Every subsystem of a node runs on its [`SteadyClock`], and this one
//! compares the machine's clock with those of the other members.

mod peers;
mod states;
mod subsystem;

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

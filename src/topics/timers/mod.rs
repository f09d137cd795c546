//! The timers subsystem. On the leader, it moves delayed events into their topics when they are due, and makes the
//! runs of schedules. Both are called a *release*, which is one entry of the log.
//!
//! `states` decides when, and `releaser` reads what is due and proposes the entry.

#[cfg(test)]
pub(crate) mod exploration;
mod releaser;
mod states;
mod subsystem;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use nightdesk_actors::{StartError, System};

#[cfg(test)]
use self::subsystem::MockTimersIo;
use self::subsystem::{ReleaseOutcome, Timers, TimersIo, TimersMessage};
use super::ingest_state::IngestState;
use crate::consensus::ClusterStatus;

pub(super) async fn start(
    system: &System,
    cluster: ClusterStatus,
    ingest: Arc<IngestState>,
) -> Result<(), StartError> {
    let actor = system.actor();
    ingest.reader.sources.catalog.add_observer(actor.address());
    let started = actor.start(move |scope| {
        cluster.report_role_to(scope, TimersMessage::Role);
        Timers { io: Box::new(releaser::Releaser::new(scope.clone(), ingest.clone())) }
    });
    started.await.map(drop)
}

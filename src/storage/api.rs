//! The public handle to storage, and the consumer that storage reports to.

use std::fmt;
use std::sync::Arc;

use nightdesk_actors::System;

use super::Store;
use crate::model::{Entropy, NodeId, Sealed};
use crate::steady_clock::SteadyClock;

/// An open data folder. It is cheap to clone.
#[derive(Clone)]
pub struct Storage {
    pub(crate) store: Store,
    /// The node's time of day. Storage starts first, so its handle carries this to the others.
    pub(crate) clock: Arc<SteadyClock>,
    pub(crate) entropy: Entropy,
}

/// What a host's states can ask of storage. Each method answers from memory.
#[cfg_attr(feature = "mocks", mockall::automock)]
pub trait StorageHandle: Sealed + Send + Sync {
    /// This node's id, which was made at the folder's first start.
    fn node_id(&self) -> NodeId;

    /// The size of the log that the node retains.
    fn log_bytes(&self) -> u64;

    /// Whether the disk had no space for events at the last check.
    fn is_full(&self) -> bool;
}

/// Receives storage's reports. Each method is called once at the start, and then on each change.
/// Its methods must not block.
#[cfg_attr(feature = "mocks", mockall::automock)]
#[expect(unused_variables, reason = "each method does nothing by default")]
pub trait StorageConsumer: Send + Sync + 'static {
    /// Says whether the disk is too full to take events.
    fn disk_full_changed(&self, is_full: bool) {}

    /// Describes each piece of damage that has been found and not yet repaired from a peer.
    fn damage_changed(&self, problems: &[String]) {}
}

impl Storage {
    /// Reports to `consumer` for as long as the returned future runs. Spawn the future in your
    /// actor's scope, so that it ends with the actor.
    pub fn report_to<C: StorageConsumer>(
        &self,
        consumer: C,
    ) -> impl Future<Output = ()> + Send + use<C> {
        let mut disk = self.store.disk.watch_is_full();
        let mut damage = self.store.damage.watch_suspects();
        async move {
            let mut last_is_full = None;
            let mut last_problems = None;
            loop {
                let is_full = *disk.borrow_and_update();
                if last_is_full.replace(is_full) != Some(is_full) {
                    consumer.disk_full_changed(is_full);
                }
                let problems = Vec::from_iter(
                    damage.borrow_and_update().values().map(|it| it.problem.clone()),
                );
                if last_problems.as_ref() != Some(&problems) {
                    consumer.damage_changed(last_problems.insert(problems));
                }
                tokio::select! {
                    Ok(()) = disk.changed() => {}
                    Ok(()) = damage.changed() => {}
                    else => return,
                }
            }
        }
    }

    /// `system`, but with the node's clock, which ignores a jump of the machine's clock.
    pub(crate) fn with_node_clock(&self, system: &System) -> System {
        system.with_clock(self.clock.clone())
    }
}

impl Sealed for Storage {}

impl StorageHandle for Storage {
    fn node_id(&self) -> NodeId {
        self.store.metadata.node()
    }

    fn log_bytes(&self) -> u64 {
        self.store.catalog.size().2
    }

    fn is_full(&self) -> bool {
        self.store.disk.is_full()
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").field("node", &self.node_id()).finish_non_exhaustive()
    }
}

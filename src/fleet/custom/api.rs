//! Starts the fleet tip for a host's store, and gives the handle through which the host reads it.

use std::fmt::{self, Debug};
use std::sync::Arc;

use nightdesk_actors::{Policy, System};
use tokio::sync::{Notify, watch};

use super::consumer::FleetConsumer;
use super::register::{BoardStep, Register};
use super::reporter::RegisterClient;
use super::subsystem::{CustomFleet, CustomFleetMessage};
use crate::error::Error;
use crate::fleet::{FleetConfig, Views};
use crate::model::Sealed;

/// One node's view of the fleet tip of a host's store. It is cheap to clone.
#[derive(Clone)]
pub struct Fleet<V: Views> {
    register: Register<V>,
    last_tip: watch::Receiver<Option<V::Position>>,
    /// Any number of notifications become one message, so a busy store cannot fill the mailbox.
    store_changed: Arc<Notify>,
}

/// What a host's states can ask of the fleet tip. `P` is the type of position. No call blocks.
#[cfg_attr(feature = "mocks", mockall::automock)]
pub trait FleetHandle<P: Send + Sync + 'static>: Sealed + Send + Sync {
    /// Makes the node report now. Call it when the store has a new position. Without it, the next
    /// report comes within a quarter of the lease.
    fn store_changed(&self);

    /// The tip as of this node's last report. Another node may have moved it since, so answer
    /// requests from [`Fleet::tip`].
    fn last_tip(&self) -> Option<P>;
}

/// Starts reporting the positions of `store` to `register`. `node` must differ from the name of
/// every other node that uses the register.
pub async fn start<V>(
    system: &System,
    config: FleetConfig,
    register: Register<V>,
    node: impl Into<String>,
    store: impl FleetConsumer<V>,
) -> Result<Fleet<V>, Error>
where
    V: Views<Position: Debug + Send + Sync> + Debug + Send + Sync + 'static,
{
    config.check()?;
    let (publisher, last_tip) = watch::channel(None);
    let fleet = Fleet { register: register.clone(), last_tip, store_changed: Arc::default() };
    let store_changed = fleet.store_changed.clone();
    let node = node.into();
    let started = system.actor().policy(Policy::Stop).start_once(move |scope| {
        let client = RegisterClient { scope: scope.clone(), register, last_tip: publisher };
        let address = scope.address().clone();
        scope.spawn("watch on the store", async move {
            loop {
                store_changed.notified().await;
                if address.send(CustomFleetMessage::StoreChanged).await.is_err() {
                    return;
                }
            }
        });
        CustomFleet {
            io: Box::new(client),
            store: Box::new(store),
            node,
            lease: config.lease,
            tip: None,
        }
    });
    started.await?;
    Ok(fleet)
}

impl<V: Views> Fleet<V> {
    /// Reads the tip from the register. Call it for each request, and pass the result to
    /// [`answer`](crate::fleet::answer).
    pub async fn tip(&self) -> Result<Option<V::Position>, Error> {
        Ok(self.register.0.step(BoardStep::Read).await?.tip)
    }
}

impl<V: Views> Sealed for Fleet<V> {}

impl<V: Views<Position: Send + Sync + 'static>> FleetHandle<V::Position> for Fleet<V> {
    fn store_changed(&self) {
        self.store_changed.notify_one();
    }

    fn last_tip(&self) -> Option<V::Position> {
        self.last_tip.borrow().clone()
    }
}

impl<V: Views> Debug for Fleet<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").finish_non_exhaustive()
    }
}

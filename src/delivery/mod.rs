//! Handing events to subscribers. The leader does it, with one child actor for each subscription.

mod states;
mod subscriber;
mod subsystem;
mod supervisor;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::{StartError, System};

pub(crate) use self::subscriber::{Connectors, DeliveryResources};
#[cfg(test)]
use self::subsystem::MockSubscriberActors;
use self::subsystem::{Delivery, DeliveryMessage, SubscriberActors, SubscriptionKey};

pub(crate) async fn start(system: &System, means: DeliveryResources) -> Result<(), StartError> {
    let actor = system.actor();
    means.catalog.follow(actor.address());
    let started = actor.start(move |scope| {
        means.cluster.report_to(scope, DeliveryMessage::Role);
        Delivery {
            subscribers: Box::new(supervisor::SubscriberSupervisor::new(scope, means.clone())),
        }
    });
    started.await.map(drop)
}

//! The delivery subsystem, which sends each topic's events to its subscribers over HTTP. Only the
//! leader delivers, with one child actor for each subscription that has work.
//!
//! `states` decides which subscriptions have an actor, `supervisor` starts and stops those actors,
//! and `subscriber` is the actor itself. `subsystem` has the messages and the I/O trait. `outbound` is the HTTP client.
//! `workers` takes the calls of pull subscriptions' workers, on any node. `machines` computes the steps of durable machines.

#[cfg(test)]
pub(crate) mod exploration;
pub(crate) mod machines;
mod outbound;
mod states;
mod subscriber;
mod subsystem;
mod supervisor;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod workers;

use nightdesk_actors::{StartError, System};

pub(crate) use self::outbound::{Connectors, DeliveryProxy, ReadError, ReadForwarder};
pub(crate) use self::subscriber::{DeliveryMeters, DeliveryResources, ReportWriter};
#[cfg(test)]
use self::subsystem::MockSubscriberActors;
use self::subsystem::{Activity, Delivery, DeliveryMessage, SubscriberActors, SubscriptionKey};

/// Starts the subsystem, and subscribes it to changes of the catalog and of the node's Raft role.
pub(crate) async fn start(
    system: &System,
    resources: DeliveryResources,
    workers: &workers::WorkerRouter,
) -> Result<(), StartError> {
    let actor = system.actor();
    workers.serve_with(actor.address());
    resources.catalog.add_observer(actor.address());
    let started = actor.start(move |scope| {
        resources.cluster.report_role_to(scope, DeliveryMessage::Role);
        Delivery {
            subscribers: Box::new(supervisor::SubscriberSupervisor::new(scope, resources.clone())),
        }
    });
    started.await.map(drop)
}

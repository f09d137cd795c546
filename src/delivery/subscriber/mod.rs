//! The actor that delivers one subscription's events. Its `states` decide when to send, and
//! distinguish a subscriber that is down from one that refuses a single event. The
//! [`DeliveryTracker`] in `tracker` decides which event may go next. For a pull subscription,
//! `worker_queue` holds the calls of its workers.
//!
//! The other files do the I/O: `http_client` runs it as tasks, `sender` makes one attempt, `stepping` one of a machine,
//! `response` reads its response, and `report_writer` commits progress.

#[cfg(test)]
pub(crate) mod exploration;
mod http_client;
mod meters;

mod report_writer;
mod response;
mod sender;
mod states;
mod stepping;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;
mod tracker;
mod worker_queue;

use nightdesk_actors::Scope;

pub(super) use self::http_client::{ActorCensus, report_crash};
pub(crate) use self::meters::DeliveryMeters;
pub(crate) use self::report_writer::ReportWriter;
use self::subsystem::DeliveryClient;
pub(crate) use self::subsystem::DeliveryResources;
#[cfg(test)]
use self::subsystem::MockDeliveryClient;
pub(super) use self::subsystem::{
    AttemptDetails, AttemptResult, Subscriber, SubscriberMessage, SubscriptionSnapshot,
};
pub(super) use self::tracker::TopicView;

impl Subscriber {
    pub(super) fn new(
        scope: &Scope<Self>,
        snapshot: SubscriptionSnapshot,
        resources: &DeliveryResources,
        census: ActorCensus,
    ) -> Self {
        let client =
            http_client::HttpDeliveryClient::new(scope, &snapshot, resources.clone(), census);
        Subscriber::with_client(
            snapshot,
            client,
            resources.budget.read_ahead(),
            scope.clock().wall().into(),
        )
    }
}

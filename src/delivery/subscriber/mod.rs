//! Delivery for one subscription. Its states tell a subscriber that is down from an event that is
//! refused; the [`DeliveryTracker`] knows which event may go next.

mod connector;
mod http_client;
mod pool;
mod request;
mod sender;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;
mod tracker;

use nightdesk_actors::Scope;

pub(crate) use self::connector::Connectors;
pub(super) use self::http_client::report_crash;
use self::subsystem::DeliveryClient;
pub(crate) use self::subsystem::DeliveryResources;
#[cfg(test)]
use self::subsystem::MockDeliveryClient;
pub(super) use self::subsystem::{
    AttemptDetails, AttemptResult, Subscriber, SubscriberMessage, SubscriptionSnapshot,
};

impl Subscriber {
    pub(super) fn new(
        scope: &Scope<Self>,
        brief: SubscriptionSnapshot,
        means: &DeliveryResources,
    ) -> Self {
        let courier = http_client::HttpDeliveryClient::new(scope, &brief, means.clone());
        Subscriber::with(brief, courier, means.budget.read_ahead())
    }
}

//! The inputs with which the explorer drives the delivery subsystem.

use nightdesk_states::Exploration;

use super::DeliveryMessage::*;
pub(crate) use super::subscriber::exploration::explore as explore_subscriber;
use super::{Activity, Delivery, MockSubscriberActors, SubscriptionKey};
use crate::catalog::CatalogUpdate;
use crate::exploration::{ROLES, accept_calls, explorer};
use crate::model::{SubscriptionId, TopicId};

const KEY: SubscriptionKey = (TopicId(1), SubscriptionId(2));

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut subscribers = MockSubscriberActors::new();
        subscribers.expect_begin_term().return_const(());
        accept_calls!(subscribers: expect_stop, expect_report_crash);
        subscribers.expect_subscriptions().returning(|| vec![KEY]);
        let replies = replies.clone();
        subscribers.expect_start().returning(move |key| {
            assert_eq!(replies.count(), 0, "a subscription has two actors");
            replies.one_of([Ended(key), Crashed(key)]);
            Activity::Started
        });
        Delivery { subscribers: Box::new(subscribers) }
    })
    .messages(|_| ROLES.map(Role))
    .messages(|_| [CatalogUpdated(CatalogUpdate::Subscription(KEY.0, KEY.1))])
    .run()
}

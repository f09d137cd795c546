//! Handing events to subscribers. The leader does it, with one child actor for each subscription.

mod roster;
mod states;
mod subscriber;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use nightdesk_actors::{Address, StartError, System};

use crate::budget::DeliveryBudget;
use crate::catalog::Notice;
use crate::consensus::{Group, Role};
use crate::model::{Entropy, Offset, SubscriptionId, TopicId};
use crate::storage::{Follower, Store};

pub(crate) use self::subscriber::Connectors;

struct Delivery {
    subscribers: Box<dyn Subscribers>,
}

type Key = (TopicId, SubscriptionId);

#[derive(Debug)]
enum Request {
    Role(Role),
    Notice(Notice),
    Ended(Key),
    /// As `Ended`, by a panic.
    Crashed(Key),
}

/// The child actors. A call only enqueues, or reads memory.
#[cfg_attr(test, mockall::automock)]
trait Subscribers: Send {
    /// Every subscription of the catalog.
    fn all(&self) -> Vec<Key>;
    /// Starts one from its committed settings and progress, if it exists. `Ended` or
    /// `Crashed` follows in time.
    fn start(&mut self, key: Key) -> bool;
    /// Lets it finish what it is sending, and save its progress.
    fn stop(&mut self, key: Key);
    /// Raises an alert, and shows the subscription as down.
    fn report_crash(&self, key: Key);
    /// Hands it what operators have asked of it.
    fn errands(&self, key: Key);
    /// Tells those of a topic which offsets it keeps.
    fn range(&self, topic: TopicId, first: Offset, next: Offset);
}

impl Follower for Address<Delivery> {
    fn notice(&self, notice: Notice) {
        if matches!(
            notice,
            Notice::Range { subscribed: true, .. } | Notice::Subscription(..) | Notice::Errand(..)
        ) {
            self.tell(Request::Notice(notice));
        }
    }
}

pub(crate) async fn start(
    system: &System,
    store: Store,
    group: Group,
    entropy: Entropy,
    connectors: Connectors,
    budget: Arc<DeliveryBudget>,
) -> Result<(), StartError> {
    let actor = system.actor();
    store.follow(actor.address());
    let means = subscriber::Means { store, group: group.clone(), entropy, connectors, budget };
    let started = actor.start(move |scope| {
        group.report_to(scope, Request::Role);
        Delivery { subscribers: Box::new(roster::Roster::new(scope, means.clone())) }
    });
    started.await.map(drop)
}

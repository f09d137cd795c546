//! The states of the delivery subsystem. While this node is the leader, they run one child actor
//! for each subscription, and restart an actor that panics after a growing pause. `Running` is the
//! parent of `Standby` and `Active`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Delivery, DeliveryMessage, SubscriptionKey};
use crate::catalog::CatalogUpdate;
use crate::consensus::Role;
use crate::model::limits;

impl Subsystem for Delivery {
    const NAME: &'static str = "delivery";
    type Message = DeliveryMessage;

    fn initial(&mut self) -> Target<Self> {
        Standby.into()
    }
}

/// The parent state. It ensures that a subscription never has two actors: a new one starts only
/// after the previous one has ended.
#[derive(Debug, Default)]
pub(super) struct Running {
    /// The subscriptions whose actor has not ended, including actors that were told to stop.
    alive: BTreeSet<SubscriptionKey>,
}

impl Running {
    /// Starts an actor, unless the subscription has one or no longer exists.
    fn start(&mut self, key: SubscriptionKey, delivery: &mut Delivery) {
        if !self.alive.contains(&key) && delivery.subscribers.start(key) {
            self.alive.insert(key);
        }
    }
}

impl State<Delivery> for Running {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<DeliveryMessage>,
        _: &mut Context<Delivery>,
    ) -> Outcome<Delivery> {
        match event {
            Message(DeliveryMessage::Role(Role::Leading { .. })) => return goto(Active::default()),
            Message(DeliveryMessage::Role(_)) => return goto(Standby),
            Message(DeliveryMessage::Ended(key) | DeliveryMessage::Crashed(key)) => {
                _ = self.alive.remove(&key)
            }
            Message(DeliveryMessage::CatalogUpdated(_)) => {}

            other => return Parent(other),
        }
        Handled
    }
}

/// This node is not the leader, so it starts no actors.
#[derive(Debug)]
pub(super) struct Standby;

impl State<Delivery> for Standby {
    type Parent = Running;
}

/// This node is the leader, so every subscription should have an actor.
#[derive(Debug, Default)]
pub(super) struct Active {
    crashes: BTreeMap<SubscriptionKey, Crash>,
}

/// The last panic of one subscription's actor.
#[derive(Debug)]
struct Crash {
    /// The wait between the panic and the restart.
    pause: Duration,
    /// When the pause ends, on this subsystem's clock.
    restart_at: Duration,
    is_restarted: bool,
}

impl Active {
    /// Schedules the restart after a panic. The pause doubles with each panic, up to a maximum. It
    /// returns to the minimum once a restarted actor has run for as long as that maximum.
    fn schedule_restart(&mut self, key: SubscriptionKey, now: Duration) {
        let (shortest, longest) = limits::RESTART_PAUSE;
        self.crashes.retain(|_, it| !it.is_restarted || now < it.restart_at + longest);
        let pause = self.crashes.get(&key).map_or(shortest, |last| longest.min(last.pause * 2));
        self.crashes.insert(key, Crash { pause, restart_at: now + pause, is_restarted: false });
    }

    /// Restarts the actors whose pause has ended, and sets the timeout for the next restart.
    fn restart_due_actors(&mut self, cx: &mut Context<Delivery>) {
        let now = cx.now();
        for (key, crash) in
            self.crashes.iter_mut().filter(|(_, it)| !it.is_restarted && it.restart_at <= now)
        {
            crash.is_restarted = true;
            cx.ancestors.get::<Running>().start(*key, cx.subsystem);
        }
        let waiting = self.crashes.values().filter(|it| !it.is_restarted);
        if let Some(next) = waiting.map(|it| it.restart_at).min() {
            cx.timeout(next - now);
        }
    }
}

impl State<Delivery> for Active {
    type Parent = Running;

    fn enter(&mut self, cx: &mut Context<Delivery>) {
        let running = cx.ancestors.get::<Running>();
        cx.subsystem
            .subscribers
            .subscriptions()
            .into_iter()
            .for_each(|key| running.start(key, cx.subsystem));
    }

    fn exit(&mut self, cx: &mut Context<Delivery>) {
        cx.ancestors
            .get::<Running>()
            .alive
            .iter()
            .for_each(|key| cx.subsystem.subscribers.stop(*key));
    }

    fn handle(
        &mut self,
        event: Event<DeliveryMessage>,
        cx: &mut Context<Delivery>,
    ) -> Outcome<Delivery> {
        let running = cx.ancestors.get::<Running>();
        let delivery = &mut *cx.subsystem;
        match event {
            Message(DeliveryMessage::CatalogUpdated(CatalogUpdate::Range {
                topic,
                first,
                next,
                ..
            })) => delivery.subscribers.forward_retained_range(topic, first, next),
            Message(DeliveryMessage::CatalogUpdated(CatalogUpdate::ActionQueued(topic, id))) => {
                delivery.subscribers.forward_actions((topic, id))
            }
            // To apply new settings, stop the actor. When it has ended, a new one starts from the
            // saved progress.
            Message(DeliveryMessage::CatalogUpdated(CatalogUpdate::Subscription(topic, id)))
                if running.alive.contains(&(topic, id)) =>
            {
                delivery.subscribers.stop((topic, id));
            }
            Message(DeliveryMessage::CatalogUpdated(CatalogUpdate::Subscription(topic, id))) => {
                running.start((topic, id), delivery)
            }
            Message(DeliveryMessage::Ended(key)) => {
                running.alive.remove(&key);
                running.start(key, delivery);
            }
            Message(DeliveryMessage::Crashed(key)) => {
                running.alive.remove(&key);
                delivery.subscribers.report_crash(key);
                self.schedule_restart(key, cx.now());
                self.restart_due_actors(cx);
            }
            Timeout => self.restart_due_actors(cx),
            other => return Parent(other),
        }
        Handled
    }
}

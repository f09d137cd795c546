//! Which subscriptions have an actor, and when one that has panicked gets another.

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

/// A subscription never has two actors: the next starts when the last has ended.
#[derive(Debug, Default)]
pub(super) struct Running {
    alive: BTreeSet<SubscriptionKey>,
}

impl Running {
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
            Message(DeliveryMessage::Notice(_)) => {}
            Stop => return if self.alive.is_empty() { Stopped } else { goto(Draining) },
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Standby;

impl State<Delivery> for Standby {
    type Parent = Running;
}

#[derive(Debug, Default)]
pub(super) struct Active {
    crashes: BTreeMap<SubscriptionKey, Crash>,
}

/// The last panic of one subscription's actor.
#[derive(Debug)]
struct Crash {
    pause: Duration,
    restart_at: Duration,
    is_restarted: bool,
}

impl Active {
    /// The pause doubles with each panic, unless the actor had run for the longest pause.
    fn crashed(&mut self, key: SubscriptionKey, now: Duration) {
        let (first, longest) = limits::RESTART_PAUSE;
        self.crashes.retain(|_, it| !it.is_restarted || now < it.restart_at + longest);
        let pause = self.crashes.get(&key).map_or(first, |last| longest.min(last.pause * 2));
        self.crashes.insert(key, Crash { pause, restart_at: now + pause, is_restarted: false });
    }

    fn restart_due(&mut self, cx: &mut Context<Delivery>) {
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
        cx.subsystem.subscribers.all().into_iter().for_each(|key| running.start(key, cx.subsystem));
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
        let (running, delivery) = (cx.ancestors.get::<Running>(), &mut *cx.subsystem);
        match event {
            Message(DeliveryMessage::Notice(CatalogUpdate::Range {
                topic, first, next, ..
            })) => delivery.subscribers.range(topic, first, next),
            Message(DeliveryMessage::Notice(CatalogUpdate::ActionQueued(topic, id))) => {
                delivery.subscribers.errands((topic, id))
            }
            // New settings take effect through a new actor, which goes on from the saved progress.
            Message(DeliveryMessage::Notice(CatalogUpdate::Subscription(topic, id)))
                if running.alive.contains(&(topic, id)) =>
            {
                delivery.subscribers.stop((topic, id));
            }
            Message(DeliveryMessage::Notice(CatalogUpdate::Subscription(topic, id))) => {
                running.start((topic, id), delivery)
            }
            Message(DeliveryMessage::Ended(key)) => {
                running.alive.remove(&key);
                running.start(key, delivery);
            }
            Message(DeliveryMessage::Crashed(key)) => {
                running.alive.remove(&key);
                delivery.subscribers.report_crash(key);
                self.crashed(key, cx.now());
                self.restart_due(cx);
            }
            Timeout => self.restart_due(cx),
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Draining;

impl State<Delivery> for Draining {
    type Parent = Running;

    fn handle(
        &mut self,
        event: Event<DeliveryMessage>,
        cx: &mut Context<Delivery>,
    ) -> Outcome<Delivery> {
        let alive = &mut cx.ancestors.get::<Running>().alive;
        if let Message(DeliveryMessage::Ended(key) | DeliveryMessage::Crashed(key)) = event {
            alive.remove(&key);
        }
        if alive.is_empty() { Stopped } else { Handled }
    }
}

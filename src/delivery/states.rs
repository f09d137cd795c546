//! The states of the delivery subsystem. While this node is the leader, they start a child actor for each
//! subscription that has work, and restart an actor that panics after a growing pause. An actor ends by
//! itself when it is idle. `Running` is the parent of `Standby` and `Active`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::workers::WorkerMessage;
use super::{Activity, Delivery, DeliveryMessage, SubscriberActors, SubscriptionKey};
use crate::catalog::CatalogUpdate;
use crate::consensus::Role;
use crate::model::limits;

type Cx<'a, 'b> = &'a mut Context<'b, Delivery>;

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
            Message(DeliveryMessage::CatalogUpdated(_) | DeliveryMessage::Worker(..)) => {}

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

/// This node is the leader, so every subscription that has work should have an actor.
#[derive(Default)]
pub(super) struct Active {
    /// When to look at each subscription that has no actor, on this subsystem's clock.
    planned: BTreeMap<SubscriptionKey, Duration>,
    /// The same, by time.
    plan: BTreeSet<(Duration, SubscriptionKey)>,
    /// The actors that have started recently and have not ended, oldest first.
    young: VecDeque<(Duration, SubscriptionKey)>,
    crashes: BTreeMap<SubscriptionKey, Crash>,
    /// When the state's timeout ends, if it is running.
    timeout_at: Option<Duration>,
}

impl std::fmt::Debug for Active {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Active")
            .field("planned", &self.planned.len())
            .field("crashes", &self.crashes)
            .finish()
    }
}

/// The last panic of one subscription's actor.
#[derive(Debug)]
struct Crash {
    /// The wait between the panic and the restart.
    pause: Duration,
    /// When the pause ends, on this subsystem's clock.
    restart_at: Duration,
}

impl Active {
    /// Plans to start the subscription's actor at `time`, unless that is already planned for earlier.
    fn plan_start(&mut self, key: SubscriptionKey, time: Duration) {
        let time = self.crashes.get(&key).map_or(time, |crash| crash.restart_at.max(time));
        let planned = self.planned.entry(key).or_insert(time);
        self.plan.remove(&(*planned, key));
        *planned = time.min(*planned);
        self.plan.insert((*planned, key));
    }

    /// Schedules the restart after a panic. The pause doubles with each panic, up to a maximum. It
    /// returns to the minimum once a restarted actor has run for as long as that maximum.
    fn schedule_restart(&mut self, key: SubscriptionKey, now: Duration) {
        let (shortest, longest) = limits::RESTART_PAUSE;
        self.crashes.retain(|_, it| now < it.restart_at + longest);
        let pause = self.crashes.get(&key).map_or(shortest, |last| longest.min(last.pause * 2));
        self.crashes.insert(key, Crash { pause, restart_at: now + pause });
        self.plan_start(key, now);
    }

    /// Passes news to the subscription's actor with `forward`, or plans to start one.
    fn notify(
        &mut self,
        key: SubscriptionKey,
        cx: Cx,
        forward: impl Fn(&mut dyn SubscriberActors, SubscriptionKey),
    ) {
        match cx.ancestors.get::<Running>().alive.contains(&key) {
            true => forward(&mut *cx.subsystem.subscribers, key),
            false => self.plan_start(key, cx.now()),
        }
    }

    /// Starts the actors whose time has come, and sets the timeout for the next.
    fn start_due_actors(&mut self, cx: Cx) {
        let (most_young, youth) = limits::STARTING_ACTORS;
        let now = cx.now();
        while self.young.pop_front_if(|(started, _)| *started + youth <= now).is_some() {}
        while self.young.len() < most_young
            && let Some(&(time, key)) = self.plan.first().filter(|(time, _)| *time <= now)
        {
            self.plan.remove(&(time, key));
            self.planned.remove(&key);
            let alive = &mut cx.ancestors.get::<Running>().alive;
            match (!alive.contains(&key)).then(|| cx.subsystem.subscribers.start(key)) {
                Some(Activity::Started) => {
                    alive.insert(key);
                    self.young.push_back((now, key));
                }
                Some(Activity::IdleFor(wait)) => self.plan_start(key, now + wait),
                Some(Activity::Idle) | None => {}
            }
        }
        let room_at =
            self.young.front().filter(|_| self.young.len() >= most_young).map(|it| it.0 + youth);
        let next = self.plan.first().map(|(time, _)| room_at.unwrap_or_default().max(*time));
        if let Some(next) = next.filter(|next| self.timeout_at.is_none_or(|at| *next < at)) {
            self.timeout_at = Some(next);
            cx.timeout(next - now);
        }
    }

    fn catalog_updated(&mut self, update: CatalogUpdate, cx: Cx) {
        let forward_topic = |actors: &mut dyn SubscriberActors, key| actors.forward_topic(key);
        match update {
            CatalogUpdate::Range { topic, .. } | CatalogUpdate::Trimmed(topic) => {
                let only_unfiltered = update != CatalogUpdate::Trimmed(topic);
                for key in cx.subsystem.subscribers.subscriptions_of(topic, only_unfiltered) {
                    self.notify(key, cx, forward_topic);
                }
            }
            CatalogUpdate::Candidate(topic, id) => self.notify((topic, id), cx, forward_topic),
            // A paused subscription is not told about candidates, so the action may need them.
            CatalogUpdate::ActionQueued(topic, id) => {
                self.notify((topic, id), cx, |actors, key| {
                    actors.forward_topic(key);
                    actors.forward_actions(key);
                })
            }
            // To apply new settings, stop the actor. When it has ended, a new one starts from the
            // saved progress.
            CatalogUpdate::Subscription(topic, id) => {
                self.crashes.remove(&(topic, id));
                self.notify((topic, id), cx, |actors, key| actors.stop(key));
            }
            _ => {}
        }
    }

    fn forward_worker(&mut self, key: SubscriptionKey, message: WorkerMessage, cx: Cx) {
        let may_start = self.crashes.get(&key).is_none_or(|it| it.restart_at <= cx.now());
        let (alive, actors) =
            (&mut cx.ancestors.get::<Running>().alive, &mut cx.subsystem.subscribers);
        if !alive.contains(&key) && may_start && actors.start_for_worker(key) == Activity::Started {
            alive.insert(key);
        }
        actors.forward_worker(key, message);
    }

    fn forget_actor(&mut self, key: SubscriptionKey, cx: Cx) {
        cx.ancestors.get::<Running>().alive.remove(&key);
        if let Some(at) = self.young.iter().position(|(_, it)| *it == key) {
            self.young.remove(at);
        }
    }
}

impl State<Delivery> for Active {
    type Parent = Running;

    fn enter(&mut self, cx: &mut Context<Delivery>) {
        cx.subsystem.subscribers.begin_term();
        for key in cx.subsystem.subscribers.subscriptions() {
            self.plan_start(key, cx.now());
        }
        self.start_due_actors(cx);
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
        match event {
            Message(DeliveryMessage::CatalogUpdated(update)) => self.catalog_updated(update, cx),
            Message(DeliveryMessage::Worker(key, message)) => self.forward_worker(key, message, cx),
            // Work may have arrived while the actor was ending.
            Message(DeliveryMessage::Ended(key)) => {
                self.forget_actor(key, cx);
                self.plan_start(key, cx.now());
            }
            Message(DeliveryMessage::Crashed(key)) => {
                self.forget_actor(key, cx);
                cx.subsystem.subscribers.report_crash(key);
                self.schedule_restart(key, cx.now());
            }
            Timeout => self.timeout_at = None,
            other => return Parent(other),
        }
        self.start_due_actors(cx);
        Handled
    }
}

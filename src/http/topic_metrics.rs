//! The metrics of topics and subscriptions. The number of series for single subscriptions is bounded by the
//! setting `metrics_subscriptions`, and the totals cover all of them.

use std::cmp::Reverse;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::AppState;
use super::meters::{Labels, register_family};
use super::problem::CAUSES;
use crate::catalog::{DeliveryState, Subscription, Topic};
use crate::model::{Caller, Offset, Right, Timestamp, TopicId};
use crate::topics::Rejection;

type Listed<'a> = (&'a Topic, &'a Subscription);

/// Adds the metrics of each topic that the caller's token may monitor, and of its subscriptions.
pub(super) async fn add_topic_metrics(
    app: &AppState,
    caller: Caller,
    registry: &mut Registry,
) -> Result<(), Rejection> {
    let oldest_pending = add_from_catalog(app, caller, registry)?;
    let ages = register_family::<Gauge>(
        registry,
        "subscription_oldest_pending_seconds",
        "The age of the oldest event that is still to be delivered",
    );
    for (labels, topic, offset) in oldest_pending {
        let stored = match offset {
            Some(offset) => app.topics.events().time_of(topic, offset).await,
            None => None,
        };
        ages.get_or_create(&labels)
            .set(stored.map_or(0, |it| app.topics.reader.now().since(it).as_secs() as i64));
    }
    Ok(())
}

fn labels_of((topic, it): &Listed) -> Labels {
    vec![("topic", topic.spec.name.to_string()), ("subscription", it.spec.name.to_string())]
}

/// Adds what needs no read from disk. Returns the oldest pending event of each subscription that is listed.
fn add_from_catalog(
    app: &AppState,
    caller: Caller,
    registry: &mut Registry,
) -> Result<Vec<(Labels, TopicId, Option<Offset>)>, Rejection> {
    let catalog = app.node.catalog.read();
    let principal = app.topics.reader.principal(caller, &catalog)?;
    let is_in_scope =
        |topic: &Topic| principal.scope_allows(Right::Monitor, Some(topic.spec.name.as_str()));
    let topics =
        Vec::from_iter(catalog.all_topics().filter(|it| !it.id.is_journal() && is_in_scope(it)));
    add_topics(
        &topics,
        topics.len() <= app.config.metrics_subscriptions,
        app.topics.reader.now(),
        registry,
    );
    let refused = register_family::<Counter>(
        registry,
        "topic_refused",
        "Events that this node did not acknowledge, by cause",
    );
    let mut refusals = app.ingest_metrics.by_topic.lock();
    refusals.retain(|(topic, _), _| catalog.topic(*topic).is_some());
    for (topic, cause) in topics.iter().flat_map(|topic| CAUSES.map(|cause| (topic, cause))) {
        let count = refusals.get(&(topic.id, cause)).map_or(0, |it| it.count);
        if count > 0 || topics.len() <= app.config.metrics_subscriptions {
            refused
                .get_or_create(&vec![
                    ("topic", topic.spec.name.to_string()),
                    ("cause", cause.into()),
                ])
                .inc_by(count);
        }
    }
    drop(refusals);

    let all =
        topics.iter().flat_map(|topic| topic.subscriptions.values().map(move |it| (*topic, it)));
    let mut subscriptions = Vec::from_iter(all);
    add_totals(&subscriptions, registry);
    let (count, limit) = (subscriptions.len(), app.config.metrics_subscriptions);
    if count > limit {
        subscriptions.retain(is_in_trouble);
        subscriptions.sort_by_cached_key(|(topic, it)| Reverse(it.trouble(topic.retained())));
        subscriptions.truncate(limit);
    }
    let unlisted = Gauge::<i64>::default();
    unlisted.set((count - subscriptions.len()) as i64);
    registry.register(
        "subscriptions_unlisted",
        "Subscriptions that have no series of their own",
        unlisted,
    );
    add_subscriptions(&subscriptions, registry);
    let oldest = |(topic, it): &Listed| {
        it.oldest_pending(topic.retained()).filter(|_| it.backlog(topic.retained()) > 0)
    };
    Ok(subscriptions.iter().map(|it| (labels_of(it), it.0.id, oldest(it))).collect())
}

/// Machines count too, because no total says what their series do.
fn is_in_trouble((topic, it): &Listed) -> bool {
    let progress = &it.progress;
    it.state() != DeliveryState::Delivering
        || it.spec.is_machine()
        || progress.standing.error.is_some()
        || progress.counts.dead + progress.counts.expired + progress.parked.deliveries > 0
        || it.backlog(topic.retained()) > u64::from(it.spec.concurrency)
}

fn add_topics(topics: &[&Topic], lists_all: bool, now: Timestamp, registry: &mut Registry) {
    let events =
        register_family::<Counter>(registry, "topic_events", "Events that a topic has ever stored");
    let [delayed, overdue, bytes, age] = [
        ("topic_delayed", "Delayed events that are waiting to join a topic"),
        ("topic_overdue_seconds", "How long ago the first of them was due"),
        ("topic_bytes", "The size of the events that a topic keeps"),
        ("topic_oldest_seconds", "The age of the oldest event that a topic keeps"),
    ]
    .map(|(name, help)| register_family::<Gauge>(registry, name, help));
    for topic in topics {
        let labels = vec![("topic", topic.spec.name.to_string())];
        events.get_or_create(&labels).inc_by(topic.next.0);
        if topic.delayed.count > 0 || lists_all {
            delayed.get_or_create(&labels).set(topic.delayed.count as i64);
            overdue.get_or_create(&labels).set(
                topic.delayed.earliest.map_or(0, |it| now.since(it.created_at()).as_secs() as i64),
            );
        }
        bytes.get_or_create(&labels).set((topic.bytes_ever - topic.bytes_trimmed) as i64);
        let oldest = if topic.retained().is_empty() { now } else { topic.oldest };
        age.get_or_create(&labels).set(now.since(oldest).as_secs() as i64);
    }
}

/// These are gauges, because removing a subscription lowers them.
fn add_totals(subscriptions: &[Listed], registry: &mut Registry) {
    let by_state = register_family::<Gauge>(registry, "subscriptions", "Subscriptions, by state");
    for state in DeliveryState::ALL {
        let count = subscriptions.iter().filter(|(_, it)| it.state() == state).count();
        by_state.get_or_create(&vec![("state", state.as_str().into())]).set(count as i64);
    }
    let mut add_sum = |name: &str, help: &str, of: fn(&Listed) -> u64| {
        let sum = Gauge::<i64>::default();
        sum.set(subscriptions.iter().map(of).sum::<u64>() as i64);
        registry.register(name, help, sum);
    };
    add_sum("subscriptions_delivered", "Successful deliveries of all subscriptions", |(_, it)| {
        it.progress.counts.delivered
    });
    add_sum("subscriptions_expired", "Expired events of all subscriptions", |(_, it)| {
        it.progress.counts.expired
    });
    add_sum("subscriptions_dead", "Dead letters of all subscriptions", |(_, it)| {
        it.progress.counts.dead
    });
    add_sum("subscriptions_backlog", "The backlog of all subscriptions", |(topic, it)| {
        it.backlog(topic.retained())
    });
}

fn add_subscriptions(subscriptions: &[Listed], registry: &mut Registry) {
    let [delivered, expired] = [
        ("subscription_delivered", "Deliveries that have succeeded"),
        ("subscription_expired", "Events that retention removed before they were delivered"),
    ]
    .map(|(name, help)| register_family::<Counter>(registry, name, help));
    let [leased, backlog, dead, state] = [
        ("subscription_leased", "Events that workers hold"),
        ("subscription_backlog", "Deliveries that are still to be made"),
        ("subscription_dead", "Dead letters"),
        ("subscription_state", "1 for the state that a subscription is in, and 0 for the others"),
    ]
    .map(|(name, help)| register_family::<Gauge>(registry, name, help));
    let [instances, parked] = [
        ("machine_instances", "A machine's instances, by label"),
        ("machine_parked", "A machine's instances whose input has run out of retries"),
    ]
    .map(|(name, help)| register_family::<Gauge>(registry, name, help));
    for listed @ (topic, it) in subscriptions {
        let labels = labels_of(listed);
        delivered.get_or_create(&labels).inc_by(it.progress.counts.delivered);
        expired.get_or_create(&labels).inc_by(it.progress.counts.expired);
        backlog.get_or_create(&labels).set(it.backlog(topic.retained()) as i64);
        dead.get_or_create(&labels).set(it.progress.counts.dead as i64);
        if it.spec.is_pull() {
            leased.get_or_create(&labels).set(it.progress.leased() as i64);
        }
        if let Some(machine) = &it.machine {
            parked.get_or_create(&labels).set(it.parked_instances() as i64);
            for (label, count) in &machine.labels {
                instances
                    .get_or_create(&[&labels[..], &[("label", label.to_string())]].concat())
                    .set(*count as i64);
            }
        }
        for possible in DeliveryState::ALL {
            let labels = [&labels[..], &[("state", possible.as_str().into())]].concat();
            state.get_or_create(&labels).set((possible == it.state()).into());
        }
    }
}

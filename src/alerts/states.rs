//! The states of the alerts subsystem. They ask for an observation every second, and decide which
//! conditions in it deserve an alert and when an alert may be repeated. Every node checks its own
//! disk. The leader also checks its followers, the subscriptions' backlogs and the log's time.

use std::collections::BTreeMap;
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Alerts, AlertsMessage, ExpiringBacklog, FailingSubscription};
use crate::consensus::Role;
use crate::model::{Alert, NodeId, SubscriptionAlert, SubscriptionId, TopicId, limits};

/// The timer for the next observation.
const OBSERVE: &str = "look";

type Cx<'a, 'b> = &'a mut Context<'b, Alerts>;

impl Subsystem for Alerts {
    const NAME: &'static str = "alerts";
    type Message = AlertsMessage;

    fn initial(&mut self) -> Target<Self> {
        Following.into()
    }
}

/// The parent state. It checks this node's disk, and retries alerts that could not be published.
#[derive(Debug, Default)]
pub(super) struct Running {
    /// The disk is low on space, and an alert has been raised for that.
    disk_is_low: bool,
    /// The alerts to publish again after the next observation.
    unsent: Vec<Alert>,
}

impl State<Alerts> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.start_timer(OBSERVE, limits::ALERT_CHECK_INTERVAL);
    }

    fn handle(&mut self, event: Event<AlertsMessage>, cx: Cx) -> Outcome<Alerts> {
        match event {
            Message(AlertsMessage::Role(Role::Leading { .. })) => return goto(Leading::default()),
            Message(AlertsMessage::Role(_)) => return goto(Following),
            Message(AlertsMessage::PublishFailed(alert)) => self.unsent.push(alert),
            Message(AlertsMessage::Observed(observation)) => {
                self.unsent.drain(..).for_each(|alert| cx.subsystem.io.raise(alert));
                if let Some((free, total)) = observation.disk_space {
                    let threshold = limits::LOW_DISK_BYTES.min(total / 10);
                    if free < threshold && !self.disk_is_low {
                        cx.subsystem.io.raise(Alert::DiskLow {
                            node: cx.subsystem.node,
                            free,
                            total,
                        });
                    }
                    // Recovery needs a quarter more than the threshold, so that free space which
                    // hovers around it raises only one alert.
                    self.disk_is_low =
                        free < if self.disk_is_low { threshold + threshold / 4 } else { threshold };
                }
                cx.start_timer(OBSERVE, limits::ALERT_CHECK_INTERVAL);
            }
            Timer(OBSERVE) => cx.subsystem.io.observe(false),
            other => return Parent(other),
        }
        Handled
    }
}

/// This node is not the leader.
#[derive(Debug)]
pub(super) struct Following;

impl State<Alerts> for Following {
    type Parent = Running;
}

#[derive(Debug, Default)]
pub(super) struct Leading {
    /// For each follower that does not answer, the number of observations in a row that showed it.
    silent: BTreeMap<NodeId, u32>,
    /// What has been reported for each subscription. `None` until the first observation, whose
    /// counts of expired events are taken as already reported.
    sent_alerts: Option<BTreeMap<SubscriptionId, SentAlerts>>,
    /// The alert about the log's time is not repeated before this time, on the monotonic clock.
    time_quiet_until: Duration,
    /// The same for each subscription that has been reported as failing.
    failing_quiet_until: BTreeMap<SubscriptionId, Duration>,
    /// When to raise the alert for each overdue topic. A new leader first has time to catch up after an outage.
    overdue_alert_at: BTreeMap<TopicId, Duration>,
}

#[derive(Debug, Default)]
struct SentAlerts {
    /// The subscription's count of expired events when that was last reported.
    expired: u64,
    /// The monotonic times before which the `Expiring` and the `Expired` alert are not repeated.
    quiet_until: [Duration; 2],
}

impl Leading {
    /// Raises an alert when a follower has been silent for long enough, and when it answers again.
    fn review_peers(&mut self, peers: &[(NodeId, String, bool)], alerts: &Alerts) {
        let previous = std::mem::take(&mut self.silent);
        for (node, name, answers) in peers {
            let silent_count = previous.get(node).copied().unwrap_or(0);
            if !answers {
                self.silent.insert(*node, silent_count.saturating_add(1));
            }
            match answers {
                false if silent_count + 1 == limits::LOST_AFTER_SECONDS => {
                    alerts.io.raise(Alert::NodeLost(*node, name.clone()))
                }
                true if silent_count >= limits::LOST_AFTER_SECONDS => {
                    alerts.io.raise(Alert::NodeBack(*node, name.clone()))
                }
                _ => {}
            }
        }
    }

    /// Raises an alert for each subscription that has been failing for longer than one quick retry would take.
    fn review_failing(&mut self, failing: &[FailingSubscription], alerts: &Alerts, now: Duration) {
        self.failing_quiet_until.retain(|_, until| now < *until);
        for it in failing.iter().filter(|it| it.duration >= limits::FAILING_ALERT_AFTER) {
            self.failing_quiet_until.entry(it.id).or_insert_with(|| {
                alerts.io.raise(it.alert.clone());
                now + limits::ALERT_REPEAT_INTERVAL
            });
        }
    }

    fn review_overdue(
        &mut self,
        overdue: &BTreeMap<TopicId, Alert>,
        alerts: &Alerts,
        now: Duration,
    ) {
        self.overdue_alert_at.retain(|topic, _| overdue.contains_key(topic));
        for (topic, alert) in overdue {
            let at =
                self.overdue_alert_at.entry(*topic).or_insert(now + limits::FAILING_ALERT_AFTER);
            if now >= *at {
                alerts.io.raise(alert.clone());
                *at = now + limits::ALERT_REPEAT_INTERVAL;
            }
        }
    }

    /// Raises alerts about events that are about to expire or have newly expired, undelivered.
    fn review_backlogs(&mut self, backlogs: &[ExpiringBacklog], alerts: &Alerts, now: Duration) {
        let known = self.sent_alerts.get_or_insert_with(|| {
            backlogs
                .iter()
                .map(|it| (it.id, SentAlerts { expired: it.expired, ..SentAlerts::default() }))
                .collect()
        });
        let mut previous = std::mem::take(known);
        for backlog in backlogs {
            let sent =
                known.entry(backlog.id).or_insert(previous.remove(&backlog.id).unwrap_or_default());
            let newly_expired = (backlog.expired > sent.expired)
                .then(|| SubscriptionAlert::Expired(backlog.expired - sent.expired));
            for (alert, quiet_until) in
                [backlog.expiring.map(SubscriptionAlert::Expiring), newly_expired]
                    .into_iter()
                    .zip(&mut sent.quiet_until)
            {
                let Some(alert) = alert.filter(|_| now >= *quiet_until) else { continue };
                sent.expired = if let SubscriptionAlert::Expired(_) = alert {
                    backlog.expired
                } else {
                    sent.expired
                };
                *quiet_until = now + limits::ALERT_REPEAT_INTERVAL;
                alerts.io.raise(Alert::Subscription {
                    topic: backlog.topic.clone(),
                    subscription: backlog.name.clone(),
                    owner: backlog.owner.clone(),
                    alert,
                });
            }
        }
        // Remember a subscription that is no longer listed until its `Expiring` alert may be
        // repeated.
        known.extend(previous.into_iter().filter(|(_, it)| it.quiet_until[0] > now));
    }
}

impl State<Alerts> for Leading {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.observe(true);
    }

    fn handle(&mut self, event: Event<AlertsMessage>, cx: Cx) -> Outcome<Alerts> {
        match &event {
            Timer(OBSERVE) => {
                cx.subsystem.io.observe(true);
                return Handled;
            }
            // A partial observation would make every earlier loss look new at the next one.
            Message(AlertsMessage::Observed(observation)) if !observation.is_partial => {
                self.review_peers(&observation.peers, cx.subsystem);
                self.review_backlogs(&observation.backlogs, cx.subsystem, cx.now());
                self.review_failing(&observation.failing, cx.subsystem, cx.now());
                self.review_overdue(&observation.overdue, cx.subsystem, cx.now());
                if let Some(time) =
                    observation.time_ahead.filter(|_| cx.now() >= self.time_quiet_until)
                {
                    self.time_quiet_until = cx.now() + limits::ALERT_REPEAT_INTERVAL;
                    cx.subsystem.io.raise(Alert::LogTimeAhead(time));
                }
            }
            _ => {}
        }
        Parent(event)
    }
}

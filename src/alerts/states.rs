//! What is worth an alert, and how often.

use std::collections::BTreeMap;
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Alerts, AlertsMessage, ExpiringBacklog};
use crate::consensus::Role;
use crate::model::{Alert, NodeId, SubscriptionAlert, SubscriptionId, limits};

const LOOK: &str = "look";

type Cx<'a, 'b> = &'a mut Context<'b, Alerts>;

impl Subsystem for Alerts {
    const NAME: &'static str = "alerts";
    type Message = AlertsMessage;

    fn initial(&mut self) -> Target<Self> {
        Following.into()
    }
}

/// Every node watches its own disk.
#[derive(Debug, Default)]
pub(super) struct Running {
    disk_is_low: bool,
    unsent: Vec<Alert>,
}

impl State<Alerts> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.start_timer(LOOK, limits::ALERT_CHECK_INTERVAL);
    }

    fn handle(&mut self, event: Event<AlertsMessage>, cx: Cx) -> Outcome<Alerts> {
        match event {
            Message(AlertsMessage::Role(Role::Leading { .. })) => return goto(Leading::default()),
            Message(AlertsMessage::Role(_)) => return goto(Following),
            Message(AlertsMessage::Unsent(alert)) => self.unsent.push(alert),
            Message(AlertsMessage::Looked(sight)) => {
                self.unsent.drain(..).for_each(|alert| cx.subsystem.lookout.raise(alert));
                if let Some((free, total)) = sight.space {
                    let low = limits::LOW_DISK_BYTES.min(total / 10);
                    if free < low && !self.disk_is_low {
                        cx.subsystem.lookout.raise(Alert::DiskLow {
                            node: cx.subsystem.node,
                            free,
                            total,
                        });
                    }
                    // A disk that hovers at the mark is told of once.
                    self.disk_is_low = free < if self.disk_is_low { low + low / 4 } else { low };
                }
                cx.start_timer(LOOK, limits::ALERT_CHECK_INTERVAL);
            }
            Timer(LOOK) => cx.subsystem.lookout.look(false),
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Following;

impl State<Alerts> for Following {
    type Parent = Running;
}

#[derive(Debug, Default)]
pub(super) struct Leading {
    /// For how many looks in a row.
    silent: BTreeMap<NodeId, u32>,
    /// `None` until the first look, which only learns what had expired before.
    told: Option<BTreeMap<SubscriptionId, SentAlerts>>,
    /// Until when there is no further alert about the log's time.
    time_quiet_until: Duration,
}

#[derive(Debug, Default)]
struct SentAlerts {
    expired: u64,
    /// Until when there is no further alert of events that are expiring, and of expired ones.
    quiet_until: [Duration; 2],
}

impl Leading {
    fn review_peers(&mut self, peers: &[(NodeId, String, bool)], alerts: &Alerts) {
        let before = std::mem::take(&mut self.silent);
        for (node, name, answers) in peers {
            let looks = before.get(node).copied().unwrap_or(0);
            if !answers {
                self.silent.insert(*node, looks.saturating_add(1));
            }
            match answers {
                false if looks + 1 == limits::LOST_AFTER_SECONDS => {
                    alerts.lookout.raise(Alert::NodeLost(*node, name.clone()))
                }
                true if looks >= limits::LOST_AFTER_SECONDS => {
                    alerts.lookout.raise(Alert::NodeBack(*node, name.clone()))
                }
                _ => {}
            }
        }
    }

    fn review_arrears(&mut self, all: &[ExpiringBacklog], alerts: &Alerts, now: Duration) {
        let known = self.told.get_or_insert_with(|| {
            all.iter()
                .map(|it| (it.id, SentAlerts { expired: it.expired, ..SentAlerts::default() }))
                .collect()
        });
        let mut before = std::mem::take(known);
        for it in all {
            let told = known.entry(it.id).or_insert(before.remove(&it.id).unwrap_or_default());
            let lost = (it.expired > told.expired)
                .then(|| SubscriptionAlert::Expired(it.expired - told.expired));
            for (news, quiet_until) in [it.expiring.map(SubscriptionAlert::Expiring), lost]
                .into_iter()
                .zip(&mut told.quiet_until)
            {
                let Some(news) = news.filter(|_| now >= *quiet_until) else { continue };
                told.expired = if let SubscriptionAlert::Expired(_) = news {
                    it.expired
                } else {
                    told.expired
                };
                *quiet_until = now + limits::ALERT_REPEAT_INTERVAL;
                alerts.lookout.raise(Alert::Subscription {
                    topic: it.topic.clone(),
                    subscription: it.name.clone(),
                    alert: news,
                });
            }
        }
        known.extend(before.into_iter().filter(|(_, it)| it.quiet_until[0] > now));
    }
}

impl State<Alerts> for Leading {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.lookout.look(true);
    }

    fn handle(&mut self, event: Event<AlertsMessage>, cx: Cx) -> Outcome<Alerts> {
        match &event {
            Timer(LOOK) => {
                cx.subsystem.lookout.look(true);
                return Handled;
            }
            Message(AlertsMessage::Looked(sight)) => {
                self.review_peers(&sight.peers, cx.subsystem);
                self.review_arrears(&sight.arrears, cx.subsystem, cx.now());
                if let Some(time) = sight.time_ahead.filter(|_| cx.now() >= self.time_quiet_until) {
                    self.time_quiet_until = cx.now() + limits::ALERT_REPEAT_INTERVAL;
                    cx.subsystem.lookout.raise(Alert::LogTimeAhead(time));
                }
            }
            _ => {}
        }
        Parent(event)
    }
}

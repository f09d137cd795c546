//! Alerts for operators, and their JSON form. Each alert is stored as an event of the built-in
//! topic `_alerts`, which operators can subscribe to like any other topic.

use serde_json::{Value, json};

use super::{Caller, EventId, Method, Name, NodeId, Offset, RecordBuilder, Timestamp, TopicId};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Alert {
    Subscription {
        topic: Name,
        subscription: Name,
        owner: Option<Name>,
        alert: SubscriptionAlert,
    },
    /// A node has stopped answering. The string is its name.
    NodeLost(NodeId, String),
    /// A lost node answers again. The string is its name.
    NodeBack(NodeId, String),
    /// A node is low on disk space. Both sizes are in bytes.
    DiskLow {
        node: NodeId,
        free: u64,
        total: u64,
    },
    /// The log's time, given here, is far ahead of the leader's clock.
    LogTimeAhead(Timestamp),
    /// A topic has a delayed event or a run of a schedule that was due at this time, and is not stored yet.
    Overdue(Name, Timestamp),
}

/// What happened to one subscription.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SubscriptionAlert {
    /// The subscriber is down. Holds the last attempt's error.
    Down(Option<String>),
    /// The oldest pending event, at this offset, has failed, and nothing has succeeded since. Also holds the
    /// last attempt's error.
    Failing(Option<Offset>, Option<String>),
    /// The subscriber is up again.
    Back,
    /// The subscriber answered with this status, which is in `retry.disable_on`.
    Disabled(u16),
    /// These events have become dead letters.
    Dead(Vec<Offset>),
    /// These inputs of a machine have run out of retries, so their instances are parked.
    Parked(Vec<Offset>),
    /// The subscriber has rejected these events, and their callers were not told.
    Rejected(Vec<Offset>),
    /// The answers to this many events could not be published to their `Nightdesk-Reply-To`.
    RepliesRefused(u64),
    /// Undelivered events are near the end of their retention. Holds the oldest one's offset.
    Expiring(Offset),
    /// This many events expired before they were delivered.
    Expired(u64),
    /// The subscription's actor has panicked.
    Crashed,
    /// A sender's credential was left out of a delivery, for the first time.
    CredentialsWithheld,
}

impl Alert {
    /// Returns the `type`, `text` and `data` fields of the alert's body.
    fn describe(&self) -> (&'static str, String, Value) {
        let Alert::Subscription { topic, subscription, owner, alert: news } = self else {
            return match self {
                Alert::NodeLost(node, name) => (
                    "node.lost",
                    format!("the node {name} does not answer"),
                    json!({ "node": node, "name": name }),
                ),
                Alert::NodeBack(node, name) => (
                    "node.back",
                    format!("the node {name} is back"),
                    json!({ "node": node, "name": name }),
                ),
                Alert::DiskLow { node, free, total } => {
                    let data = json!({ "node": node, "free_bytes": free, "total_bytes": total });
                    (
                        "disk.low",
                        format!("the disk of the node {node} has {} MiB left", free >> 20),
                        data,
                    )
                }
                Alert::LogTimeAhead(time) => (
                    "clock.ahead",
                    format!(
                        "the log's time, {time}, is ahead of the leader's clock; if the clock is right, run `nightdesk cluster reset-clock`"
                    ),
                    json!({ "log_time": time.to_string() }),
                ),
                Alert::Overdue(topic, due) => (
                    "events.overdue",
                    format!(
                        "{topic}: a delayed or scheduled event that was due at {due} has not joined the topic"
                    ),
                    json!({ "topic": topic, "due_at": due.to_string() }),
                ),
                Alert::Subscription { .. } => Default::default(),
            };
        };
        let (kind, text, mut data) = match news {
            SubscriptionAlert::Down(error) => {
                ("subscriber.down", "its subscriber is down".into(), json!({ "error": error }))
            }
            SubscriptionAlert::Failing(offset, error) => (
                "subscription.failing",
                "its oldest pending event has failed, and nothing has been delivered since".into(),
                json!({ "offset": offset, "error": error }),
            ),
            SubscriptionAlert::Back => ("subscriber.back", "its subscriber is back".into(), json!({})),
            SubscriptionAlert::Disabled(status) => (
                "subscription.disabled",
                format!("it is disabled, because its subscriber answered {status}"),
                json!({ "status": status }),
            ),
            SubscriptionAlert::Dead(offsets) => (
                "dead_letter",
                format!("new dead letters: {}", offsets.len()),
                json!({ "offsets": offsets }),
            ),
            SubscriptionAlert::Parked(offsets) => (
                "instance.parked",
                format!("instances that are parked, because an input has run out of retries: {}", offsets.len()),
                json!({ "offsets": offsets }),
            ),
            SubscriptionAlert::Rejected(offsets) => (
                "events.rejected",
                format!("events that were acknowledged and then rejected: {}", offsets.len()),
                json!({ "offsets": offsets }),
            ),
            SubscriptionAlert::RepliesRefused(count) => (
                "reply.refused",
                format!("answers that could not be published, because the token, the topic, its max_body or a quota no longer allows it: {count}"),
                json!({ "count": count }),
            ),
            SubscriptionAlert::Crashed => ("subscription.crashed", "its delivery has panicked, and is being restarted".into(), json!({})),
            SubscriptionAlert::CredentialsWithheld => ("subscription.credentials_withheld", "senders' Authorization and Cookie headers are not sent to it, unless the topic sets share_credentials".into(), json!({})),
            SubscriptionAlert::Expiring(offset) => (
                "events.expiring",
                "undelivered events are near the end of their retention".into(),
                json!({ "offset": offset }),
            ),
            SubscriptionAlert::Expired(count) => (
                "events.expired",
                format!("events that expired undelivered: {count}"),
                json!({ "count": count }),
            ),
        };
        (data["topic"], data["subscription"]) = (json!(topic), json!(subscription));
        data["owner"] = json!(owner);
        (kind, format!("{topic}/{subscription}: {text}"), data)
    }

    /// The event's JSON body. `type`, `timestamp` and `data` follow Standard Webhooks. Chat
    /// services display `text`.
    pub(crate) fn body(&self, now: Timestamp) -> String {
        let (kind, text, data) = self.describe();
        json!({ "type": kind, "timestamp": now.to_string(), "text": text, "data": data })
            .to_string()
    }

    /// Encodes the alert as a record for `_alerts`. `random` goes into the event's id.
    pub(crate) fn record(&self, now: Timestamp, random: u64) -> Vec<u8> {
        let mut record = RecordBuilder::new(TopicId::ALERTS, Caller::HOST, Method::Post, "", None);
        record.header("content-type", b"application/json");
        record.body(self.body(now).as_bytes());
        record.finish(EventId::new(now.0 * 1000, random), None)
    }
}

//! Words each change of settings as a sentence, for the audit topic. A sentence names fields, and never their
//! values, which may be secrets.

use std::ops::Range;

use serde_json::json;

use super::difference::{FieldChange, between_schedules, between_subscriptions, between_topics};
use crate::catalog::{Catalog, Change, PasswordChange, Subscription, SubscriptionAction, Token};
use crate::model::Offset;

/// "created the topic t", or "changed retention and ack of the topic t". `changed` is `None` if it is new.
fn created_or_changed(thing: String, changed: Option<Vec<String>>) -> String {
    match changed.as_deref() {
        None => format!("created {thing}"),
        Some([]) => format!("saved {thing} unchanged"),
        Some([only]) => format!("changed {only} of {thing}"),
        Some([others @ .., last]) => format!("changed {} and {last} of {thing}", others.join(", ")),
    }
}

/// What `change` does to `catalog`, as the part of a sentence that follows who does it.
pub(super) fn predicate(change: &Change, catalog: &Catalog) -> String {
    let (topic, name) = change.names();
    let subscription = format!("the subscription {topic}/{name}");
    let names = |fields: Vec<FieldChange>| Vec::from_iter(fields.into_iter().map(|it| it.field));
    let old_topic = catalog.topic_named(&topic);
    match change {
        Change::Found { .. } => "founded the cluster".into(),
        Change::Regain { .. } => "issued a new token for the user admin".into(),
        Change::PutUser { spec, password, .. } => {
            let changed = catalog.users().get(&spec.name).map(|old| {
                let role =
                    format!("the role (to {})", json!(spec.role).as_str().unwrap_or_default());
                let fields = [
                    (&*role, old.spec.role != spec.role),
                    ("the password", *password != PasswordChange::Kept),
                    ("the public key", old.spec.public_key != spec.public_key),
                    ("the quota", old.spec.quota != spec.quota),
                ];
                fields.into_iter().filter(|it| it.1).map(|it| it.0.into()).collect()
            });
            created_or_changed(format!("the user {name}"), changed)
        }
        Change::DeleteUser { .. } => format!("deleted the user {name}"),
        Change::MakeToken { token: Token { name: Some(purpose), .. }, .. } => {
            format!("created the token {purpose:?} for {name}")
        }
        Change::MakeToken { .. } => "logged in".into(),
        Change::RevokeToken { id } => match catalog.token(*id) {
            Some(Token { name: Some(purpose), user, .. }) => {
                format!("revoked the token {purpose:?} of {user}")
            }
            Some(Token { user, .. }) => format!("ended a session of {user}"),
            None => format!("revoked the credential {}", id.0),
        },
        Change::PutTopic { spec, .. } => created_or_changed(
            format!("the topic {topic}"),
            old_topic.map(|it| names(between_topics(&it.spec, spec))),
        ),
        Change::DeleteTopic { .. } => format!("deleted the topic {topic}"),
        Change::EraseEvent { offset, .. } => format!("erased event {offset} of the topic {topic}"),
        Change::PutSubscription { spec, owner, spare, .. } => {
            let old = old_topic.and_then(|it| it.subscriptions.get(&spec.name));
            match owner.as_ref().filter(|it| old.is_none_or(|old| old.owner.as_ref() != Some(it))) {
                Some(owner) if old.is_some() => format!("handed {subscription} to {owner}"),
                Some(owner) => format!("created {subscription} for {owner}"),
                None => {
                    let changed = |old: &Subscription| {
                        names(between_subscriptions(&old.spec, spec))
                            .into_iter()
                            .chain((!spare).then(|| "the secret".into()))
                            .collect()
                    };
                    created_or_changed(subscription, old.map(changed))
                }
            }
        }
        Change::PutSchedule { spec, .. } => {
            let old = old_topic.and_then(|it| catalog.schedules().get(it.id, &spec.name));
            created_or_changed(
                format!("the schedule {topic}/{name}"),
                old.map(|it| names(between_schedules(&it.spec, spec))),
            )
        }
        Change::DeleteSchedule { .. } => format!("deleted the schedule {topic}/{name}"),
        Change::ControlSchedule { resume_at: None, .. } => {
            format!("paused the schedule {topic}/{name}")
        }
        Change::ControlSchedule { .. } => format!("resumed the schedule {topic}/{name}"),
        Change::PutInstance { change, .. } => format!(
            "{} an instance of {subscription}",
            if change.new.is_some() { "changed" } else { "deleted" }
        ),
        Change::DeleteSubscription { .. } => format!("deleted {subscription}"),
        Change::RotateSecret { .. } => format!("rotated the secret of {subscription}"),
        Change::ControlSubscription { action, .. } => {
            let events = |runs: &[Range<Offset>]| match runs {
                [run] if run.end == run.start.plus(1) => format!("event {}", run.start),
                [run] => format!("the events {} to {}", run.start, run.end.0.saturating_sub(1)),
                runs => {
                    format!("{} events", runs.iter().map(|it| it.end.since(it.start)).sum::<u64>())
                }
            };
            match action {
                SubscriptionAction::ReportRefusedReplies(_) => {
                    format!("raised an alert for {subscription}")
                }
                SubscriptionAction::Pause => format!("paused {subscription}"),
                SubscriptionAction::Resume => format!("resumed {subscription}"),
                SubscriptionAction::RetryNow => {
                    format!("retried the waiting events of {subscription}")
                }
                SubscriptionAction::RetryEvent(offset) => {
                    format!("retried event {offset} at {subscription}")
                }
                SubscriptionAction::Replay(runs) => {
                    format!("replayed {} to {subscription}", events(runs))
                }
                SubscriptionAction::ReplayDead => {
                    format!("replayed the dead letters of {subscription}")
                }
                SubscriptionAction::Cancel(runs) => {
                    format!("cancelled {} at {subscription}", events(runs))
                }
                SubscriptionAction::CancelDead => {
                    format!("cancelled the dead letters of {subscription}")
                }
            }
        }
    }
}

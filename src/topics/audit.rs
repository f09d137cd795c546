//! Builds the events of the built-in topic `_audit`, which records each change of settings and who
//! made it. An audit event must never contain a secret, so each one is masked or left out here.

use serde_json::{Value, json};

use super::audit_text::predicate;
use super::difference::{masked_subscription, masked_topic};
use super::{CatalogReader, Publisher, Rejection};
use crate::catalog::{Change, PasswordChange, SubscriptionAction};
use crate::model::{Caller, EventId, Method, RecordBuilder, TopicId};

/// Returns the audit event's `type` and `data` fields.
fn describe(change: &Change) -> (&'static str, Value) {
    let subscription_data = |topic, name| json!({ "topic": topic, "subscription": name });
    match change {
        Change::Found { cluster, .. } => ("cluster.found", json!({ "cluster": cluster })),
        Change::Regain { .. } => ("admin.regain", json!({})),
        Change::PutUser { spec, password, .. } => (
            "user.put",
            json!({ "settings": spec, "password_changed": *password != PasswordChange::Kept }),
        ),
        Change::DeleteUser { name, .. } => ("user.delete", json!({ "name": name })),
        Change::MakeToken { token, .. } if token.name.is_none() => {
            ("session.create", json!({ "user": token.user }))
        }
        Change::MakeToken { token, .. } => (
            "token.create",
            json!({ "user": token.user, "name": token.name, "scope": token.scope }),
        ),
        Change::RevokeToken { id } => ("token.revoke", json!({ "id": id.0.to_string() })),
        Change::PutTopic { spec, .. } => {
            ("topic.put", json!({ "topic": spec.name, "settings": masked_topic(spec) }))
        }
        Change::DeleteTopic { name, .. } => ("topic.delete", json!({ "topic": name })),
        Change::EraseEvent { topic, offset, .. } => {
            ("event.erase", json!({ "topic": topic, "offset": offset }))
        }
        Change::PutSubscription { topic, spec, owner, .. } => {
            // A credential for the subscriber may be in a header, or in the URL's path or query.
            let mut settings = masked_subscription(spec);
            if !spec.url.is_absent() {
                settings["url"] = json!(spec.url.origin());
            }
            (
                "subscription.put",
                json!({ "topic": topic, "subscription": spec.name, "settings": settings, "owner": owner }),
            )
        }
        // A schedule's event may hold secrets.
        Change::PutSchedule { topic, spec, .. } => (
            "schedule.put",
            json!({ "topic": topic, "schedule": spec.name, "cron": spec.cron, "every": spec.every, "time_zone": spec.time_zone }),
        ),
        Change::DeleteSchedule { topic, name, .. } => {
            ("schedule.delete", json!({ "topic": topic, "schedule": name }))
        }
        Change::ControlSchedule { topic, name, resume_at, .. } => (
            if resume_at.is_some() { "schedule.resume" } else { "schedule.pause" },
            json!({ "topic": topic, "schedule": name }),
        ),
        // Neither the key nor the state is recorded, because the audit topic would outlast their erasure.
        Change::PutInstance { topic, name, change, .. } => (
            if change.new.is_some() { "instance.put" } else { "instance.delete" },
            subscription_data(topic, name),
        ),
        Change::DeleteSubscription { topic, name, .. } => {
            ("subscription.delete", subscription_data(topic, name))
        }
        Change::RotateSecret { topic, name, .. } => {
            ("subscription.rotate-secret", subscription_data(topic, name))
        }
        Change::ControlSubscription { topic, name, action } => {
            let kind = match action {
                SubscriptionAction::ReportRefusedReplies(_) => "subscription.alert",
                SubscriptionAction::Pause => "subscription.pause",
                SubscriptionAction::Resume => "subscription.resume",
                SubscriptionAction::RetryNow | SubscriptionAction::RetryEvent(_) => {
                    "subscription.retry-now"
                }
                SubscriptionAction::Cancel(_) | SubscriptionAction::CancelDead => {
                    "subscription.cancel"
                }
                SubscriptionAction::Replay(_) | SubscriptionAction::ReplayDead => {
                    "subscription.replay"
                }
            };
            (kind, subscription_data(topic, name))
        }
    }
}

/// The JSON body of an audit event. `user` and `credential` are null if `by` is not a token. The sentence in
/// `text` starts with that user, or else with `otherwise`.
fn audit_body(
    reader: &CatalogReader,
    by: Caller,
    otherwise: &str,
    (kind, data): (&str, Value),
    predicate: &str,
) -> String {
    let user = reader.catalog().token(by).map(|it| it.user.clone());
    let credential = user.as_ref().map(|_| by.0.to_string());
    let (now, text) = (
        reader.now().to_string(),
        format!("{} {predicate}", user.as_ref().map_or(otherwise, |it| it.as_str())),
    );
    json!({ "type": kind, "timestamp": now, "text": text, "user": user, "credential": credential, "data": data }).to_string()
}

/// Encodes the audit event for a change. The event goes in the same log entry as the change, so
/// neither is stored without the other.
pub(super) fn audit_record(
    reader: &CatalogReader,
    id: EventId,
    by: Caller,
    change: &Change,
) -> Vec<u8> {
    let predicate = predicate(change, &reader.catalog());
    // A login has no credential yet.
    let otherwise =
        if let Change::MakeToken { token, .. } = change { token.user.as_str() } else { "the node" };
    let mut record = RecordBuilder::new(TopicId::AUDIT, by, Method::Post, "", None);
    record.header("content-type", b"application/json");
    record.body(audit_body(reader, by, otherwise, describe(change), &predicate).as_bytes());
    record.finish(id, None)
}

/// Records an operator's actions that do not change the catalog, such as taking a backup.
pub(crate) struct AuditLog {
    pub(super) reader: CatalogReader,
    pub(super) publisher: Publisher,
}

impl AuditLog {
    /// `predicate` is the part of the sentence that follows the caller's name.
    pub(crate) async fn record(
        &self,
        by: Caller,
        kind: &str,
        data: Value,
        predicate: &str,
    ) -> Result<(), Rejection> {
        self.publisher
            .publish_json(
                "_audit",
                &audit_body(&self.reader, by, "the node", (kind, data), predicate),
            )
            .await
    }
}

//! What the audit topic is told. Nothing here may hold a secret.

use serde_json::{Value, json};

use super::{AuditRecord, CatalogReader, Publisher, Rejection};
use crate::catalog::{Change, PasswordChange, SubscriptionAction};
use crate::model::{Caller, EventId, Method, RecordBuilder, Secret, TopicId};

fn describe(change: &Change) -> (&'static str, Value) {
    let of = |topic, name| json!({ "topic": topic, "subscription": name });
    match change {
        Change::Found { cluster, .. } => ("cluster.found", json!({ "cluster": cluster })),
        Change::Regain { .. } => ("admin.regain", json!({})),
        Change::PutUser { spec, password, .. } => (
            "user.put",
            json!({ "settings": spec, "password_changed": *password != PasswordChange::Kept }),
        ),
        Change::DeleteUser { name } => ("user.delete", json!({ "name": name })),
        Change::MakeToken { token, .. } if token.name.is_none() => {
            ("session.create", json!({ "user": token.user }))
        }
        Change::MakeToken { token, .. } => (
            "token.create",
            json!({ "user": token.user, "name": token.name, "scope": token.scope }),
        ),
        Change::RevokeToken { id } => ("token.revoke", json!({ "id": id.0.to_string() })),
        Change::PutTopic { spec, .. } => {
            let mut settings = json!(spec);
            settings["accept"] = json!(spec.accept.clone().masked());
            ("topic.put", json!({ "topic": spec.name, "settings": settings }))
        }
        Change::DeleteTopic { name } => ("topic.delete", json!({ "topic": name })),
        Change::PutSubscription { topic, spec, .. } => {
            // A subscriber's credential may be in a header, or anywhere after its host.
            let mut shown = spec.clone();
            shown.headers.values_mut().for_each(|value| *value = Secret::MASK.into());
            shown.filter = shown.filter.map(crate::model::Filter::masked);
            let mut settings = json!(shown);
            settings["url"] = json!(spec.url.origin());
            (
                "subscription.put",
                json!({ "topic": topic, "subscription": spec.name, "settings": settings }),
            )
        }
        Change::DeleteSubscription { topic, name } => ("subscription.delete", of(topic, name)),
        Change::RotateSecret { topic, name, .. } => ("subscription.rotate-secret", of(topic, name)),
        Change::Steer { topic, name, errand } => {
            let kind = match errand {
                SubscriptionAction::Pause => "subscription.pause",
                SubscriptionAction::Resume => "subscription.resume",
                SubscriptionAction::RetryNow => "subscription.retry-now",
                SubscriptionAction::Replay(_) | SubscriptionAction::ReplayDead => {
                    "subscription.replay"
                }
            };
            (kind, of(topic, name))
        }
    }
}

fn audit_body(reader: &CatalogReader, by: Caller, kind: &str, data: Value) -> String {
    let user = reader.catalog().token(by).map(|it| it.user.clone());
    let credential = user.as_ref().map(|_| by.0.to_string());
    let now = reader.now().to_string();
    json!({ "type": kind, "timestamp": now, "user": user, "credential": credential, "data": data })
        .to_string()
}

/// The audit event for a change. It is stored in the same entry as the change, or not at all.
pub(super) fn audit_record(
    reader: &CatalogReader,
    id: EventId,
    by: Caller,
    change: &Change,
) -> AuditRecord {
    let (kind, data) = describe(change);
    let mut record = RecordBuilder::new(TopicId::AUDIT, by, Method::Post, "", None);
    record.header("content-type", b"application/json");
    record.body(audit_body(reader, by, kind, data).as_bytes());
    AuditRecord(record.finish(id, None))
}

/// Records an operator's actions that do not change the catalog, such as taking a backup.
pub(crate) struct AuditLog {
    pub(super) reader: CatalogReader,
    pub(super) publisher: Publisher,
}

impl AuditLog {
    pub(crate) async fn record(
        &self,
        by: Caller,
        kind: &str,
        data: Value,
    ) -> Result<(), Rejection> {
        self.publisher.publish_json("_audit", &audit_body(&self.reader, by, kind, data)).await
    }
}

//! What the audit topic is told. Nothing here may hold a secret.

use serde_json::{Value, json};

use super::{Desk, EventSource, Rejection};
use crate::catalog::{Change, PasswordChange, SubscriptionAction};
use crate::model::{Caller, Method, RecordBuilder, Secret, Timestamp, TopicId};

/// A record.
pub(super) struct AuditRecord(pub(super) Vec<u8>);

impl std::fmt::Debug for AuditRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("_")
    }
}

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

impl Desk {
    fn audit_body(&self, by: Caller, kind: &str, data: Value) -> String {
        let (user, now) = (
            self.store.catalog().token(by).map(|it| it.user.clone()),
            Timestamp::from(self.clock.wall()),
        );
        let credential = user.as_ref().map(|_| by.0.to_string());
        json!({ "type": kind, "timestamp": now.to_string(), "user": user, "credential": credential, "data": data }).to_string()
    }

    /// It is stored with the change, or not at all.
    pub(super) fn audit_of(&self, by: Caller, change: &Change) -> AuditRecord {
        let ((kind, data), mut record) =
            (describe(change), RecordBuilder::new(TopicId::AUDIT, by, Method::Post, "", None));
        record.header("content-type", b"application/json");
        record.body(self.audit_body(by, kind, data).as_bytes());
        AuditRecord(record.finish(self.new_id(), None))
    }

    /// For what is not a change of the catalog.
    pub(crate) async fn audit(&self, by: Caller, kind: &str, data: Value) -> Result<(), Rejection> {
        self.publish_json("_audit", &self.audit_body(by, kind, data)).await
    }

    /// As the node itself.
    pub(crate) async fn publish_json(&self, topic: &str, body: &str) -> Result<(), Rejection> {
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.method = http::Method::POST;
        head.headers
            .insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        let mut intake = self.admit(topic, "", &head, EventSource::Host).await?;
        intake.add(body.as_bytes()).await?;
        intake.submit().await.map(drop)
    }
}

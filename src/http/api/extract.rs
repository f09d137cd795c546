//! Makes the subsystems' handles into axum extractors, so that a handler can take them as
//! arguments.
//!
//! The handles come from the `AppState` that `authorize.rs` puts in the request, so each is
//! confined to the topic on which the caller's permission was checked. On a route that skipped that
//! check, extraction fails with 401.

use axum::extract::FromRequestParts;
use http::request::Parts;

use super::subscription_view::SubscriptionViewer;
use crate::delivery::workers::WorkerGateway;
use crate::http::AppState;
use crate::http::problem::{ApiResult, Problem};
use crate::topics::{
    AuditLog, CatalogReader, ChangeWriter, DelayedEvents, DeliveryHistory, EventReader,
    InstanceAdmin, ManifestApplier, Rejection, ScheduleAdmin, TopicAdmin,
};
use crate::users::UserAdmin;

macro_rules! extractors {
    ($($handle:ty: $pick:expr;)+) => {$(
        impl<S: Send + Sync> FromRequestParts<S> for $handle {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
                let pick: fn(&AppState) -> Self = $pick;
                Ok(parts.extensions.get().map(pick).ok_or(Rejection::Unauthorized)?)
            }
        }
    )+};
}

extractors! {
    AuditLog: |app| app.topics.audit();
    CatalogReader: |app| app.topics.reader.clone();
    ChangeWriter: |app| app.topics.changes.clone();
    DelayedEvents: |app| app.topics.delayed();
    DeliveryHistory: |app| app.topics.history();
    EventReader: |app| app.topics.events();
    InstanceAdmin: |app| app.topics.instances();
    ManifestApplier: |app| app.topics.manifest_applier();
    ScheduleAdmin: |app| app.topics.schedules();
    SubscriptionViewer: SubscriptionViewer::new;
    TopicAdmin: |app| app.topics.topic_admin();
    UserAdmin: |app| app.users.clone();
    WorkerGateway: |app| WorkerGateway { topics: app.topics.clone(), ..WorkerGateway::clone(&app.workers) };
}

//! The handlers that act on a subscription, such as pause and replay, and that list its retries, leases and dead letters.

use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{JsonBody, LimitOption, Path, Query};
use super::subscription_view::SubscriptionViewer;
use super::subscriptions::SubscriptionPath;
use crate::catalog::SubscriptionAction;
use crate::http::problem::ApiResult;
use crate::model::{Caller, Offset, Period, Secret};
use crate::topics::{Consistency, Count, DeliveryHistory, Pending, TroubledEvent};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rotation {
    /// The new secret. It is random by default.
    secret: Option<Secret>,
    /// For how long deliveries are also signed with the old secret.
    overlap: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OffsetQuery {
    #[serde(default)]
    from: Offset,
    #[serde(default)]
    limit: LimitOption,
}

/// Runs an action on a subscription, and returns the subscription as it is afterwards.
async fn run(
    viewer: SubscriptionViewer,
    caller: Caller,
    Path((topic, name)): SubscriptionPath,
    action: SubscriptionAction,
) -> ApiResult {
    viewer.topics.subscription_admin().control(caller, &topic, &name, action).await?;
    Ok(Json(viewer.read(caller, (&topic, &name), Consistency::Strong, None).await?))
}

pub(super) async fn pause(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    run(viewer, caller, names, SubscriptionAction::Pause).await
}

pub(super) async fn resume(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    run(viewer, caller, names, SubscriptionAction::Resume).await
}

pub(super) async fn retry_now(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    run(viewer, caller, names, SubscriptionAction::RetryNow).await
}

async fn with_count(
    viewer: &SubscriptionViewer,
    caller: Caller,
    names: (&str, &str),
    count: Count,
) -> ApiResult {
    let mut view = viewer.read(caller, names, Consistency::Strong, None).await?;
    (view["count"], view["count_is_exact"]) = (count.events.into(), json!(!count.is_upper_bound));
    Ok(Json(view))
}

pub(super) async fn replay(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    let count =
        viewer.topics.subscription_admin().replay(caller, (&topic, &name), body.parse()?).await?;
    with_count(&viewer, caller, (&topic, &name), count).await
}

pub(super) async fn cancel(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    let count =
        viewer.topics.subscription_admin().cancel(caller, (&topic, &name), body.parse()?).await?;
    with_count(&viewer, caller, (&topic, &name), count).await
}

pub(super) async fn rotate_secret(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    let Rotation { secret, overlap } = body.parse()?;
    let secret = viewer
        .topics
        .subscription_admin()
        .rotate_secret(caller, &topic, &name, secret, overlap)
        .await?;
    Ok(Json(viewer.read(caller, (&topic, &name), Consistency::Strong, Some(&secret)).await?))
}

fn view(TroubledEvent { event, attempts, pending }: TroubledEvent) -> Value {
    let last = attempts.last();
    let mut view = json!({
        "offset": event.offset(), "id": event.id(), "method": event.method(), "path": event.path(),
        "attempts": attempts.len(), "at": last.map(|it| it.at.to_string()),
        "status": last.map(|it| it.status), "error": last.map(|it| &it.error),
    });
    if let Some(pending) = pending {
        (view["until"], view["blocks_key"]) =
            (json!(pending.due.map(|it| it.to_string())), pending.key.is_some().into());
        if let Some(lease) = pending.lease {
            (view["leased_at"], view["until"]) =
                (lease.since.to_string().into(), lease.until.to_string().into());
        }
    }
    view
}

pub(super) async fn dead_letters(
    history: DeliveryHistory,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<OffsetQuery>,
) -> ApiResult {
    let (events, next) =
        history.dead_letters(caller, &topic, &name, query.from, query.limit.0).await?;
    Ok(Json(
        json!({ "dead_letters": Value::from_iter(events.into_iter().map(view)), "next": next }),
    ))
}

pub(super) async fn retries(
    history: DeliveryHistory,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<OffsetQuery>,
) -> ApiResult {
    let (events, next) =
        history.pending(Pending::Failed, caller, &topic, &name, query.from, query.limit.0).await?;
    Ok(Json(json!({ "retries": Value::from_iter(events.into_iter().map(view)), "next": next })))
}

pub(super) async fn leases(
    history: DeliveryHistory,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<OffsetQuery>,
) -> ApiResult {
    let (events, next) =
        history.pending(Pending::Leased, caller, &topic, &name, query.from, query.limit.0).await?;
    Ok(Json(json!({ "leases": Value::from_iter(events.into_iter().map(view)), "next": next })))
}

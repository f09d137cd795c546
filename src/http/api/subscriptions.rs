use std::ops::Bound::{Included, Unbounded};

use axum::Extension;
use axum::Json;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{JsonBody, LimitOption, ListOptions, Path, Query, ReadOnlyFields, ReadOptions};
use super::topics::named;
use super::{ApiResult, AppState, PATCH_TRIES, listing, resource, status_of};
use crate::catalog::{Change, Precondition, Subscription, SubscriptionAction, Topic};
use crate::model::{
    AttemptRecord, Caller, Event, Offset, Period, Principal, Secret, SubscriptionSpec,
};
use crate::signatures::WebhookKey;
use crate::topics::{Consistency, Rejection};

pub(super) const FACTS: ReadOnlyFields = &[
    ("topic", "string"),
    ("owner", "string"),
    ("created_at", "string"),
    ("state", "string"),
    ("backlog", "integer"),
    ("delivered", "integer"),
    ("dead", "integer"),
    ("expired", "integer"),
    ("filtered", "integer"),
    ("last_error", "string"),
    ("public_key", "string"),
];

type SubscriptionPath = Path<(String, String)>;
type StoredSubscription = (StatusCode, Json<Value>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rotation {
    secret: Option<Secret>,
    /// For how long the old one signs too.
    overlap: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DeadLetterQuery {
    #[serde(default)]
    from: Offset,
    #[serde(default)]
    limit: LimitOption,
}

/// Its secrets are masked, unless `who` may change it.
pub(super) fn view(who: &Principal, topic: &Topic, subscription: &Subscription) -> Value {
    let progress = &subscription.progress;
    let facts = json!({
        "topic": topic.spec.name,
        "owner": subscription.owner,
        "created_at": subscription.created.to_string(),
        "state": subscription.state(),
        "backlog": subscription.backlog(topic),
        "delivered": progress.counts.delivered,
        "dead": progress.counts.dead,
        "expired": progress.counts.expired,
        "filtered": progress.counts.filtered,
        "last_error": progress.standing.error,
        "public_key": WebhookKey::public_of(&subscription.secret),
    });
    let mut view = resource(&subscription.spec, facts);
    let shows_secrets = subscription.shows_secrets_to(who, topic);
    if !shows_secrets || !who.gets_credentials(&topic.spec) {
        view["filter"] = json!(subscription.spec.filter.clone().map(crate::model::Filter::masked));
    }
    if !shows_secrets {
        view["url"] = subscription.spec.url.masked().into();
        view["headers"] =
            subscription.spec.headers.keys().map(|name| (name, Secret::MASK)).collect();
    }
    view
}

/// With what its subscriber verifies by, if `secret` is the one that it has just been given.
async fn view_with(
    site: &AppState,
    by: Caller,
    topic: &str,
    name: &str,
    secret: &Secret,
) -> Result<Json<Value>, Rejection> {
    let shown =
        site.desk.subscription_seen_by(by, topic, name, Consistency::Strong, |who, topic, it| {
            let mut view = view(who, topic, it);
            if it.secret == *secret {
                view["secret"] = json!(WebhookKey::public_of(secret).unwrap_or(secret.0.clone()));
            }
            Json(view)
        });
    shown.await
}

pub(super) async fn list(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(topic): Path<String>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    let id = site.desk.topic_id(&topic, query.consistency).await?;
    let catalog = site.desk.store.catalog();
    let (who, topic) =
        (site.desk.who(by, &catalog)?, catalog.topic(id).ok_or(Rejection::NoTopic(topic))?);
    let all = topic
        .subscriptions
        .range::<str, _>((Included(&*query.from), Unbounded))
        .filter(|(_, it)| it.is_seen_by(&who, topic));
    Ok(Json(listing("subscriptions", query.limit.0, all, |it| view(&who, topic, it))))
}

pub(super) async fn read(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<ReadOptions>,
) -> ApiResult {
    Ok(Json(site.desk.subscription_seen_by(by, &topic, &name, query.consistency, view).await?))
}

async fn store(
    site: &AppState,
    by: Caller,
    topic: &str,
    spec: SubscriptionSpec,
    secret: Option<Secret>,
    expect: Precondition,
) -> Result<StoredSubscription, Rejection> {
    let name = spec.name.clone();
    let (changed, secret) =
        site.desk.put_subscription(by, named(topic)?, spec, secret, expect).await?;
    Ok((status_of(changed), view_with(site, by, topic, name.as_str(), &secret).await?))
}

pub(super) async fn create(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(topic): Path<String>,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    let secret = body.take("secret")?;
    Ok(store(&site, by, &topic, body.parse()?, secret, Precondition::Nothing).await?)
}

pub(super) async fn put(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    // A public key is what was read being put back.
    let secret = body.take("secret")?.filter(|it: &Secret| !it.0.starts_with("whpk_"));
    Ok(store(&site, by, &topic, body.replacing(&name, FACTS)?, secret, Precondition::Anything)
        .await?)
}

pub(super) async fn patch(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    let secret = body.take("secret")?;
    for _ in 0..PATCH_TRIES {
        let (old, revision) = site
            .desk
            .subscription(&topic, &name, Consistency::Strong, |_, it| {
                (it.spec.clone(), it.revision)
            })
            .await?;
        match store(
            &site,
            by,
            &topic,
            body.patching(&name, &*old)?,
            secret.clone(),
            Precondition::Revision(revision),
        )
        .await
        {
            Err(Rejection::Raced) => {}
            other => return Ok(other?),
        }
    }
    Err(Rejection::Raced.into())
}

pub(super) async fn delete(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
) -> ApiResult<StatusCode> {
    let name = name.parse().map_err(|_| Rejection::NoSubscription(name))?;
    site.desk.change(by, Change::DeleteSubscription { topic: named(&topic)?, name }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn steer(
    site: AppState,
    by: Caller,
    Path((topic, name)): SubscriptionPath,
    errand: SubscriptionAction,
) -> ApiResult {
    site.desk.steer(by, &topic, &name, errand).await?;
    Ok(Json(site.desk.subscription_seen_by(by, &topic, &name, Consistency::Strong, view).await?))
}

pub(super) async fn pause(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    steer(site, by, names, SubscriptionAction::Pause).await
}

pub(super) async fn resume(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    steer(site, by, names, SubscriptionAction::Resume).await
}

pub(super) async fn retry_now(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    steer(site, by, names, SubscriptionAction::RetryNow).await
}

pub(super) async fn replay(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    site.desk.replay(by, &topic, &name, body.parse()?).await?;
    Ok(Json(site.desk.subscription_seen_by(by, &topic, &name, Consistency::Strong, view).await?))
}

pub(super) async fn rotate_secret(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    let Rotation { secret, overlap } = body.parse()?;
    let secret = site.desk.rotate_secret(by, &topic, &name, secret, overlap).await?;
    Ok(view_with(&site, by, &topic, &name, &secret).await?)
}

pub(super) async fn dead_letters(
    Extension(site): Extension<AppState>,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<DeadLetterQuery>,
) -> ApiResult {
    let view = |event: &Event, attempts: &[AttemptRecord]| {
        let last = attempts.last();
        json!({
            "offset": event.offset(), "id": event.id(), "method": event.method(), "path": event.path(),
            "attempts": attempts.len(), "at": last.map(|it| it.at.to_string()),
            "status": last.map(|it| it.status), "error": last.map(|it| &it.error),
        })
    };
    let (letters, next) =
        site.desk.dead_letters(&topic, &name, query.from, query.limit.0, view).await?;
    Ok(Json(json!({ "dead_letters": letters, "next": next })))
}

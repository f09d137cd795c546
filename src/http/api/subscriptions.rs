use std::ops::Bound::{Included, Unbounded};

use axum::{Extension, Json};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::input::{JsonBody, LimitOption, ListOptions, Path, Query, ReadOptions};
use super::output::{listing, resource, status_of};
use super::patch::patch_resource;
use super::topics::named;
use crate::catalog::{Change, Precondition, Subscription, SubscriptionAction, Topic};
use crate::http::problem::ApiResult;
use crate::model::{
    AttemptRecord, Caller, Event, Name, Offset, Period, Principal, Secret, SubscriptionSpec,
};
use crate::signatures::WebhookKey;
use crate::topics::{
    CatalogReader, ChangeWriter, Consistency, DeliveryHistory, Rejection, SubscriptionAdmin,
};

/// What a GET adds to a subscription's settings.
#[derive(Serialize, JsonSchema)]
pub(super) struct SubscriptionFacts<'a> {
    topic: &'a Name,
    owner: Option<&'a Name>,
    /// An RFC 3339 time.
    created_at: String,
    state: &'a str,
    /// How many events have yet to be delivered.
    backlog: u64,
    delivered: u64,
    /// How many dead letters there are.
    dead: u64,
    /// How many events retention removed before they were delivered.
    expired: u64,
    /// How many events the filter has skipped.
    filtered: u64,
    last_error: Option<&'a str>,
    /// The key that verifies its signatures, if it signs with Ed25519.
    public_key: Option<String>,
}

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
    let facts = SubscriptionFacts {
        topic: &topic.spec.name,
        owner: subscription.owner.as_ref(),
        created_at: subscription.created.to_string(),
        state: subscription.state(),
        backlog: subscription.backlog(topic),
        delivered: progress.counts.delivered,
        dead: progress.counts.dead,
        expired: progress.counts.expired,
        filtered: progress.counts.filtered,
        last_error: progress.standing.error.as_deref(),
        public_key: WebhookKey::public_of(&subscription.secret),
    };
    let mut view = resource(&subscription.spec, &facts);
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
    reader: &CatalogReader,
    by: Caller,
    topic: &str,
    name: &str,
    secret: &Secret,
) -> Result<Json<Value>, Rejection> {
    let shown =
        reader.subscription_seen_by(by, topic, name, Consistency::Strong, |who, topic, it| {
            let mut view = view(who, topic, it);
            if it.secret == *secret {
                view["secret"] = json!(WebhookKey::public_of(secret).unwrap_or(secret.0.clone()));
            }
            Json(view)
        });
    shown.await
}

pub(super) async fn list(
    reader: CatalogReader,
    Extension(by): Extension<Caller>,
    Path(topic): Path<String>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    let id = reader.topic_id(&topic, query.consistency).await?;
    let catalog = reader.catalog();
    let (who, topic) =
        (reader.who(by, &catalog)?, catalog.topic(id).ok_or(Rejection::NoTopic(topic))?);
    let all = topic
        .subscriptions
        .range::<str, _>((Included(&*query.from), Unbounded))
        .filter(|(_, it)| it.is_visible_to(&who, topic));
    Ok(Json(listing("subscriptions", query.limit.0, all, |it| view(&who, topic, it))))
}

pub(super) async fn read(
    reader: CatalogReader,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<ReadOptions>,
) -> ApiResult {
    Ok(Json(reader.subscription_seen_by(by, &topic, &name, query.consistency, view).await?))
}

async fn store(
    reader: &CatalogReader,
    subscriptions: &SubscriptionAdmin,
    by: Caller,
    topic: &str,
    spec: SubscriptionSpec,
    secret: Option<Secret>,
    expect: Precondition,
) -> Result<StoredSubscription, Rejection> {
    let name = spec.name.clone();
    let (changed, secret) =
        subscriptions.put_subscription(by, named(topic)?, spec, secret, expect).await?;
    Ok((status_of(changed), view_with(reader, by, topic, name.as_str(), &secret).await?))
}

pub(super) async fn create(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(by): Extension<Caller>,
    Path(topic): Path<String>,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    let secret = body.take("secret")?;
    Ok(store(&reader, &subscriptions, by, &topic, body.parse()?, secret, Precondition::Nothing)
        .await?)
}

pub(super) async fn put(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    // A public key is what was read being put back.
    let secret = body.take("secret")?.filter(|it: &Secret| !it.0.starts_with("whpk_"));
    Ok(store(
        &reader,
        &subscriptions,
        by,
        &topic,
        body.replacing::<_, SubscriptionFacts>(&name)?,
        secret,
        Precondition::Anything,
    )
    .await?)
}

pub(super) async fn patch(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    let secret = body.take("secret")?;
    let read = || {
        reader.subscription(&topic, &name, Consistency::Strong, |_, it| {
            (it.spec.clone(), it.revision)
        })
    };
    let write =
        |spec, expect| store(&reader, &subscriptions, by, &topic, spec, secret.clone(), expect);
    Ok(patch_resource(&name, &body, read, write).await?)
}

pub(super) async fn delete(
    changes: ChangeWriter,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
) -> ApiResult<StatusCode> {
    let name = name.parse().map_err(|_| Rejection::NoSubscription(name))?;
    changes.change(by, Change::DeleteSubscription { topic: named(&topic)?, name }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn steer(
    reader: &CatalogReader,
    subscriptions: &SubscriptionAdmin,
    by: Caller,
    Path((topic, name)): SubscriptionPath,
    errand: SubscriptionAction,
) -> ApiResult {
    subscriptions.steer(by, &topic, &name, errand).await?;
    Ok(Json(reader.subscription_seen_by(by, &topic, &name, Consistency::Strong, view).await?))
}

pub(super) async fn pause(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(by): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    steer(&reader, &subscriptions, by, names, SubscriptionAction::Pause).await
}

pub(super) async fn resume(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(by): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    steer(&reader, &subscriptions, by, names, SubscriptionAction::Resume).await
}

pub(super) async fn retry_now(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(by): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    steer(&reader, &subscriptions, by, names, SubscriptionAction::RetryNow).await
}

pub(super) async fn replay(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    subscriptions.replay(by, &topic, &name, body.parse()?).await?;
    Ok(Json(reader.subscription_seen_by(by, &topic, &name, Consistency::Strong, view).await?))
}

pub(super) async fn rotate_secret(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(by): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    let Rotation { secret, overlap } = body.parse()?;
    let secret = subscriptions.rotate_secret(by, &topic, &name, secret, overlap).await?;
    Ok(view_with(&reader, by, &topic, &name, &secret).await?)
}

pub(super) async fn dead_letters(
    history: DeliveryHistory,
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
        history.dead_letters(&topic, &name, query.from, query.limit.0, view).await?;
    Ok(Json(json!({ "dead_letters": letters, "next": next })))
}

//! The handlers under `/topics/{topic}/subscriptions`. They manage subscriptions, run actions on
//! them such as pause and replay, and list their dead letters. `authorize.rs` has already checked
//! the caller's permission.

use axum::{Extension, Json};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::input::{JsonBody, LimitOption, ListOptions, Path, Query, ReadOptions};
use super::output::{listing, resource, status_of};
use super::patch::patch_resource;
use super::topics::parse_topic_name;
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

/// The names of the topic and of the subscription.
type SubscriptionPath = Path<(String, String)>;
type StoredSubscription = (StatusCode, Json<Value>);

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
pub(super) struct DeadLetterQuery {
    #[serde(default)]
    from: Offset,
    #[serde(default)]
    limit: LimitOption,
}

/// A subscription as JSON. Its URL, header values and filter may hold secrets, so they are masked
/// unless `principal` may control it. The filter is also masked if `principal` may not read
/// senders' credentials.
pub(super) fn view(principal: &Principal, topic: &Topic, subscription: &Subscription) -> Value {
    let progress = &subscription.progress;
    let facts = SubscriptionFacts {
        topic: &topic.spec.name,
        owner: subscription.owner.as_ref(),
        created_at: subscription.created.to_string(),
        state: subscription.state(),
        backlog: subscription.backlog(topic.retained()),
        delivered: progress.counts.delivered,
        dead: progress.counts.dead,
        expired: progress.counts.expired,
        filtered: subscription.filtered(topic.next),
        last_error: progress.standing.error.as_deref(),
        public_key: WebhookKey::public_of(&subscription.secret),
    };
    let mut view = resource(&subscription.spec, &facts);
    let shows_secrets = subscription.shows_secrets_to(principal, topic);
    if !shows_secrets || !principal.gets_credentials(&topic.spec) {
        view["filter"] = json!(subscription.spec.filter.clone().map(crate::model::Filter::masked));
    }
    if !shows_secrets {
        view["url"] = subscription.spec.url.masked().into();
        view["headers"] =
            subscription.spec.headers.keys().map(|name| (name, Secret::MASK)).collect();
    }
    view
}

/// The response to a write. If the subscription's secret is `secret`, which the write has just set,
/// the response includes the key that the subscriber verifies with: the public key for Ed25519, and
/// otherwise the secret itself.
async fn view_with_secret(
    reader: &CatalogReader,
    caller: Caller,
    topic: &str,
    name: &str,
    secret: &Secret,
) -> Result<Json<Value>, Rejection> {
    let shown = reader.subscription_seen_by(
        caller,
        topic,
        name,
        Consistency::Strong,
        |principal, topic, it| {
            let mut view = view(principal, topic, it);
            if it.secret == *secret {
                view["secret"] = json!(WebhookKey::public_of(secret).unwrap_or(secret.0.clone()));
            }
            Json(view)
        },
    );
    shown.await
}

pub(super) async fn list(
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    let id = reader.topic_id(&topic, query.consistency).await?;
    let catalog = reader.catalog();
    let principal = reader.principal(caller, &catalog)?;
    let topic = catalog.topic(id).ok_or(Rejection::NoTopic(topic))?;
    let visible = topic
        .subscriptions
        .by_name(&query.from)
        .filter(|it| it.is_visible_to(&principal, topic))
        .map(|it| (&it.spec.name, it));
    Ok(Json(listing("subscriptions", query.limit.0, visible, |it| view(&principal, topic, it))))
}

pub(super) async fn read(
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<ReadOptions>,
) -> ApiResult {
    Ok(Json(reader.subscription_seen_by(caller, &topic, &name, query.consistency, view).await?))
}

/// Creates or replaces a subscription if `precondition` holds, and returns the response.
async fn store(
    reader: &CatalogReader,
    subscriptions: &SubscriptionAdmin,
    caller: Caller,
    topic: &str,
    spec: SubscriptionSpec,
    secret: Option<Secret>,
    precondition: Precondition,
) -> Result<StoredSubscription, Rejection> {
    let name = spec.name.clone();
    let (changed, secret) = subscriptions
        .put_subscription(caller, parse_topic_name(topic)?, spec, secret, precondition)
        .await?;
    Ok((status_of(changed), view_with_secret(reader, caller, topic, name.as_str(), &secret).await?))
}

pub(super) async fn create(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    let secret = body.take("secret")?;
    Ok(store(&reader, &subscriptions, caller, &topic, body.parse()?, secret, Precondition::Nothing)
        .await?)
}

pub(super) async fn put(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    // Ignore a public key (`whpk_`). It comes from an earlier response that the client is sending
    // back, and cannot sign anything. Only PUT is used that way, so other routes refuse such a key.
    let secret = body.take("secret")?.filter(|it: &Secret| !it.0.starts_with("whpk_"));
    Ok(store(
        &reader,
        &subscriptions,
        caller,
        &topic,
        body.parse_replacement::<_, SubscriptionFacts>(&name)?,
        secret,
        Precondition::Anything,
    )
    .await?)
}

pub(super) async fn patch(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    mut body: JsonBody,
) -> ApiResult<StoredSubscription> {
    let secret = body.take("secret")?;
    let read = || {
        reader.subscription(&topic, &name, Consistency::Strong, |_, it| {
            (it.spec.clone(), it.revision)
        })
    };
    let write = |spec, precondition| {
        store(&reader, &subscriptions, caller, &topic, spec, secret.clone(), precondition)
    };
    Ok(patch_resource(&name, &body, read, write).await?)
}

pub(super) async fn delete(
    changes: ChangeWriter,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
) -> ApiResult<StatusCode> {
    let name = name.parse().map_err(|_| Rejection::NoSubscription(name))?;
    changes
        .commit(caller, Change::DeleteSubscription { topic: parse_topic_name(&topic)?, name })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Runs an action on a subscription, and returns the subscription as it is afterwards.
async fn run_action(
    reader: &CatalogReader,
    subscriptions: &SubscriptionAdmin,
    caller: Caller,
    Path((topic, name)): SubscriptionPath,
    action: SubscriptionAction,
) -> ApiResult {
    subscriptions.control(caller, &topic, &name, action).await?;
    Ok(Json(reader.subscription_seen_by(caller, &topic, &name, Consistency::Strong, view).await?))
}

pub(super) async fn pause(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(caller): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    run_action(&reader, &subscriptions, caller, names, SubscriptionAction::Pause).await
}

pub(super) async fn resume(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(caller): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    run_action(&reader, &subscriptions, caller, names, SubscriptionAction::Resume).await
}

pub(super) async fn retry_now(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(caller): Extension<Caller>,
    names: SubscriptionPath,
) -> ApiResult {
    run_action(&reader, &subscriptions, caller, names, SubscriptionAction::RetryNow).await
}

pub(super) async fn replay(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    subscriptions.replay(caller, &topic, &name, body.parse()?).await?;
    Ok(Json(reader.subscription_seen_by(caller, &topic, &name, Consistency::Strong, view).await?))
}

pub(super) async fn rotate_secret(
    reader: CatalogReader,
    subscriptions: SubscriptionAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult {
    let Rotation { secret, overlap } = body.parse()?;
    let secret = subscriptions.rotate_secret(caller, &topic, &name, secret, overlap).await?;
    Ok(view_with_secret(&reader, caller, &topic, &name, &secret).await?)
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

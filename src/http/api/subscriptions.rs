//! The handlers that list, read, create, change and delete subscriptions. `authorize.rs` has already checked the
//! caller's permission.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::{Extension, Json};
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::if_match::IfMatch;
use super::input::{JsonBody, LimitOption, ListOptions, Path, Query, ReadOptions};
use super::output::{Tagged, status_of};
use super::patch::patch_resource;
use super::subscription_view::{SubscriptionFacts, SubscriptionViewer};
use super::topics::parse_topic_name;
use crate::catalog::{Catalog, Change, Precondition, Subscription, Topic};
use crate::http::problem::ApiResult;
use crate::model::{Caller, Invalid, LogIndex, Name, Principal, Secret};
use crate::topics::{CatalogReader, Consistency, Rejection, SubscriptionWrite};

/// The names of the topic and of the subscription.
pub(super) type SubscriptionPath = Path<(String, String)>;

// The query of `list_by_trouble`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TroubleQuery {
    /// Only the subscriptions of this topic.
    topic: Option<String>,
    /// How many subscriptions to skip.
    #[serde(default)]
    from: usize,
    #[serde(default)]
    limit: LimitOption,
}

/// The subscriptions that `principal` may see, in `only_topic` or else in all topics.
pub(super) fn visible<'a>(
    catalog: &'a Catalog,
    principal: &Principal,
    only_topic: Option<&str>,
) -> Vec<(&'a Topic, &'a Subscription)> {
    let topics = catalog
        .all_topics()
        .filter(|it| only_topic.is_none_or(|name| it.spec.name.as_str() == name));
    let all = topics.flat_map(|topic| topic.subscriptions.values().map(move |it| (topic, it)));
    all.filter(|(topic, it)| it.is_visible_to(principal, topic)).collect()
}

/// Keeps the `count` subscriptions that are in most trouble, and sorts them so.
pub(super) fn keep_worst(subscriptions: &mut Vec<(&Topic, &Subscription)>, count: usize) {
    let mut ranked = Vec::from_iter(subscriptions.iter().map(|(topic, it)| {
        ((Reverse(it.trouble(topic.retained())), &topic.spec.name, &it.spec.name), (*topic, *it))
    }));
    if count < ranked.len() {
        ranked.select_nth_unstable_by(count, |one, other| one.0.cmp(&other.0));
        ranked.truncate(count);
    }
    ranked.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    *subscriptions = ranked.into_iter().map(|it| it.1).collect();
}

/// `GET /subscriptions`. It lists those in most trouble first.
pub(super) async fn list_by_trouble(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Query(query): Query<TroubleQuery>,
) -> ApiResult {
    let end = query.from.saturating_add(query.limit.0);
    let (total, drafts) = {
        let catalog = viewer.topics.reader.catalog();
        let principal = viewer.topics.reader.principal(caller, &catalog)?;
        let mut all = visible(&catalog, &principal, query.topic.as_deref());
        let total = all.len();
        keep_worst(&mut all, end);
        (
            total,
            all.into_iter()
                .skip(query.from)
                .map(|(topic, it)| viewer.draft(&principal, topic, it))
                .collect(),
        )
    };
    Ok(Json(
        json!({ "subscriptions": viewer.finish_all(drafts).await, "total": total, "next": (end < total).then_some(end) }),
    ))
}

pub(super) async fn list(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    let reader = &viewer.topics.reader;
    let id = reader.topic_id(&topic, query.consistency).await?;
    let (drafts, next) = {
        let catalog = reader.catalog();
        let principal = reader.principal(caller, &catalog)?;
        let topic = catalog.topic(id).ok_or(Rejection::NoTopic(topic))?;
        let mut visible = topic
            .subscriptions
            .by_name(&query.from)
            .filter(|it| it.is_visible_to(&principal, topic));
        let drafts = visible
            .by_ref()
            .take(query.limit.0)
            .map(|it| viewer.draft(&principal, topic, it))
            .collect();
        (drafts, visible.next().map(|it| it.spec.name.clone()))
    };
    Ok(Json(json!({ "subscriptions": viewer.finish_all(drafts).await, "next": next })))
}

pub(super) async fn read(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<ReadOptions>,
) -> ApiResult<Tagged> {
    Ok(Tagged::ok(viewer.read(caller, (&topic, &name), query.consistency, None).await?))
}

async fn revision(reader: &CatalogReader, topic: &str, name: &str) -> Result<LogIndex, Rejection> {
    reader.subscription(topic, name, Consistency::Strong, |_, it| it.revision).await
}

/// Creates or replaces a subscription if `precondition` holds, and returns the response.
async fn store(
    viewer: &SubscriptionViewer,
    caller: Caller,
    topic: &str,
    write: SubscriptionWrite,
    precondition: Precondition,
) -> Result<Tagged, Rejection> {
    let name = write.spec.name.clone();
    let (changed, secret) = viewer
        .topics
        .subscription_admin()
        .put_subscription(caller, parse_topic_name(topic)?, write, precondition)
        .await?;
    Ok(Tagged(
        status_of(changed),
        viewer.read(caller, (topic, name.as_str()), Consistency::Strong, Some(&secret)).await?,
    ))
}

/// Parses the body of a PUT, or a subscription in a manifest.
pub(super) fn parse_replacement(
    mut body: JsonBody,
    name: &str,
) -> Result<SubscriptionWrite, Invalid> {
    let (secret, owner) = (body.take("secret")?, body.take("owner")?);
    Ok(SubscriptionWrite {
        spec: body.parse_replacement::<_, SubscriptionFacts>(name)?,
        secret,
        owner,
    })
}

pub(super) async fn create(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
    mut body: JsonBody,
) -> ApiResult<Tagged> {
    let (secret, owner) = (body.take("secret")?, body.take("owner")?);
    Ok(store(
        &viewer,
        caller,
        &topic,
        SubscriptionWrite { spec: body.parse()?, secret, owner },
        Precondition::Nothing,
    )
    .await?)
}

pub(super) async fn put(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    if_match: IfMatch,
    body: JsonBody,
) -> ApiResult<Tagged> {
    let mut write = parse_replacement(body, &name)?;
    // Ignore a public key (`whpk_`). It comes from an earlier response that the client is sending
    // back, and cannot sign anything. Only PUT is used that way, so other routes refuse such a key.
    write.secret.take_if(|it: &mut Secret| it.0.starts_with("whpk_"));
    let write = |precondition| store(&viewer, caller, &topic, write, precondition);
    Ok(if_match.write(revision(&viewer.topics.reader, &topic, &name), write).await?)
}

pub(super) async fn patch(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SubscriptionPath,
    if_match: IfMatch,
    mut body: JsonBody,
) -> ApiResult<Tagged> {
    let (secret, owner): (Option<Secret>, Option<Name>) =
        (body.take("secret")?, body.take("owner")?);
    let read = || {
        viewer.topics.reader.subscription(&topic, &name, Consistency::Strong, |_, it| {
            let mut spec = it.spec.clone();
            // These may hold the former owner's credentials.
            if owner.is_some() && owner != it.owner {
                let spec = Arc::make_mut(&mut spec);
                (spec.headers, spec.client_cert, spec.client_key) = Default::default();
            }
            (spec, it.revision)
        })
    };
    let write = |spec, precondition| {
        store(
            &viewer,
            caller,
            &topic,
            SubscriptionWrite { spec, secret: secret.clone(), owner: owner.clone() },
            precondition,
        )
    };
    Ok(patch_resource(&name, &body, &if_match, read, write).await?)
}

pub(super) async fn delete(
    viewer: SubscriptionViewer,
    Extension(caller): Extension<Caller>,
    Path((topic_text, text)): SubscriptionPath,
    if_match: IfMatch,
) -> ApiResult<StatusCode> {
    let name = text.parse().map_err(|_| Rejection::NoSubscription(text.clone()))?;
    let topic = parse_topic_name(&topic_text)?;
    let write = |expect| {
        viewer.topics.changes.commit(caller, Change::DeleteSubscription { topic, name, expect })
    };
    if_match.write(revision(&viewer.topics.reader, &topic_text, &text), write).await?;
    Ok(StatusCode::NO_CONTENT)
}

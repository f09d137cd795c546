use axum::Extension;
use axum::Json;
use http::StatusCode;
use serde_json::{Value, json};

use super::input::{JsonBody, ListOptions, Path, Query, ReadOnlyFields, ReadOptions};
use super::{ApiResult, AppState, AtTip, PATCH_TRIES, at_tip, listing, resource, status_of};
use crate::catalog::{Precondition, TopicSummary};
use crate::model::{Caller, Name, Period, TopicSpec};
use crate::topics::{Consistency, Rejection};

pub(super) const FACTS: ReadOnlyFields = &[
    ("created_at", "string"),
    ("first", "integer"),
    ("next", "integer"),
    ("events", "integer"),
    ("bytes", "integer"),
];

fn view(topic: &TopicSummary) -> Value {
    let window = topic
        .spec
        .dedupe_window
        .clone()
        .unwrap_or_else(|| Period::from(topic.spec.dedupe_length()));
    let facts = json!({
        "dedupe_window": window,
        "share_credentials": topic.spec.share_credentials,
        "accept": topic.spec.accept.clone().masked(),
        "reply": { "status": topic.spec.reply_status() },
        "created_at": topic.created.to_string(),
        "first": topic.first,
        "next": topic.next,
        "events": topic.next.since(topic.first),
        "bytes": topic.bytes,
    });
    resource(&topic.spec, facts)
}

/// A name that cannot be is of no topic.
pub(super) fn named(name: &str) -> Result<Name, Rejection> {
    name.parse().map_err(|_| Rejection::NoTopic(name.into()))
}

pub(super) async fn list(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult<AtTip> {
    let limit = query.limit.0;
    let (tip, topics) = site
        .desk
        .at(query.consistency, |catalog, at| {
            let who = site.desk.who(by, catalog)?;
            // A right counts as it is now, and not as it was at the tip.
            let seen = |it: &TopicSummary| {
                who.sees(catalog.topic(it.id).map_or(&it.spec, |now| &now.spec))
            };
            Ok::<_, Rejection>(catalog.topics_at(&query.from, limit + 1, at, seen))
        })
        .await?;
    let topics = topics?;
    Ok(at_tip(tip, listing("topics", limit, topics.iter().map(|it| (&it.spec.name, it)), view)))
}

pub(super) async fn read(
    Extension(site): Extension<AppState>,
    Path(name): Path<String>,
    Query(query): Query<ReadOptions>,
) -> ApiResult<AtTip> {
    let (tip, topic) = site.desk.summary(&name, query.consistency).await?;
    Ok(at_tip(tip, view(&topic)))
}

async fn store(
    site: &AppState,
    by: Caller,
    spec: TopicSpec,
    expect: Precondition,
) -> Result<(StatusCode, Json<Value>), Rejection> {
    let name = spec.name.clone();
    let changed = site.desk.put_topic(by, spec, expect).await?;
    Ok((
        status_of(changed),
        Json(
            site.desk
                .topic(name.as_str(), Consistency::Strong, |topic| Ok(view(&topic.into())))
                .await?,
        ),
    ))
}

pub(super) async fn create(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    Ok(store(&site, by, body.parse()?, Precondition::Nothing).await?)
}

pub(super) async fn put(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    Ok(store(&site, by, body.replacing(&name, FACTS)?, Precondition::Anything).await?)
}

pub(super) async fn patch(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    for _ in 0..PATCH_TRIES {
        let (old, revision) = site
            .desk
            .topic(&name, Consistency::Strong, |it| Ok((it.spec.clone(), it.revision)))
            .await?;
        match store(&site, by, body.patching(&name, &*old)?, Precondition::Revision(revision)).await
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
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    site.desk.delete_topic(by, named(&name)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

use axum::{Extension, Json};
use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::input::{JsonBody, ListOptions, Path, Query, ReadOptions};
use super::output::{AtTip, at_tip, listing, resource, status_of};
use super::patch::patch_resource;
use crate::catalog::{Precondition, TopicSummary};
use crate::http::problem::ApiResult;
use crate::model::{Caller, Name, Offset, Period, TopicSpec};
use crate::topics::{CatalogReader, Consistency, Rejection, TopicAdmin};

/// What a GET adds to a topic's settings.
#[derive(Serialize, JsonSchema)]
pub(super) struct TopicFacts {
    /// An RFC 3339 time.
    created_at: String,
    /// The offset of the oldest event that is retained.
    first: Offset,
    /// The offset that the next event will get.
    next: Offset,
    /// How many events are retained.
    events: u64,
    /// The size of those events.
    bytes: u64,
}

fn view(topic: &TopicSummary) -> Value {
    let spec = &topic.spec;
    // Defaults are shown with their values, and secrets are masked.
    let settings = resource(
        spec,
        &json!({
            "dedupe_window": spec.dedupe_window.clone().unwrap_or_else(|| Period::from(spec.effective_dedupe_window())),
            "share_credentials": spec.share_credentials,
            "accept": spec.accept.clone().masked(),
            "reply": { "status": spec.reply_status() },
        }),
    );
    let facts = TopicFacts {
        created_at: topic.created.to_string(),
        first: topic.first,
        next: topic.next,
        events: topic.next.since(topic.first),
        bytes: topic.bytes,
    };
    resource(&settings, &facts)
}

/// A name that cannot be is of no topic.
pub(super) fn named(name: &str) -> Result<Name, Rejection> {
    name.parse().map_err(|_| Rejection::NoTopic(name.into()))
}

pub(super) async fn list(
    reader: CatalogReader,
    Extension(by): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult<AtTip> {
    let limit = query.limit.0;
    let (tip, topics) = reader
        .at(query.consistency, |catalog, at| {
            let who = reader.who(by, catalog)?;
            // A right counts as it is now, and not as it was at the tip.
            let seen = |it: &TopicSummary| {
                who.may_see(catalog.topic(it.id).map_or(&it.spec, |now| &now.spec))
            };
            Ok::<_, Rejection>(catalog.topics_at(&query.from, limit + 1, at, seen))
        })
        .await?;
    let topics = topics?;
    Ok(at_tip(tip, listing("topics", limit, topics.iter().map(|it| (&it.spec.name, it)), view)))
}

pub(super) async fn read(
    reader: CatalogReader,
    Path(name): Path<String>,
    Query(query): Query<ReadOptions>,
) -> ApiResult<AtTip> {
    let (tip, topic) = reader.summary(&name, query.consistency).await?;
    Ok(at_tip(tip, view(&topic)))
}

async fn store(
    reader: &CatalogReader,
    topics: &TopicAdmin,
    by: Caller,
    spec: TopicSpec,
    expect: Precondition,
) -> Result<(StatusCode, Json<Value>), Rejection> {
    let name = spec.name.clone();
    let changed = topics.put_topic(by, spec, expect).await?;
    Ok((
        status_of(changed),
        Json(
            reader
                .topic(name.as_str(), Consistency::Strong, |topic| Ok(view(&topic.into())))
                .await?,
        ),
    ))
}

pub(super) async fn create(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(by): Extension<Caller>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    Ok(store(&reader, &topics, by, body.parse()?, Precondition::Nothing).await?)
}

pub(super) async fn put(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    Ok(store(&reader, &topics, by, body.replacing::<_, TopicFacts>(&name)?, Precondition::Anything)
        .await?)
}

pub(super) async fn patch(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let read = || reader.topic(&name, Consistency::Strong, |it| Ok((it.spec.clone(), it.revision)));
    let write = |spec, expect| store(&reader, &topics, by, spec, expect);
    Ok(patch_resource(&name, &body, read, write).await?)
}

pub(super) async fn delete(
    topics: TopicAdmin,
    Extension(by): Extension<Caller>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    topics.delete_topic(by, named(&name)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

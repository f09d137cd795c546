//! The handlers of `/topics` and `/topics/{topic}`, which list, read, create, change and delete
//! topics. `authorize.rs` has already checked the caller's permission.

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

/// Parses a topic's name from a path. An invalid name is reported as a topic that does not exist.
pub(super) fn parse_topic_name(name: &str) -> Result<Name, Rejection> {
    name.parse().map_err(|_| Rejection::NoTopic(name.into()))
}

pub(super) async fn list(
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ListOptions>,
) -> ApiResult<AtTip> {
    let limit = query.limit.0;
    let (tip, topics) = reader
        .read_at(query.consistency, |catalog, at| {
            let principal = reader.principal(caller, catalog)?;
            // The list may be read at an earlier log index, but the topic's present grants decide
            // who may see it.
            let is_visible = |it: &TopicSummary| {
                principal.may_see(catalog.topic(it.id).map_or(&it.spec, |current| &current.spec))
            };
            // The one extra topic gives the page's `next`.
            Ok::<_, Rejection>(catalog.topics_at(&query.from, limit + 1, at, is_visible))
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

/// Creates or replaces a topic if `precondition` holds, and returns the response.
async fn store(
    reader: &CatalogReader,
    topics: &TopicAdmin,
    caller: Caller,
    spec: TopicSpec,
    precondition: Precondition,
) -> Result<(StatusCode, Json<Value>), Rejection> {
    let name = spec.name.clone();
    let changed = topics.put_topic(caller, spec, precondition).await?;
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
    Extension(caller): Extension<Caller>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    Ok(store(&reader, &topics, caller, body.parse()?, Precondition::Nothing).await?)
}

pub(super) async fn put(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    Ok(store(
        &reader,
        &topics,
        caller,
        body.parse_replacement::<_, TopicFacts>(&name)?,
        Precondition::Anything,
    )
    .await?)
}

pub(super) async fn patch(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let read = || reader.topic(&name, Consistency::Strong, |it| Ok((it.spec.clone(), it.revision)));
    let write = |spec, precondition| store(&reader, &topics, caller, spec, precondition);
    Ok(patch_resource(&name, &body, read, write).await?)
}

pub(super) async fn delete(
    topics: TopicAdmin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    topics.delete_topic(caller, parse_topic_name(&name)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

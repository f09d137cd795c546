//! The handlers of `/topics` and `/topics/{topic}`, which list, read, create, change and delete
//! topics. `authorize.rs` has already checked the caller's permission.

use axum::Extension;
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::if_match::{IfMatch, entity_tag};
use super::input::{JsonBody, ListOptions, Path, Query, ReadOptions};
use super::output::{AtTip, Tagged, at_tip, listing, resource, status_of};
use super::patch::patch_resource;
use crate::catalog::{Precondition, TopicSummary};
use crate::http::problem::ApiResult;
use crate::model::{Caller, LogIndex, Name, Offset, Period, Principal, Right, TopicSpec};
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
    /// How many delayed events are waiting to join the topic.
    delayed: u64,
    /// The caller's rights on the topic.
    rights: Vec<Right>,
    /// For `If-Match`.
    etag: String,
    /// Only in the response to a change: what it has done to subscriptions that they cannot follow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

// The query of a PUT or a PATCH.
#[derive(Deserialize, JsonSchema)]
pub(super) struct WriteOptions {
    /// Change nothing, and answer with the `fields` that differ, the number of events `expiring`, and `warnings`.
    #[serde(default)]
    dry_run: bool,
}

fn view(principal: &Principal, topic: &TopicSummary, warnings: Vec<String>) -> Value {
    let spec = &topic.spec;
    // Defaults are shown with their values, and secrets are masked.
    let settings = resource(
        spec,
        &json!({
            "dedupe_window": spec.dedupe_window.clone().unwrap_or_else(|| Period::from(spec.effective_dedupe_window())),
            "share_credentials": spec.share_credentials,
            "max_delay": spec.effective_max_delay(),
            "accept": spec.accept.masked(),
            "reply": { "status": spec.reply_status() },
        }),
    );
    let facts = TopicFacts {
        created_at: topic.created.to_string(),
        first: topic.first,
        next: topic.next,
        events: topic.next.since(topic.first),
        bytes: topic.bytes,
        delayed: topic.delayed,
        rights: [Right::Publish, Right::Subscribe, Right::Manage]
            .into_iter()
            .filter(|it| principal.may(*it, spec))
            .collect(),
        etag: entity_tag(topic.revision),
        warnings,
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
    let (topics, catalog) = (topics?, reader.catalog());
    let principal = reader.principal(caller, &catalog)?;
    let named = topics.iter().map(|it| (&it.spec.name, it));
    Ok(at_tip(tip, listing("topics", limit, named, |it| view(&principal, it, Vec::new()))))
}

pub(super) async fn read(
    reader: CatalogReader,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(query): Query<ReadOptions>,
) -> ApiResult<AtTip> {
    let (tip, topic) = reader.summary(&name, query.consistency).await?;
    Ok(at_tip(tip, view(&reader.principal(caller, &reader.catalog())?, &topic, Vec::new())))
}

async fn revision(reader: &CatalogReader, name: &str) -> Result<LogIndex, Rejection> {
    reader.topic(name, Consistency::Strong, |it| Ok(it.revision)).await
}

/// Creates or replaces a topic if `precondition` holds, and returns the response.
async fn store(
    reader: &CatalogReader,
    topics: &TopicAdmin,
    caller: Caller,
    spec: TopicSpec,
    precondition: Precondition,
    dry_run: bool,
) -> Result<Tagged, Rejection> {
    if dry_run {
        return Ok(Tagged::ok(json!(topics.dry_run(caller, spec, precondition).await?)));
    }
    let (name, warnings) = (spec.name.clone(), topics.warnings(&spec));
    let changed = topics.put_topic(caller, spec, precondition).await?;
    let topic = reader.topic(name.as_str(), Consistency::Strong, |it| Ok(it.into())).await?;
    Ok(Tagged(
        status_of(changed),
        view(&reader.principal(caller, &reader.catalog())?, &topic, warnings),
    ))
}

pub(super) async fn create(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(caller): Extension<Caller>,
    body: JsonBody,
) -> ApiResult<Tagged> {
    Ok(store(&reader, &topics, caller, body.parse()?, Precondition::Nothing, false).await?)
}

pub(super) async fn put(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(query): Query<WriteOptions>,
    if_match: IfMatch,
    body: JsonBody,
) -> ApiResult<Tagged> {
    let spec = body.parse_replacement::<_, TopicFacts>(&name)?;
    let write = |precondition| store(&reader, &topics, caller, spec, precondition, query.dry_run);
    Ok(if_match.write(revision(&reader, &name), write).await?)
}

pub(super) async fn patch(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(query): Query<WriteOptions>,
    if_match: IfMatch,
    body: JsonBody,
) -> ApiResult<Tagged> {
    let read = || reader.topic(&name, Consistency::Strong, |it| Ok((it.spec.clone(), it.revision)));
    let write =
        |spec, precondition| store(&reader, &topics, caller, spec, precondition, query.dry_run);
    Ok(patch_resource(&name, &body, &if_match, read, write).await?)
}

pub(super) async fn delete(
    reader: CatalogReader,
    topics: TopicAdmin,
    Extension(caller): Extension<Caller>,
    Path(text): Path<String>,
    if_match: IfMatch,
) -> ApiResult<StatusCode> {
    let name = parse_topic_name(&text)?;
    if_match
        .write(revision(&reader, &text), |expect| topics.delete_topic(caller, name, expect))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

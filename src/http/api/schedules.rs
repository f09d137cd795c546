//! The handlers under `/topics/{topic}/schedules`, and the preview of a schedule's runs. `authorize.rs` has already
//! checked the caller's permission.

use axum::{Extension, Json};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::if_match::{IfMatch, entity_tag};
use super::input::{JsonBody, ListOptions, Path, Query};
use super::output::{Tagged, listing, resource, status_of};
use super::patch::patch_resource;
use crate::catalog::{Precondition, Schedule, Topic};
use crate::http::problem::ApiResult;
use crate::model::{Caller, Name, Period, ScheduleSpec, Timestamp, Timing};
use crate::topics::{CatalogReader, Consistency, Rejection, ScheduleAdmin, parse_time};

const SHOWN_RUNS: usize = 5;

/// The names of the topic and of the schedule.
type SchedulePath = Path<(String, String)>;

/// What a GET adds to a schedule's settings.
#[derive(Serialize, JsonSchema)]
pub(super) struct ScheduleFacts<'a> {
    topic: &'a Name,
    /// An RFC 3339 time in UTC, as are the other times here.
    created_at: String,
    /// `active` or `paused`.
    state: &'a str,
    last_run: Option<String>,
    /// Why the last run has made no event.
    last_error: Option<&'a str>,
    /// The next five. A paused schedule has none.
    next_runs: Vec<String>,
    /// For `If-Match`.
    etag: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ScheduleQuery {
    /// The time from which `next_runs` is counted.
    after: Option<String>,
    /// A schedule is always read with strong consistency, which satisfies the other levels too.
    #[serde(rename = "consistency", default)]
    _consistency: Consistency,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PreviewQuery {
    cron: Option<String>,
    every: Option<Period>,
    time_zone: Option<String>,
}

fn view(topic: &Name, schedule: &Schedule, after: Option<Timestamp>) -> Value {
    let next_runs =
        schedule.next_run.zip(schedule.spec.timing().ok()).and_then(|(next, timing)| {
            timing
                .first_runs(after.unwrap_or(Timestamp(next.0.saturating_sub(1))), next, SHOWN_RUNS)
                .ok()
        });
    let facts = ScheduleFacts {
        topic,
        created_at: schedule.created.to_string(),
        state: if schedule.is_paused { "paused" } else { "active" },
        last_run: schedule.last_run.map(|it| it.to_string()),
        last_error: schedule.was_refused.then_some("the quota of the topic's owner was used up"),
        next_runs: next_runs.iter().flatten().map(Timestamp::to_string).collect(),
        etag: entity_tag(schedule.revision),
    };
    let mut view = resource(&schedule.spec, &facts);
    view["last_run"] = json!(facts.last_run);
    view
}

async fn view_of(
    schedules: &ScheduleAdmin,
    topic: &str,
    name: &str,
    after: Option<Timestamp>,
) -> Result<Value, Rejection> {
    // The runs are computed once the catalog's lock is released.
    let (topic, schedule) = schedules
        .find(topic, name, |topic: &Topic, it| (topic.spec.name.clone(), it.clone()))
        .await?;
    Ok(view(&topic, &schedule, after))
}

pub(super) async fn preview(reader: CatalogReader, Query(query): Query<PreviewQuery>) -> ApiResult {
    let timing = Timing::parse(
        query.cron.as_deref(),
        query.every.as_ref(),
        query.time_zone.as_deref().unwrap_or("UTC"),
    )?;
    let now = reader.now();
    Ok(Json(
        json!({ "next_runs": Vec::from_iter(timing.first_runs(now, now, SHOWN_RUNS)?.iter().map(Timestamp::to_string)) }),
    ))
}

pub(super) async fn list(
    reader: CatalogReader,
    Path(topic): Path<String>,
    Query(query): Query<ListOptions>,
) -> ApiResult {
    let (id, topic) =
        reader.topic(&topic, query.consistency, |it| Ok((it.id, it.spec.name.clone()))).await?;
    let page = Vec::from_iter(
        reader.catalog().schedules().of_topic(id, &query.from).take(query.limit.0 + 1).cloned(),
    );
    Ok(Json(listing("schedules", query.limit.0, page.iter().map(|it| (&it.spec.name, it)), |it| {
        view(&topic, it, None)
    })))
}

pub(super) async fn read(
    schedules: ScheduleAdmin,
    Path((topic, name)): SchedulePath,
    Query(query): Query<ScheduleQuery>,
) -> ApiResult<Tagged> {
    Ok(Tagged::ok(
        view_of(&schedules, &topic, &name, parse_time("after", query.after.as_deref())?).await?,
    ))
}

async fn store(
    schedules: &ScheduleAdmin,
    caller: Caller,
    topic: &str,
    spec: ScheduleSpec,
    expect: Precondition,
) -> Result<Tagged, Rejection> {
    let name = spec.name.clone();
    let changed = schedules.put(caller, topic, spec, expect).await?;
    Ok(Tagged(status_of(changed), view_of(schedules, topic, name.as_str(), None).await?))
}

pub(super) async fn create(
    schedules: ScheduleAdmin,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
    body: JsonBody,
) -> ApiResult<Tagged> {
    Ok(store(&schedules, caller, &topic, body.parse()?, Precondition::Nothing).await?)
}

pub(super) async fn put(
    schedules: ScheduleAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SchedulePath,
    if_match: IfMatch,
    body: JsonBody,
) -> ApiResult<Tagged> {
    let spec = body.parse_replacement::<_, ScheduleFacts>(&name)?;
    let revision = schedules.find(&topic, &name, |_, it| it.revision);
    Ok(if_match.write(revision, |expect| store(&schedules, caller, &topic, spec, expect)).await?)
}

pub(super) async fn patch(
    schedules: ScheduleAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SchedulePath,
    if_match: IfMatch,
    mut body: JsonBody,
) -> ApiResult<Tagged> {
    // Setting one of the two replaces the other.
    for (field, other) in [("cron", "every"), ("every", "cron")] {
        if body.0.get(field).is_some_and(Value::is_string) {
            body.0.entry(other).or_insert(Value::Null);
        }
    }
    let read = || schedules.find(&topic, &name, |_, it| (it.spec.clone(), it.revision));
    Ok(patch_resource(&name, &body, &if_match, read, |spec, expect| {
        store(&schedules, caller, &topic, spec, expect)
    })
    .await?)
}

pub(super) async fn delete(
    schedules: ScheduleAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SchedulePath,
    if_match: IfMatch,
) -> ApiResult<StatusCode> {
    let revision = schedules.find(&topic, &name, |_, it| it.revision);
    if_match.write(revision, |expect| schedules.delete(caller, &topic, &name, expect)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn set_paused<const IS_PAUSED: bool>(
    schedules: ScheduleAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SchedulePath,
) -> ApiResult {
    schedules.set_paused(caller, &topic, &name, IS_PAUSED).await?;
    Ok(Json(view_of(&schedules, &topic, &name, None).await?))
}

/// Answers with the schedule, and the new event's id and offset in `event`.
pub(super) async fn run_now(
    schedules: ScheduleAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name)): SchedulePath,
) -> ApiResult {
    let mut view = view_of(&schedules, &topic, &name, None).await?;
    let (id, offset) = schedules.run_now(caller, &topic, &name).await?;
    view["event"] = json!({ "id": id, "offset": offset });
    Ok(Json(view))
}

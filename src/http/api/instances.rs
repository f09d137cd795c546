//! The handlers under `…/subscriptions/{name}/instances`, which list, read and repair a machine's instances.

use std::collections::BTreeMap;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::input::{JsonBody, LimitOption, Path, Query};
use super::output::status_of;
use super::subscriptions::SubscriptionPath;
use crate::http::problem::ApiResult;
use crate::model::{
    Caller, Instance, InstanceUpdate, Invalid, LogIndex, Offset, Period, limits, without_type_names,
};
use crate::topics::{InstanceAdmin, InstanceFilter, InstanceStatus, Rejection};

/// The names of the topic and of the machine, and the instance's key.
type InstancePath = Path<(String, String, String)>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InstanceQuery {
    /// Only the instances with this label, or one below it.
    label: Option<String>,
    /// Only those that have had their label for this long.
    older_than: Option<Period>,
    /// Only those that are parked.
    #[serde(default)]
    parked: bool,
    /// The `next` of the previous page.
    from: Option<String>,
    #[serde(default)]
    limit: LimitOption,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct InstanceList {
    instances: Vec<InstanceSummary>,
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct InstanceSummary {
    key: String,
    label: Option<String>,
    /// An RFC 3339 time, as are the other times here.
    label_since: Option<String>,
    /// It is 0 if no step has succeeded yet.
    version: u64,
    parked: bool,
    /// The offset of the input that has run out of retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    parked_at: Option<Offset>,
    /// The offset of the input that has failed and holds up the others, whether or not it has retries left.
    #[serde(skip_serializing_if = "Option::is_none")]
    failing_at: Option<Offset>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct InstanceView {
    #[serde(flatten)]
    summary: InstanceSummary,
    #[schemars(with = "serde_json::Value")]
    state: Option<Box<RawValue>>,
    /// The due time of each timer.
    timers: BTreeMap<String, String>,
    /// The latest steps, newest first.
    steps: Vec<StepView>,
}

#[derive(Serialize, JsonSchema)]
struct StepView {
    /// The offset of its input.
    offset: Offset,
    at: String,
}

/// The fields mean what they do in a handler's answer. Those that a GET adds are ignored.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Repair {
    /// The instance's current version, or 0 to create it.
    version: u64,
    #[serde(default, deserialize_with = "InstanceUpdate::present")]
    #[schemars(with = "serde_json::Value")]
    state: Option<Box<RawValue>>,
    #[serde(default, deserialize_with = "InstanceUpdate::present")]
    label: Option<Option<String>>,
    timers: Option<BTreeMap<String, Option<String>>>,
}

const FIELDS: [&str; 10] = [
    "version",
    "state",
    "label",
    "timers",
    "key",
    "label_since",
    "parked",
    "parked_at",
    "failing_at",
    "steps",
];

fn view(
    InstanceStatus { key, instance: Instance { head, state }, parked_at, failing_at }: InstanceStatus,
) -> InstanceView {
    InstanceView {
        summary: InstanceSummary {
            key,
            label: Some(head.label).filter(|it| !it.is_empty()),
            label_since: (head.version.0 > 0).then(|| head.since.to_string()),
            version: head.version.0,
            parked: parked_at.is_some(),
            parked_at,
            failing_at,
        },
        state: RawValue::from_string(state).ok(),
        timers: head
            .timers
            .into_iter()
            .map(|(name, id)| (name, id.created_at().to_string()))
            .collect(),
        steps: head
            .steps
            .into_iter()
            .map(|(offset, at)| StepView { offset, at: at.to_string() })
            .collect(),
    }
}

pub(super) async fn list(
    admin: InstanceAdmin,
    Path((topic, name)): SubscriptionPath,
    Query(query): Query<InstanceQuery>,
) -> ApiResult<Json<InstanceList>> {
    let filter = InstanceFilter {
        label: query.label,
        older_than: query.older_than.map(|it| it.length()),
        only_parked: query.parked,
    };
    let (found, next) =
        admin.list((&topic, &name), filter, query.from.as_deref(), query.limit.0).await?;
    Ok(Json(InstanceList {
        instances: found.into_iter().map(|it| view(it).summary).collect(),
        next,
    }))
}

pub(super) async fn read(
    admin: InstanceAdmin,
    Path((topic, name, key)): InstancePath,
) -> ApiResult<Json<InstanceView>> {
    Ok(Json(view(admin.get((&topic, &name), &key).await?)))
}

/// The body is parsed from its text, because the state is kept byte for byte.
fn parse_repair(body: &[u8]) -> Result<Repair, Invalid> {
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_slice(body)
        .map_err(|error| Invalid::new("body", without_type_names(&error.to_string())))?;
    fields.keys().try_for_each(|field| {
        Invalid::unless(FIELDS.contains(&&**field), field, "unknown field")
    })?;
    Invalid::unless(
        fields.contains_key("version"),
        "version",
        "is required: give the instance's current version, or 0 for a new one",
    )?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body)).map_err(
        |error| {
            Invalid::new(error.path().to_string(), without_type_names(&error.inner().to_string()))
        },
    )
}

pub(super) async fn put(
    admin: InstanceAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name, key)): InstancePath,
    request: Request,
) -> ApiResult<Response> {
    let body = JsonBody::read_bytes(request, limits::INSTANCE_STATE_BYTES + limits::API_BODY_BYTES)
        .await?;
    let Repair { version, state, label, timers } = parse_repair(&body)?;
    let update =
        |now| InstanceUpdate::from_fields(state.clone(), label.clone(), timers.clone(), now);
    let changed =
        admin.change(caller, (&topic, &name), &key, Some(LogIndex(version)), update).await?;
    match admin.get((&topic, &name), &key).await {
        Err(Rejection::NoInstance(_)) => Ok(StatusCode::NO_CONTENT.into_response()),
        found => Ok((status_of(changed), Json(view(found?))).into_response()),
    }
}

pub(super) async fn delete(
    admin: InstanceAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name, key)): InstancePath,
) -> ApiResult<StatusCode> {
    let removal =
        |_| Ok(InstanceUpdate { state: Some("null".into()), ..InstanceUpdate::default() });
    admin.change(caller, (&topic, &name), &key, None, removal).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Answers with the instance as it is before its next step.
pub(super) async fn go_on<const SKIPS: bool>(
    admin: InstanceAdmin,
    Extension(caller): Extension<Caller>,
    Path((topic, name, key)): InstancePath,
) -> ApiResult<Json<InstanceView>> {
    let parked = admin.go_on(caller, (&topic, &name), &key, SKIPS).await?;
    Ok(Json(view(InstanceStatus { parked_at: None, ..parked })))
}

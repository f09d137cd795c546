//! The handler of `POST /apply`, which the command `nightdesk apply` calls. It parses a manifest,
//! which describes topics and their subscriptions, and has the cluster's settings changed to match.

use axum::extract::Request;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::input::JsonBody;
use super::schedules::ScheduleFacts;
use super::subscriptions::parse_replacement;
use super::topics::TopicFacts;
use crate::http::problem::ApiResult;
use crate::model::{Caller, Invalid, limits};
use crate::topics::{Manifest, ManifestApplier};

/// The unparsed settings of topics or of subscriptions, by name.
type SettingsByName = std::collections::BTreeMap<String, Map<String, Value>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
// The OpenAPI document was released with this schema name.
#[schemars(rename = "Wish")]
pub(super) struct ApplyRequest {
    /// Each topic's settings, by name. A topic's `subscriptions` and `schedules` have the settings of those, also by
    /// name.
    #[serde(default)]
    topics: SettingsByName,
    /// Remove the topics and subscriptions that this request does not list.
    #[serde(default)]
    prune: bool,
    /// Report the changes without making them.
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn apply(
    manifests: ManifestApplier,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> ApiResult {
    let ApplyRequest { topics, prune, dry_run } =
        JsonBody::read(request, limits::APPLY_BYTES).await?.parse()?;
    let mut manifest = Manifest { topics: Vec::new(), prune, dry_run };
    for (name, fields) in topics {
        let mut subscriptions = Vec::new();
        // An error names its field by the full path, such as `topics.orders.retention`.
        let with_path =
            |it: Invalid| Invalid::new(format!("topics.{name}.{}", it.field), it.problem);
        let mut topic =
            JsonBody(fields).unquote_numbers().expand_shorthands().map_err(with_path)?;
        for (name, fields) in
            topic.take::<SettingsByName>("subscriptions").map_err(with_path)?.unwrap_or_default()
        {
            let with_path = |it: Invalid| {
                with_path(Invalid::new(format!("subscriptions.{name}.{}", it.field), it.problem))
            };
            let body = JsonBody(fields).unquote_numbers().expand_shorthands();
            subscriptions
                .push(body.and_then(|it| parse_replacement(it, &name)).map_err(with_path)?);
        }
        let mut schedules = Vec::new();
        for (name, fields) in
            topic.take::<SettingsByName>("schedules").map_err(with_path)?.unwrap_or_default()
        {
            let with_path = |it: Invalid| {
                with_path(Invalid::new(format!("schedules.{name}.{}", it.field), it.problem))
            };
            schedules.push(
                JsonBody(fields).parse_replacement::<_, ScheduleFacts>(&name).map_err(with_path)?,
            );
        }
        manifest.topics.push((
            topic.parse_replacement::<_, TopicFacts>(&name).map_err(with_path)?,
            subscriptions,
            schedules,
        ));
    }
    Ok(Json(json!({ "changes": manifests.apply(caller, manifest).await? })))
}

use axum::extract::Request;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::input::JsonBody;
use super::subscriptions::SubscriptionFacts;
use super::topics::TopicFacts;
use crate::http::problem::ApiResult;
use crate::model::{Caller, Invalid, limits};
use crate::topics::{Manifest, ManifestApplier};

type ByName = std::collections::BTreeMap<String, Map<String, Value>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Wish")]
pub(super) struct ApplyRequest {
    /// Each topic's settings by its name, with its `subscriptions` likewise.
    #[serde(default)]
    topics: ByName,
    /// Remove what is not named.
    #[serde(default)]
    prune: bool,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn apply(
    manifests: ManifestApplier,
    Extension(by): Extension<Caller>,
    request: Request,
) -> ApiResult {
    let ApplyRequest { topics, prune, dry_run } =
        JsonBody::read(request, limits::APPLY_BYTES).await?.parse()?;
    let mut manifest = Manifest { topics: Vec::new(), prune, dry_run };
    for (name, fields) in topics {
        let (mut topic, mut all) = (JsonBody(fields), Vec::new());
        let within = |it: Invalid| Invalid::new(format!("topics.{name}.{}", it.field), it.problem);
        for (name, fields) in
            topic.take::<ByName>("subscriptions").map_err(within)?.unwrap_or_default()
        {
            let within = |it: Invalid| {
                within(Invalid::new(format!("subscriptions.{name}.{}", it.field), it.problem))
            };
            let mut subscription = JsonBody(fields);
            let secret = subscription.take("secret").map_err(within)?;
            all.push((
                subscription.replacing::<_, SubscriptionFacts>(&name).map_err(within)?,
                secret,
            ));
        }
        manifest.topics.push((topic.replacing::<_, TopicFacts>(&name).map_err(within)?, all));
    }
    Ok(Json(json!({ "changes": manifests.apply(by, manifest).await? })))
}

//! The handler of `GET /alerts`, which lists the alerts that the caller may see, newest first.

use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{LimitOption, Query};
use crate::http::problem::ApiResult;
use crate::model::{Caller, Offset};
use crate::topics::{CatalogReader, Consistency, EventReader, FoundEvent, Search};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AlertQuery {
    /// The offset in `_alerts` from which to go back.
    from: Option<Offset>,
    #[serde(default)]
    limit: LimitOption,
}

pub(super) async fn list(
    reader: CatalogReader,
    events: EventReader,
    Extension(caller): Extension<Caller>,
    Query(query): Query<AlertQuery>,
) -> ApiResult {
    let visible = reader.visible_alerts(caller)?;
    let search = Search {
        from: query.from,
        limit: query.limit.0,
        newest_first: true,
        visible,
        ..Search::default()
    };
    let found = events.search("_alerts", Consistency::Local, search, async {}).await?;
    let view = |FoundEvent { event, .. }: &FoundEvent| {
        let mut alert = Value::Object(serde_json::from_slice(&event.body()).unwrap_or_default());
        alert["offset"] = json!(event.offset());
        alert
    };
    Ok(Json(
        json!({ "alerts": Value::from_iter(found.events.iter().map(view)), "next": found.next }),
    ))
}

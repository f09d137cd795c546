//! Extractors that parse an API request's path, query and JSON body. Unlike axum's own, they fail
//! with a problem document, which names the field that is wrong.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use http::StatusCode;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::budget::Eviction;
use crate::http::AppState;
use crate::http::problem::{ApiResult, Problem};
use crate::model::{Invalid, limits, parse_json, without_type_names};
use crate::topics::{Consistency, Rejection};

pub(super) struct Path<T>(pub(super) T);
pub(super) struct Query<T>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Path(path.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.body_text()))?.0))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let query = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        Ok(Query(query.map_err(|error| {
            Invalid::new(error.path().to_string(), without_type_names(&error.inner().to_string()))
        })?))
    }
}

// The query of a request that reads one resource.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadOptions {
    #[serde(default)]
    pub(super) consistency: Consistency,
}

// The query of a request that lists resources. `from` is the first name or id of the page.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListOptions {
    #[serde(default)]
    pub(super) from: String,
    #[serde(default)]
    pub(super) limit: LimitOption,
    #[serde(default)]
    pub(super) consistency: Consistency,
}

// The most items in a page, from 1 to `PAGE_EVENTS`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "usize")]
// The OpenAPI document was released with this schema name.
#[schemars(rename = "Limit")]
pub(super) struct LimitOption(pub(super) usize);

impl Default for LimitOption {
    fn default() -> Self {
        LimitOption(100)
    }
}

impl TryFrom<usize> for LimitOption {
    type Error = String;

    fn try_from(limit: usize) -> Result<Self, String> {
        let max = limits::PAGE_EVENTS;
        (1..=max)
            .contains(&limit)
            .then_some(LimitOption(limit))
            .ok_or_else(|| format!("must be 1 to {max}"))
    }
}

/// A request's body, parsed as a JSON object whatever its `Content-Type` is. An empty body counts
/// as an empty object.
pub(super) struct JsonBody(pub(super) Map<String, Value>);

impl<S: Send + Sync> FromRequest<S> for JsonBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        Ok(JsonBody::read(request, limits::API_BODY_BYTES).await?.expand_shorthands()?)
    }
}

impl JsonBody {
    /// Reads a body of up to `max_bytes`, without a byte order mark. While it arrives, the request's headers and body count
    /// against the `request_memory` budget.
    pub(super) async fn read_bytes(request: Request, max_bytes: usize) -> ApiResult<bytes::Bytes> {
        let (head, body) = request.into_parts();
        let app = head.extensions.get::<AppState>().ok_or(Rejection::Unauthorized)?;
        let eviction = Arc::<Eviction>::default();
        let mut buffer = app.config.request_memory.buffer(eviction.clone());
        let mut bytes =
            head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        buffer.resize(bytes);
        let body = Limited::new(body, max_bytes).map_frame(|frame| {
            bytes += frame.data_ref().map_or(0, |it| it.len());
            buffer.resize(bytes);
            // Copy the piece, because it would otherwise keep the connection's whole read buffer
            // allocated.
            frame.map_data(|piece| bytes::Bytes::copy_from_slice(&piece))
        });
        let body = tokio::select! {
            body = tokio::time::timeout(limits::BODY_STALL_TIMEOUT, body.collect()) => body,
            () = eviction.happened() => return Err(Rejection::Overloaded.into()),
        };
        let body = body.map_err(|_| {
            Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not come in time")
        })?;
        let unreadable = |error: Box<dyn std::error::Error + Send + Sync>| {
            if error.is::<LengthLimitError>() {
                Problem::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body must be at most {max_bytes} bytes"),
                )
            } else {
                Problem::new(StatusCode::BAD_REQUEST, "the body is cut short or badly chunked")
            }
        };
        let body = body.map_err(unreadable)?.to_bytes();
        // Windows tools start a file with that mark.
        Ok(body.slice_ref(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)))
    }

    pub(super) async fn read(request: Request, max_bytes: usize) -> ApiResult<Self> {
        let body = JsonBody::read_bytes(request, max_bytes).await?;
        if body.trim_ascii().is_empty() {
            return Ok(JsonBody(Map::new()));
        }
        let problem = match parse_json(&body) {
            Ok(Value::Object(fields)) => return Ok(JsonBody(fields)),
            Ok(_) => "the body is not a JSON object".into(),
            Err(error) => {
                format!("the body is not a JSON object nested less than 128 deep: {error}")
            }
        };
        Err(Problem::new(StatusCode::BAD_REQUEST, problem))
    }

    pub(super) fn parse<T: DeserializeOwned>(self) -> Result<T, Invalid> {
        serde_path_to_error::deserialize(Value::Object(self.0)).map_err(|error| {
            let path = error.path().to_string();
            let problem = without_type_names(&error.into_inner().to_string());
            // serde reports a missing field at the path of its parent, and names it in the message.
            let missing =
                problem.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`'));
            Invalid::new(missing.filter(|_| path == ".").unwrap_or(&path), &problem)
        })
    }

    /// Removes and parses a field that is not part of the resource's settings, such as a secret.
    /// Returns `None` if the field is absent or null.
    pub(super) fn take<T: DeserializeOwned>(&mut self, field: &str) -> Result<Option<T>, Invalid> {
        serde_json::from_value(self.0.remove(field).unwrap_or_default())
            .map_err(|error| Invalid::new(field, without_type_names(&error.to_string())))
    }

    /// Parses the body of a PUT. It ignores the read-only fields that `Facts` lists, so that a
    /// client can send back what a GET returned.
    pub(super) fn parse_replacement<T: DeserializeOwned, Facts: JsonSchema>(
        mut self,
        name: &str,
    ) -> Result<T, Invalid> {
        let facts = schemars::schema_for!(Facts).to_value();
        self.0.retain(|field, _| facts["properties"].get(field).is_none());
        self.parse_named(name)
    }

    /// Parses the settings of the resource `name`. The body may omit the name, but not change it.
    fn parse_named<T: DeserializeOwned>(mut self, name: &str) -> Result<T, Invalid> {
        if self.0.entry("name").or_insert(name.into()) != name {
            return Err(Invalid::new("name", "must be the name in the path; a name cannot change"));
        }
        self.parse()
    }

    /// Applies this body to the settings `old` as a JSON merge patch (RFC 7396).
    pub(super) fn merge_into<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        old: &T,
    ) -> Result<T, Invalid> {
        let mut merged = json!(old);
        // If the patch changes an object's `kind`, replace that object instead of merging into it,
        // because the old kind's fields are not valid for the new one.
        for (field, new) in self.0.iter().filter(|(_, new)| new.get("kind").is_some()) {
            if let Some(old) = merged.get_mut(field).filter(|old| old["kind"] != new["kind"]) {
                // `accept.from` belongs to every kind, and losing it would let more senders in.
                *old = old.get("from").map_or(Value::Null, |from| json!({ "from": from }));
            }
        }
        json_patch::merge(&mut merged, &json!(self.0));
        JsonBody(merged.as_object().cloned().unwrap_or_default()).parse_named(name)
    }
}

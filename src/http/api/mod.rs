//! Every route but `/in/`. docs/reference.md describes them.

mod apply;
mod authorize;
mod backup;
mod cluster;
mod credentials;
mod events;
mod input;
mod node;
mod openapi;
mod operations;
mod subscriptions;
mod topics;
mod users;

use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use serde_json::{Value, json};

use super::AppState;
use super::problem::Problem;
use crate::catalog::Changed;
use crate::model::{LogIndex, Name};

pub(super) use self::authorize::credential;
pub(super) use self::events::{CredentialMasking, view as event_view};

type ApiResult<T = Json<Value>> = Result<T, Problem>;

/// How often a PATCH is merged anew when another change comes between its read and its write.
const PATCH_TRIES: usize = 8;

pub(super) fn router(site: AppState) -> Router {
    let mut router = super::console::router();
    for operations::Operation { path, route, rule, .. } in operations::all() {
        let site = site.clone();
        router = router.route(
            &path,
            route.route_layer(middleware::from_fn(move |request, next| {
                authorize::pass(site.clone(), rule, request, next)
            })),
        );
    }
    router
        .route("/openapi.json", get(async || Json(openapi::document())))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(node::ready))
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(middleware::map_response(harden))
        .with_state(site)
}

/// No answer is cached or framed, and none can run anything but the console's own files.
async fn harden(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
        base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "same-origin"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, http::HeaderValue::from_static(value))));
    response
}

async fn no_route() -> Problem {
    Problem::new(
        StatusCode::NOT_FOUND,
        "there is no such route; events go to /in/{topic}, and the API is under /api/v1",
    )
}

async fn no_method() -> Response {
    let mut response =
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
            .into_response();
    // The router knows which it takes.
    response.headers_mut().remove(ALLOW);
    response
}

type AtTip = ([(&'static str, String); 1], Json<Value>);

/// An answer, with the position of the log that was read for it.
fn at_tip(tip: LogIndex, body: Value) -> AtTip {
    ([("nightdesk-tip", tip.to_string())], Json(body))
}

fn status_of(changed: Changed) -> StatusCode {
    if changed == Changed::Created { StatusCode::CREATED } else { StatusCode::OK }
}

/// A page of a list by name. `next` is the `from` of the page after it.
fn listing<'a, T>(
    key: &str,
    limit: usize,
    mut all: impl Iterator<Item = (&'a Name, T)>,
    view: impl Fn(T) -> Value,
) -> Value {
    let page: Vec<Value> = all.by_ref().take(limit).map(|(_, item)| view(item)).collect();
    json!({ key: page, "next": all.next().map(|(name, _)| name) })
}

/// A resource: its settings, and then what is known of it.
fn resource(settings: &impl serde::Serialize, facts: Value) -> Value {
    let mut value = json!(settings);
    json_patch::merge(&mut value, &facts);
    value
}

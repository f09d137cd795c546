//! Builds the router from the list of operations, and adds the security headers to every response.

use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use http::StatusCode;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};

use super::{authorize, node, openapi, operations};
use crate::http::AppState;
use crate::http::problem::Problem;

pub(in crate::http) fn router(app: AppState) -> Router {
    let mut router = crate::http::console::router();
    for operations::Operation { path, route, rule, .. } in operations::all() {
        let app = app.clone();
        router = router.route(
            &path,
            route.route_layer(middleware::from_fn(move |request, next| {
                authorize::authorize_request(app.clone(), rule, request, next)
            })),
        );
    }
    router
        .route("/openapi.json", get(async || Json(openapi::document())))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(node::ready))
        .fallback(not_found)
        .method_not_allowed_fallback(method_not_allowed)
        .layer(middleware::map_response(add_security_headers))
        .with_state(app)
}

/// Forbids browsers to cache or frame a response, or to run any script but the console's own files.
async fn add_security_headers(mut response: Response) -> Response {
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

async fn not_found() -> Problem {
    Problem::new(
        StatusCode::NOT_FOUND,
        "there is no such route; events go to /in/{topic}, and the API is under /api/v1",
    )
}

async fn method_not_allowed() -> Response {
    let mut response =
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
            .into_response();
    // A `Problem` lists the methods of `/in/`. Without that header, axum adds this route's methods.
    response.headers_mut().remove(ALLOW);
    response
}

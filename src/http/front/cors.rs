//! Applies a topic's `cors` setting. The node answers preflights itself, so they work while the service is down.

use axum::response::{IntoResponse, Response};
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode};

use crate::http::problem::Problem;
use crate::model::{Cors, limits};

/// The response to a preflight. `None` if the request is not one.
pub(super) fn preflight<B>(cors: &Cors, request: &Request<B>) -> Option<Response> {
    let asked = Some(request.headers()).filter(|_| request.method() == Method::OPTIONS)?;
    let (origin, method) =
        (asked.get(ORIGIN)?.as_bytes(), asked.get(ACCESS_CONTROL_REQUEST_METHOD)?);
    if !cors.allows(origin) {
        return Some(
            Problem::new(
                StatusCode::FORBIDDEN,
                "the topic's cors.origins does not list this origin",
            )
            .into_response(),
        );
    }
    let mut headers = HeaderMap::new();
    allow_origin(cors, origin, &mut headers);
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    headers.extend(
        asked
            .get(ACCESS_CONTROL_REQUEST_HEADERS)
            .map(|it| (ACCESS_CONTROL_ALLOW_HEADERS, it.clone())),
    );
    headers.insert(ACCESS_CONTROL_MAX_AGE, limits::PREFLIGHT_MAX_AGE.as_secs().into());
    headers.insert(
        VARY,
        HeaderValue::from_static(
            "origin, access-control-request-method, access-control-request-headers",
        ),
    );
    Some((StatusCode::NO_CONTENT, headers).into_response())
}

/// Replaces any CORS headers of the service with those that `cors` gives a request from `origin`.
pub(super) fn add_headers(cors: &Cors, origin: Option<&[u8]>, headers: &mut HeaderMap) {
    let services = Vec::from_iter(
        headers.keys().filter(|it| it.as_str().starts_with("access-control-")).cloned(),
    );
    services.into_iter().for_each(|name| _ = headers.remove(name));
    if let Some(origin) = origin.filter(|it| cors.allows(it)) {
        // The names are listed, because `*` has no effect on a request with credentials.
        let exposed = Vec::from_iter(headers.keys().map(HeaderName::as_str)).join(", ");
        headers.extend(
            HeaderValue::try_from(exposed).ok().map(|it| (ACCESS_CONTROL_EXPOSE_HEADERS, it)),
        );
        allow_origin(cors, origin, headers);
    }
    headers.append(VARY, HeaderValue::from_static("origin"));
}

fn allow_origin(cors: &Cors, origin: &[u8], headers: &mut HeaderMap) {
    let allowed = HeaderValue::from_bytes(if cors.allows_all() { b"*" } else { origin });
    headers.extend(allowed.ok().map(|it| (ACCESS_CONTROL_ALLOW_ORIGIN, it)));
    if cors.credentials {
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
}

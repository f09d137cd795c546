//! Nothing reaches a handler but through here.

use axum::extract::{FromRequestParts, Request};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{AUTHORIZATION, ORIGIN};
use http::request::Parts;
use http::{Method, StatusCode};

use super::input::Path;
use super::{ApiResult, AppState};
use crate::catalog::Permission;
use crate::http::problem::Problem;
use crate::topics::{Rejection, bearer, host, session};

/// What a call needs, given the parameters in its path. `None` is no credential.
pub(super) type PermissionRule = Option<for<'a> fn(&'a [String]) -> Permission<'a>>;

/// `SameSite` lets a page on another port or a sibling host use the cookie, and this does not.
fn is_from_elsewhere(head: &Parts) -> bool {
    match (head.headers.get("sec-fetch-site"), head.headers.get(ORIGIN)) {
        (Some(site), _) => site != "same-origin" && site != "none",
        (None, Some(origin)) => {
            let own = origin.as_bytes().splitn(3, |byte| *byte == b'/').nth(2);
            own.is_none() || own != host(head)
        }
        (None, None) => false,
    }
}

/// A bearer token, or else the cookie of a request from our own pages.
pub(in crate::http) fn credential(head: &Parts) -> Option<&[u8]> {
    match head.headers.get(AUTHORIZATION) {
        Some(value) => bearer(value),
        None => session(&head.headers).filter(|_| !is_from_elsewhere(head)),
    }
}

pub(super) async fn pass(
    mut site: AppState,
    rule: PermissionRule,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let (mut head, body) = request.into_parts();
    let Some(rule) = rule else {
        if is_from_elsewhere(&head) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "a page of another site may not log in",
            ));
        }
        head.extensions.insert(site);
        return Ok(next.run(Request::from_parts(head, body)).await);
    };
    let token = credential(&head).ok_or(Rejection::Unauthorized)?.to_vec();
    let Path(parameters) = Path::<Vec<String>>::from_request_parts(&mut head, &()).await?;
    let need = rule(&parameters);
    // An operator needs these most when there is no quorum.
    let by = site.desk.authenticate(&token, matches!(need, Permission::Monitor)).await?;
    site.desk.require(by, need).await?;
    head.extensions.insert(by);
    let (mut desk, is_read) = (site.desk.clone(), head.method == Method::GET);
    head.extensions.insert(site);
    let response = next.run(Request::from_parts(head, body)).await;
    // A long poll can outlast its right.
    if is_read && response.status().is_success() {
        desk.require(by, need).await?;
    }
    Ok(response)
}

//! Nothing reaches a handler but through here.

use axum::extract::{FromRequestParts, Request};
use axum::middleware::Next;
use axum::response::Response;
use http::{Method, StatusCode};

use super::input::Path;
use crate::catalog::Permission;
use crate::http::AppState;
use crate::http::credential::{credential, is_from_elsewhere};
use crate::http::problem::{ApiResult, Problem};
use crate::topics::Rejection;

/// What a call needs, given the parameters in its path. `None` is no credential.
pub(super) type PermissionRule = Option<for<'a> fn(&'a [String]) -> Permission<'a>>;

pub(super) async fn pass(
    mut app: AppState,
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
        head.extensions.insert(app);
        return Ok(next.run(Request::from_parts(head, body)).await);
    };
    let token = credential(&head).ok_or(Rejection::Unauthorized)?.to_vec();
    let Path(parameters) = Path::<Vec<String>>::from_request_parts(&mut head, &()).await?;
    let need = rule(&parameters);
    // An operator needs these most when there is no quorum.
    let by = app.topics.access().authenticate(&token, matches!(need, Permission::Monitor)).await?;
    app.topics.reader = app.topics.access().require(by, need).await?;
    head.extensions.insert(by);
    let access = app.topics.access();
    let is_read = head.method == Method::GET;
    head.extensions.insert(app);
    let response = next.run(Request::from_parts(head, body)).await;
    // A long poll can outlast its right.
    if is_read && response.status().is_success() {
        access.require(by, need).await?;
    }
    Ok(response)
}

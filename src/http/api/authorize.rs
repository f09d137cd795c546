//! The middleware that authenticates an API request and checks its permission. Every operation in
//! `operations.rs` passes through it. It puts the `AppState` and the `Caller` in the request's
//! extensions, where the handlers find them.

use axum::extract::{FromRequestParts, Request};
use axum::middleware::Next;
use axum::response::Response;
use http::{Method, StatusCode};

use super::input::Path;
use crate::catalog::Permission;
use crate::http::AppState;
use crate::http::credential::{credential, is_cross_origin};
use crate::http::problem::{ApiResult, Problem};
use crate::topics::Rejection;

/// Gives the permission that an operation needs, from the parameters in its path. `None` means that
/// the operation needs no credential, which is so only for logging in.
pub(super) type PermissionRule = Option<for<'a> fn(&'a [String]) -> Permission<'a>>;

/// Runs the handler `next` if the request satisfies `rule`.
pub(super) async fn authorize_request(
    mut app: AppState,
    rule: PermissionRule,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let (mut head, body) = request.into_parts();
    let Some(rule) = rule else {
        if is_cross_origin(&head) {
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
    let permission = rule(&parameters);
    // For monitoring, accept a token without making sure that it has not just been revoked. That
    // check needs a quorum, and operators need these routes most when there is none.
    let caller =
        app.topics.access().authenticate(&token, matches!(permission, Permission::Monitor)).await?;
    // The new reader finds only the topic that was checked, even if another topic takes its name.
    app.topics.reader = app.topics.access().require(caller, permission).await?;
    head.extensions.insert(caller);
    let access = app.topics.access();
    let is_read = head.method == Method::GET;
    head.extensions.insert(app);
    let response = next.run(Request::from_parts(head, body)).await;
    // Check again, because the caller may have lost the permission during a long poll.
    if is_read && response.status().is_success() {
        access.require(caller, permission).await?;
    }
    Ok(response)
}

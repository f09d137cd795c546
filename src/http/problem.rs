//! Turns errors into HTTP responses. This file chooses the status code for each kind of error. The
//! body is a "problem document" in JSON, as RFC 9457 defines it.

use axum::response::{IntoResponse, Response};
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::model::Invalid;
use crate::nodes::MembershipError;
use crate::topics::Rejection;

/// Every value of [`Problem::cause`].
pub(super) const CAUSES: [&str; 9] =
    ["token", "signature", "size", "rate", "invalid", "loop", "quota", "disk", "unavailable"];

/// The result of an API handler.
pub(super) type ApiResult<T = axum::Json<serde_json::Value>> = Result<T, Problem>;

/// The body of an error, as RFC 9457 defines it.
#[derive(Serialize, JsonSchema)]
pub(super) struct ProblemBody {
    r#type: &'static str,
    title: Option<&'static str>,
    status: u16,
    detail: String,
    /// The setting or parameter that is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

/// An error that becomes a response.
pub(crate) struct Problem {
    status: StatusCode,
    detail: String,
    /// The setting or parameter that is wrong, if the error is about one.
    field: Option<String>,
    /// The seconds for `Retry-After`. Only 429, 503 and 507 responses have that header.
    retry_after_s: u64,
    /// The `WWW-Authenticate` header of a 401.
    challenge: &'static str,
    /// The label under which the metrics count a sender's request that is refused.
    pub(super) cause: &'static str,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl ToString) -> Self {
        let cause = match status.as_u16() {
            401 | 403 => "token",
            413 | 414 | 431 => "size",
            429 => "rate",
            507 => "disk",
            508 => "loop",
            500.. => "unavailable",
            _ => "invalid",
        };
        Problem {
            status,
            detail: detail.to_string(),
            field: None,
            retry_after_s: 1,
            challenge: "Bearer",
            cause,
        }
    }

    pub(super) fn status(&self) -> StatusCode {
        self.status
    }

    pub(super) fn detail(&self) -> &str {
        &self.detail
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Problem {
            field: Some(invalid.field.clone()),
            ..Problem::new(StatusCode::BAD_REQUEST, invalid)
        }
    }
}

impl From<MembershipError> for Problem {
    fn from(error: MembershipError) -> Self {
        let status = match error {
            MembershipError::Later(_) => StatusCode::SERVICE_UNAVAILABLE,
            MembershipError::Refused(_) => StatusCode::CONFLICT,
            MembershipError::NoSuchNode => StatusCode::NOT_FOUND,
        };
        Problem::new(status, error)
    }
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        use Rejection::*;
        let status = match rejection {
            Invalid(invalid) => return invalid.into(),
            TooOften(_, wait) => {
                return Problem {
                    retry_after_s: wait.as_secs() + 1,
                    ..Problem::new(StatusCode::TOO_MANY_REQUESTS, rejection)
                };
            }
            Malformed(_) => StatusCode::BAD_REQUEST,
            Unauthorized | Forged(_) | BadLogin | WrongSecret(_) => StatusCode::UNAUTHORIZED,
            BuiltIn | Forbidden | FixedForCustomer | Quota(_) | WrongAddress(_)
            | ReplyForbidden(_) => StatusCode::FORBIDDEN,
            Erased(_) => StatusCode::GONE,
            Outdated => StatusCode::PRECONDITION_FAILED,
            NoTopic(_) | NoSubscription(_) | NoEvent(_) | NoSchedule(_) | NoInstance(_)
            | NotWaiting(_) | NoUser | NoToken => StatusCode::NOT_FOUND,
            Method => StatusCode::METHOD_NOT_ALLOWED,
            Exists(_) | Raced | Busy | Conflict(_) | OldFormat(_) => StatusCode::CONFLICT,
            TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            HeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Full | OverQuota => StatusCode::INSUFFICIENT_STORAGE,
            Loop(_) | TooManyHops(_) => StatusCode::LOOP_DETECTED,
            TargetTooLong => StatusCode::URI_TOO_LONG,
            Overloaded | NoWorkers(_) | Unavailable | Fleet(_) => StatusCode::SERVICE_UNAVAILABLE,
            Unknown | NotReadable(_) => StatusCode::GATEWAY_TIMEOUT,
            Storage(ref error) => {
                tracing::error!("{error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let problem = Problem::new(status, &rejection);
        match rejection {
            Forged(_) => Problem { cause: "signature", ..problem },
            // Some senders present their password only after this challenge.
            WrongSecret(true) => Problem { challenge: "Basic realm=\"nightdesk\"", ..problem },
            OverQuota => Problem { cause: "quota", ..problem },
            _ => problem,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Problem { status, detail, field, retry_after_s, challenge, .. } = self;
        let body = ProblemBody {
            r#type: "about:blank",
            title: status.canonical_reason(),
            status: status.as_u16(),
            detail,
            field,
        };
        let mut response =
            (status, [(CONTENT_TYPE, "application/problem+json")], json!(body).to_string())
                .into_response();
        let extra_header = match status.as_u16() {
            401 => Some((WWW_AUTHENTICATE, HeaderValue::from_static(challenge))),
            405 => Some((ALLOW, HeaderValue::from_static("POST, PUT, PATCH, DELETE"))),
            429 | 503 | 507 => Some((RETRY_AFTER, retry_after_s.into())),
            _ => None,
        };
        response.headers_mut().extend(extra_header);
        response
    }
}

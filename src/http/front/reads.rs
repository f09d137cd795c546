//! Answers a GET, a HEAD or an OPTIONS on a topic with `respond.reads`, by passing it to the service.

use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode};

use super::isolation::FromSubscriber;
use crate::delivery::ReadError;
use crate::http::AppState;
use crate::http::meters::CallerResponse;
use crate::http::problem::Problem;
use crate::topics::{IncomingEvent, Rejection};

pub(super) async fn forward(
    app: &AppState,
    method: &Method,
    incoming: IncomingEvent<'_>,
) -> Result<Response, Problem> {
    let topic = incoming.spec.name.clone();
    let (read, _permit) = incoming.into_read()?;
    let result = match app.config.pauses_delivery {
        true => Err(ReadError::Failed("this node was started with --pause-delivery".into())),
        false => app.reads.forward(method, read).await,
    };
    app.ingest_metrics.record_response(if result.is_ok() {
        CallerResponse::Read
    } else {
        CallerResponse::FailedRead
    });
    let problem = match result {
        Ok(mut response) => {
            response.extensions_mut().insert(FromSubscriber);
            return Ok(response);
        }
        Err(ReadError::Filtered) => {
            Problem::new(StatusCode::NOT_FOUND, "the subscription's filter excludes this request")
        }
        Err(ReadError::Overloaded) => Rejection::Overloaded.into(),
        // The cause may name the service's address, which is not the caller's business.
        Err(ReadError::Failed(why)) => {
            app.ingest_metrics.log_failed_read(&topic, &why, app.clock.now());
            Problem::new(
                StatusCode::BAD_GATEWAY,
                "the service does not answer, and a read cannot wait for it",
            )
        }
    };
    Ok(problem.into_response())
}

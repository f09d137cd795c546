//! Receives the body of a sender's request, within the limits on memory and upload speed.

use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, timeout_at};

use crate::budget::Buffer;
use crate::http::problem::Problem;
use crate::model::limits;
use crate::topics::IncomingEvent;

/// Reads the body into `incoming`, and answers 408 if it arrives too slowly.
///
/// `buffer` counts the body against `request_memory` until the body is known to be large. From then
/// on, `incoming` holds a permit of the budget for large events instead.
pub(super) async fn receive_body(
    incoming: &mut IncomingEvent<'_>,
    mut body: Incoming,
    buffer: &mut Buffer,
) -> Result<(), Problem> {
    buffer.resize(incoming.unbudgeted_bytes());
    if let Some(len) = body.size_hint().exact() {
        incoming.declare_body_len(len)?;
    }
    // Each byte that arrives moves the deadline back, according to the least allowed rate.
    let mut deadline = Instant::now() + limits::BODY_STALL_TIMEOUT;
    // A second deadline, for a higher rate. It applies only while this upload holds a permit and
    // other uploads wait for one.
    let mut contended_deadline = deadline;
    while !body.is_end_stream() {
        // With a permit, wake up regularly to check whether other uploads have begun to wait.
        let next_check = incoming
            .is_blocking_others()
            .map_or(deadline, |_| deadline.min(Instant::now() + limits::GRACE_PERIOD / 4));
        let frame = timeout_at(next_check, body.frame()).await;
        let now = Instant::now();
        if frame.is_err() && now >= deadline
            || incoming.is_blocking_others() == Some(true) && now >= contended_deadline
        {
            return Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body came too slowly; nothing was stored",
            ));
        }
        let Ok(frame) = frame else { continue };
        let Some(frame) = frame else { break };
        let broken_body = |_| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                "the body is cut short or badly chunked; nothing was stored",
            )
        };
        if let Some(piece) = frame.map_err(broken_body)?.data_ref() {
            let had_permit = incoming.is_blocking_others().is_some();
            incoming.append_body(piece).await?;
            buffer.resize(incoming.unbudgeted_bytes());
            // One second for each byte, so that dividing by a rate gives the time for this piece.
            let byte_seconds = Duration::from_secs(piece.len() as u64);
            let now = Instant::now();
            deadline = (deadline + byte_seconds / limits::MIN_BODY_BYTES_PER_SECOND)
                .min(now + limits::BODY_STALL_TIMEOUT);
            contended_deadline = if had_permit {
                contended_deadline + byte_seconds / limits::CONTENDED_MIN_BODY_BYTES_PER_SECOND
            } else {
                now + limits::GRACE_PERIOD
            };
        }
    }
    Ok(())
}

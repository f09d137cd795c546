//! Reads the body of a subscriber's response to a delivery. Only the status decides the attempt's result. The body
//! is read for the delivery history, to free the connection, and perhaps as the answer for the event's caller.

use std::sync::Arc;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue};
use tokio::time::{timeout, timeout_at};

use crate::budget::{BufferBudget, Eviction};
use crate::delivery::outbound::Exchange;
use crate::model::{BudgetedBytes, end_to_end, limits};

/// A response's headers and body, or why they cannot be kept.
pub(super) type WholeResponse = Result<(HeaderMap, Bytes), String>;

pub(super) const NO_MEMORY: &str = "the node had no memory left for answers";

pub(super) struct SubscriberResponse {
    pub(super) status: u16,
    pub(super) retry_after: Option<HeaderValue>,
    /// The first bytes of the body, for the delivery history.
    pub(super) body_start: Vec<u8>,
    /// `None` unless it was asked for.
    pub(super) whole: Option<WholeResponse>,
    /// Present if the body has been read to its end, so that the connection can be used again.
    pub(super) finished: Option<Exchange>,
}

/// With `answer_memory`, the whole response is kept, and counts against that budget until it is dropped.
pub(super) async fn read(
    mut exchange: Exchange,
    answer_memory: Option<&Arc<BufferBudget>>,
) -> SubscriberResponse {
    let (mut body_start, mut whole) = (Vec::new(), None);
    let is_complete = match answer_memory {
        Some(budget) => {
            whole.insert(Box::pin(read_whole(&mut exchange, budget, &mut body_start)).await).is_ok()
        }
        None => {
            timeout(limits::RESPONSE_WAIT, discard(&mut exchange, &mut body_start)).await
                == Ok(Some(()))
        }
    };
    let (status, retry_after) = (exchange.status, exchange.headers.remove(RETRY_AFTER));
    SubscriberResponse {
        status,
        retry_after,
        body_start,
        whole,
        finished: is_complete.then_some(exchange),
    }
}

fn keep_start(body_start: &mut Vec<u8>, piece: &[u8]) {
    body_start.extend(piece.iter().take(limits::RECORDED_RESPONSE_BYTES - body_start.len()));
}

/// Returns `None` if the body is broken, or too long to be worth reading.
async fn discard(exchange: &mut Exchange, body_start: &mut Vec<u8>) -> Option<()> {
    let mut bytes_read = 0;
    while let Some(piece) = exchange.next_piece().await.ok()? {
        keep_start(body_start, &piece);
        bytes_read = Some(bytes_read + piece.len()).filter(|it| *it <= limits::RESPONSE_BYTES)?;
    }
    Some(())
}

async fn read_whole(
    exchange: &mut Exchange,
    budget: &Arc<BufferBudget>,
    body_start: &mut Vec<u8>,
) -> WholeResponse {
    // The values are copied, because they would otherwise keep the connection's read buffer in use.
    let copy = |(name, value): (&http::HeaderName, &HeaderValue)| {
        Some((name.clone(), value.as_bytes().try_into().ok()?))
    };
    let headers: HeaderMap = end_to_end(&exchange.headers).filter_map(copy).collect();
    let head_bytes: usize =
        headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if head_bytes >= limits::HEAD_BYTES {
        return Err(format!("its headers are larger than {} bytes", limits::HEAD_BYTES));
    }
    let eviction = Arc::<Eviction>::default();
    let (mut buffer, mut body) = (budget.buffer(eviction.clone()), Vec::new());
    buffer.resize(head_bytes);
    loop {
        let piece = tokio::select! {
            biased;
            () = eviction.happened() => return Err(NO_MEMORY.into()),
            piece = timeout_at(exchange.deadline, exchange.next_piece()) => piece,
        };
        let Some(piece) =
            piece.map_err(|_| "its body did not arrive within the subscription's timeout")??
        else {
            break;
        };
        keep_start(body_start, &piece);
        if body.len() + piece.len() > limits::ANSWER_BYTES {
            return Err(format!("its body is larger than {} bytes", limits::ANSWER_BYTES));
        }
        body.extend_from_slice(&piece);
        buffer.resize(head_bytes + body.len());
    }
    if !buffer.pin() {
        return Err(NO_MEMORY.into());
    }
    Ok((headers, Bytes::from_owner(BudgetedBytes { data: body.into(), _permit: buffer })))
}

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::CONTENT_TYPE;

use super::{Answer, Site};
use crate::topics::Rejection;

pub(super) async fn download(State(site): State<Site>) -> Answer<impl IntoResponse> {
    let (size, mut pieces, write) = site.keeper.backup().await.map_err(Rejection::from)?;
    // The writer runs as part of the body, so it ends with the connection.
    let writer = write.into_stream().filter_map(async |()| None);
    let body =
        Body::from_stream(stream::select(stream::poll_fn(move |cx| pieces.poll_recv(cx)), writer));
    Ok((
        [
            (CONTENT_TYPE.as_str(), "application/octet-stream".into()),
            ("nightdesk-bytes", size.to_string()),
        ],
        body,
    ))
}

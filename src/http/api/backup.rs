use axum::Extension;
use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::CONTENT_TYPE;

use super::{Answer, Site};
use crate::topics::Rejection;

pub(super) async fn download(Extension(site): Extension<Site>) -> Answer<impl IntoResponse> {
    site.desk.audit("backup.read", serde_json::json!({})).await?;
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

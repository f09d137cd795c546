//! The handler of `GET /backup`, which streams a backup of the cluster's data.

use axum::Extension;
use axum::body::Body;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;

use crate::http::AppState;
use crate::http::problem::ApiResult;
use crate::model::Caller;
use crate::topics::Rejection;

/// Records the download in the audit topic, and starts a task that writes the backup into the
/// response. The header `nightdesk-bytes` gives the backup's size.
pub(super) async fn download(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
) -> ApiResult<impl IntoResponse> {
    app.topics
        .audit()
        .record(caller, "backup.read", serde_json::json!({}), "downloaded a backup")
        .await?;
    let backup = app.chunk_server.backup(app.config.backup_stall).await;
    let (size, pieces, write) = backup.map_err(Rejection::from)?;
    app.scope.spawn("backup", write);
    Ok((
        [
            (CONTENT_TYPE.as_str(), "application/octet-stream".into()),
            ("nightdesk-bytes", size.to_string()),
        ],
        Body::from_stream(pieces),
    ))
}

use axum::Extension;
use axum::body::Body;
use axum::response::IntoResponse;

use http::header::CONTENT_TYPE;

use super::{ApiResult, AppState};
use crate::model::Caller;
use crate::topics::Rejection;

pub(super) async fn download(
    Extension(site): Extension<AppState>,
    Extension(by): Extension<Caller>,
) -> ApiResult<impl IntoResponse> {
    site.desk.audit(by, "backup.read", serde_json::json!({})).await?;
    let backup = site.keeper.backup(site.front.backup_stall).await;
    let (size, pieces, write) = backup.map_err(Rejection::from)?;
    site.scope.spawn("backup", write);
    Ok((
        [
            (CONTENT_TYPE.as_str(), "application/octet-stream".into()),
            ("nightdesk-bytes", size.to_string()),
        ],
        Body::from_stream(pieces),
    ))
}

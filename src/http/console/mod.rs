//! The console's files. It builds its pages from nodes and text, never from markup.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

use super::AppState;

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $kind, include_str!($name))),+),+]
    };
}

pub(super) fn router() -> Router<AppState> {
    let files = files! {
        "text/css": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript": "main.js", "dom.js", "api.js", "forms.js", "status.js", "topics.js", "subscriptions.js", "events.js", "access.js";
    };
    let all = files.into_iter().chain([("/", "text/html", include_str!("index.html"))]);
    all.fold(Router::new(), |router, (path, kind, text)| {
        router.route(
            path,
            get(async move || ([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], text)),
        )
    })
}

//! Serves the console, which is the web interface at `/`. Its files are compiled into the program.
//! Its scripts build pages from DOM nodes and text, never from HTML strings, so stored data cannot
//! inject markup.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

use super::AppState;

/// Expands to an array with each file's URL path, content type and text.
macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $kind, include_str!($name))),+),+]
    };
}

pub(super) fn router() -> Router<AppState> {
    let files = files! {
        "text/css": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript":
            "access.js", "api.js", "dialogs.js", "dom.js", "event-list.js", "event-text.js",
            "event.js", "fields.js", "format.js", "forms.js", "history.js", "live.js", "login.js",
            "machine-chart.js", "machines.js", "main.js", "status.js", "subscription-actions.js", "subscription-form.js",
            "subscriptions.js", "timers.js", "topic-form.js", "topics.js";
    };
    let all = files.into_iter().chain([("/", "text/html", include_str!("index.html"))]);
    all.fold(Router::new(), |router, (path, kind, text)| {
        router.route(
            path,
            get(async move || ([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], text)),
        )
    })
}

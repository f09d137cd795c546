//! Keeps a response under `/in/` or `/answers/` away from the console's session. These paths share the console's
//! origin, but their bytes are chosen by users: a subscriber's answer, a topic's `reply`, or a handshake's challenge.

use axum::response::Response;
use http::HeaderValue;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, SET_COOKIE, X_CONTENT_TYPE_OPTIONS};

use crate::model::SESSION_COOKIE;

/// Marks a response whose headers are a subscriber's.
#[derive(Clone)]
pub(in crate::http) struct FromSubscriber;

/// Headers that affect the whole origin, and not only their own response.
const ORIGIN_WIDE: [&str; 13] = [
    "accept-ch",
    "alt-svc",
    "clear-site-data",
    "critical-ch",
    "nel",
    "report-to",
    "reporting-endpoints",
    "service-worker-allowed",
    "set-cookie2",
    "set-login",
    "strict-transport-security",
    "use-as-dictionary",
    // A browser would answer it with a password that it has cached for another topic.
    "www-authenticate",
];

pub(super) fn isolate(response: &mut Response, topic: &str) {
    let is_from_subscriber = response.extensions_mut().remove::<FromSubscriber>().is_some();
    let headers = response.headers_mut();
    if is_from_subscriber {
        ORIGIN_WIDE.into_iter().for_each(|name| _ = headers.remove(name));
        let cookies = Vec::from_iter(
            headers.get_all(SET_COOKIE).iter().filter_map(|it| confined(it.as_bytes(), topic)),
        );
        headers.remove(SET_COOKIE);
        cookies.into_iter().for_each(|it| _ = headers.append(SET_COOKIE, it));
    }
    // JSON is never run, so the usual receipt goes without the extra headers.
    if is_from_subscriber || headers.get(CONTENT_TYPE).is_none_or(|it| it != "application/json") {
        headers.insert(
            CONTENT_SECURITY_POLICY,
            HeaderValue::from_static("sandbox; default-src 'none'"),
        );
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
}

/// A `Set-Cookie` value that applies only to `/in/{topic}` on this host. `None` if it could pass for the console's.
fn confined(cookie: &[u8], topic: &str) -> Option<HeaderValue> {
    fn name_of(pair: &[u8]) -> &[u8] {
        pair.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii()
    }
    let mut parts = cookie.split(|byte| *byte == b';');
    // A browser sends a cookie that has no name as its bare value, which may then be read as any name and value.
    let pair = parts.next().filter(|it| {
        ![&b""[..], SESSION_COOKIE.as_bytes()].contains(&name_of(it)) && !topic.is_empty()
    })?;
    let widens = |it: &&[u8]| {
        name_of(it).eq_ignore_ascii_case(b"path") || name_of(it).eq_ignore_ascii_case(b"domain")
    };
    let path = format!(" Path=/in/{topic}");
    let parts = Vec::from_iter(
        [pair].into_iter().chain(parts.filter(|it| !widens(it))).chain([path.as_bytes()]),
    );
    HeaderValue::from_bytes(&parts.join(&b';')).ok()
}

#[cfg(test)]
#[test]
fn a_subscribers_cookie_is_confined_to_its_topic() {
    let cases = [
        ("a=b", Some("a=b; Path=/in/t")),
        ("a=b; pAth =/; HttpOnly;Domain=example.com", Some("a=b; HttpOnly; Path=/in/t")),
        (" nightdesk_session =x; Path=/in/t", None),
        ("=nightdesk_session=x", None),
    ];
    for (given, expected) in cases {
        assert_eq!(
            confined(given.as_bytes(), "t"),
            expected.map(HeaderValue::from_static),
            "{given}"
        );
    }
}

//! Decides at ingest which of a request's headers are stored with the event, and so relayed to
//! subscribers. It also finds Nightdesk's own credentials in a request.

use std::collections::BTreeSet;

use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::model::{HostName, RecordBuilder, SESSION_COOKIE, end_to_end, is_forwarding_header};

/// The token in an `Authorization: Bearer` value.
pub(crate) fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

/// The sender's headers, without the hop-by-hop ones and those that Nightdesk sets itself.
fn relayed(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    end_to_end(headers).filter(|(name, _)| *name != HOST && !is_forwarding_header(name.as_str()))
}

fn is_session(cookie: &[u8]) -> bool {
    cookie.strip_prefix(SESSION_COOKIE.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
}

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(http::header::COOKIE)
        .iter()
        .flat_map(|it| it.as_bytes().split(|byte| *byte == b';'))
        .map(<[u8]>::trim_ascii)
}

/// The session token in the console's cookie.
pub(crate) fn session(headers: &HeaderMap) -> Option<&[u8]> {
    cookies(headers).find(|it| is_session(it))?.get(SESSION_COOKIE.len() + 1..)
}

/// Copies the headers that are to be relayed into `record`, without Nightdesk's own credentials.
/// `is_known` says whether a token is in this node's catalog. `secret_header` holds the topic's own secret.
///
/// Such a credential is left out even if the topic needs none. So is an unknown token in
/// Nightdesk's format, because this node may just not have applied its creation yet.
pub(super) fn write_relayed(
    head: &Parts,
    is_known: impl Fn(&[u8]) -> bool,
    secret_header: Option<&str>,
    record: &mut RecordBuilder,
) {
    let headers = &head.headers;
    // HTTP/2 may split `Cookie` into several headers, but HTTP/1 needs a single one. Joining also
    // removes the session cookie.
    let joins_cookies = head.version == http::Version::HTTP_2 || session(headers).is_some();
    let is_secret = |name: &str| secret_header.is_some_and(|it| it.eq_ignore_ascii_case(name));
    let is_copied = |name: &HeaderName| {
        !(joins_cookies && name == http::header::COOKIE || is_secret(name.as_str()))
    };
    for (name, value) in relayed(headers).filter(|(name, _)| is_copied(name)) {
        let token = value
            .as_bytes()
            .trim_ascii()
            .rsplit(u8::is_ascii_whitespace)
            .next()
            .filter(|_| name == AUTHORIZATION);
        // If the sender authenticates with `Nightdesk-Token`, an unknown token in `Authorization`
        // is meant for a subscriber that is another Nightdesk.
        let has_our_format = |token: &[u8]| {
            (token.starts_with(b"ndt_") || token.starts_with(b"nds_"))
                && !headers.contains_key("nightdesk-token")
        };
        if !token.is_some_and(|token| has_our_format(token) || is_known(token)) {
            record.header(name.as_str(), value.as_bytes());
        }
    }
    if joins_cookies
        && !is_secret("cookie")
        && let Some(cookie) = joined_cookies(headers)
    {
        record.header("cookie", &cookie);
    }
}

/// Joins all `Cookie` headers into one, without the session cookie. The separators within a header
/// are copied unchanged, so the result is never longer than the original headers.
fn joined_cookies(headers: &HeaderMap) -> Option<Vec<u8>> {
    let without_session = |value: &HeaderValue| {
        let cookies = value.as_bytes().split(|byte| *byte == b';');
        Vec::from_iter(cookies.filter(|it| !is_session(it.trim_ascii())))
            .join(&b';')
            .trim_ascii()
            .to_vec()
    };
    let all = headers.get_all(http::header::COOKIE).iter().map(without_session);
    let all = Vec::from_iter(all.filter(|it| !it.is_empty()));
    (!all.is_empty()).then(|| all.join(&b"; "[..]))
}

/// The `Host` header, or else the URI's authority, which HTTP/2 uses instead.
pub(crate) fn host(head: &Parts) -> Option<&[u8]> {
    head.headers
        .get(HOST)
        .map(|it| it.as_bytes())
        .or(head.uri.authority().map(|it| it.as_str().as_bytes()))
}

/// Writes the `X-Forwarded-*` headers for a request from `address`. The request's own values are
/// used only if it comes from a trusted proxy (`is_proxy`).
pub(super) fn write_forwarded(
    head: &Parts,
    address: &str,
    is_tls: bool,
    is_proxy: bool,
    hosts: &BTreeSet<HostName>,
    record: &mut RecordBuilder,
) {
    let from_proxy = |name| {
        is_proxy.then(|| head.headers.get_all(name)).into_iter().flatten().map(|it| it.as_bytes())
    };
    match is_proxy {
        true => record.header(
            "x-forwarded-for",
            &Vec::from_iter(from_proxy("x-forwarded-for").chain([address.as_bytes()]))
                .join(&b", "[..]),
        ),
        false => record.header("x-forwarded-for", address.as_bytes()),
    }
    // A service may build links from this, so a topic that has `hosts` passes on no other name.
    let is_listed = |it: &&[u8]| {
        hosts.is_empty() || HostName::in_header(it).is_some_and(|it| hosts.contains(&it))
    };
    if let Some(host) = from_proxy("x-forwarded-host").next().or(host(head)).filter(is_listed) {
        record.header("x-forwarded-host", host);
    }
    record.header(
        "x-forwarded-proto",
        from_proxy("x-forwarded-proto").next().unwrap_or(if is_tls { b"https" } else { b"http" }),
    );
    if is_proxy {
        write_forwarding_headers(
            &head.headers,
            &["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"],
            record,
        );
    }
}

/// Copies `Forwarded` and the `X-Forwarded-*` headers, apart from those in `except`.
pub(super) fn write_forwarding_headers(
    headers: &HeaderMap,
    except: &[&str],
    record: &mut RecordBuilder,
) {
    let is_copied = |name: &str| is_forwarding_header(name) && !except.contains(&name);
    for (name, value) in headers.iter().filter(|(name, _)| is_copied(name.as_str())) {
        record.header(name.as_str(), value.as_bytes());
    }
}

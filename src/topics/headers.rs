//! Which parts of a request's head are relayed, and which paths are refused.

use http::header::{AUTHORIZATION, CONNECTION, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::model::{RecordBuilder, SESSION_COOKIE};

/// The token in an `Authorization` value.
pub(crate) fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

/// The sender's headers, less those of this one hop and those that a delivery sets itself.
fn relayed(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let of_this_hop = headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let of_this_hop: Vec<&[u8]> = of_this_hop.map(<[u8]>::trim_ascii).collect();
    headers.iter().filter(move |(name, _)| match name.as_str() {
        "connection"
        | "keep-alive"
        | "proxy-authenticate"
        | "proxy-authorization"
        | "proxy-connection" => false,
        "te" | "trailer" | "transfer-encoding" | "upgrade" | "expect" | "host"
        | "content-length" => false,
        "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-proto" => false,
        name => {
            !name.starts_with("nightdesk-")
                && !of_this_hop.iter().any(|it| it.eq_ignore_ascii_case(name.as_bytes()))
        }
    })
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

/// The token in our cookie.
pub(crate) fn session(headers: &HeaderMap) -> Option<&[u8]> {
    cookies(headers).find(|it| is_session(it))?.get(SESSION_COOKIE.len() + 1..)
}

/// A credential of ours was meant for us, whether or not the topic asks for one, and even if it has
/// been revoked, which this node cannot tell from one that it has yet to hear of.
pub(super) fn write_relayed(
    head: &Parts,
    is_known: impl Fn(&[u8]) -> bool,
    record: &mut RecordBuilder,
) {
    let headers = &head.headers;
    // HTTP/2 splits that header, and HTTP/1 must have it in one.
    let joins = head.version == http::Version::HTTP_2 || session(headers).is_some();
    for (name, value) in
        relayed(headers).filter(|(name, _)| !joins || *name != http::header::COOKIE)
    {
        let token =
            value.as_bytes().rsplit(|byte| *byte == b' ').next().filter(|_| name == AUTHORIZATION);
        // With `Nightdesk-Token` beside it, an unknown one is for a subscriber that is a Nightdesk too.
        let looks_ours = |token: &[u8]| {
            (token.starts_with(b"ndt_") || token.starts_with(b"nds_"))
                && !headers.contains_key("nightdesk-token")
        };
        if !token.is_some_and(|token| is_known(token) || looks_ours(token)) {
            record.header(name.as_str(), value.as_bytes());
        }
    }
    if joins && let Some(cookie) = joined_cookies(headers) {
        record.header("cookie", &cookie);
    }
}

/// All `Cookie` headers as one, less our session. The bytes between two cookies of one header stay
/// as they are, so the result is never longer than the head that it came in.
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

pub(crate) fn host(head: &Parts) -> Option<&[u8]> {
    head.headers
        .get(HOST)
        .map(|it| it.as_bytes())
        .or(head.uri.authority().map(|it| it.as_str().as_bytes()))
}

pub(super) fn write_forwarded(
    head: &Parts,
    address: &str,
    is_tls: bool,
    is_proxy: bool,
    record: &mut RecordBuilder,
) {
    let said = |name| {
        is_proxy.then(|| head.headers.get_all(name)).into_iter().flatten().map(|it| it.as_bytes())
    };
    match is_proxy {
        true => record.header(
            "x-forwarded-for",
            &Vec::from_iter(said("x-forwarded-for").chain([address.as_bytes()])).join(&b", "[..]),
        ),
        false => record.header("x-forwarded-for", address.as_bytes()),
    }
    if let Some(host) = said("x-forwarded-host").next().or(host(head)) {
        record.header("x-forwarded-host", host);
    }
    record.header(
        "x-forwarded-proto",
        said("x-forwarded-proto").next().unwrap_or(if is_tls { b"https" } else { b"http" }),
    );
}

/// Whether a subscriber could read `path` as leading out of the subscription's own.
pub(super) fn has_dot_segment(path: &str) -> bool {
    if !path.contains(['.', '%']) {
        return false;
    }
    // Some servers decode a slash, or take a backslash for one, before they resolve the dots.
    let plain =
        path.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
    plain.split(['/', '\\']).any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_are_found_however_they_are_spelled() {
        for path in ["/.", "/..", "/a/../b", "/%2e", "/.%2E/", "/a/..%2Fb", "/..\\b", "/..;x/b"] {
            assert!(has_dot_segment(path), "{path}");
        }
        for path in ["", "/", "/a.b", "/...", "/.well-known", "/a/%2F/b", "/%252e%252e", "/a;.."] {
            assert!(!has_dot_segment(path), "{path}");
        }
    }
}

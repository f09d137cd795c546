//! Which parts of a request's head are relayed, and which paths are refused.

use http::header::CONNECTION;
use http::{HeaderMap, HeaderName, HeaderValue};

/// The token in an `Authorization` value.
pub(crate) fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

/// The sender's headers, less those of this one hop and those that a delivery sets itself.
pub(super) fn relayed(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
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

//! The rules for an event's path and query.

use super::{Invalid, limits};

/// Checks a path and a query that do not come from a request's own target. `field` names them in an error.
pub(crate) fn check_event_target(
    field: &str,
    path: &str,
    query: Option<&str>,
) -> Result<(), Invalid> {
    let target = query.map_or(path.into(), |it| format!("{path}?{it}"));
    let is_well_formed = (path.is_empty() || path.starts_with('/'))
        && !target.contains('#')
        && http::uri::PathAndQuery::try_from(format!("/{target}")).is_ok();
    Invalid::unless(
        is_well_formed,
        field,
        "the path must start with a slash, and have only characters that a URL may have",
    )?;
    let max = limits::TARGET_BYTES;
    Invalid::unless(
        target.len() <= max,
        field,
        format!("the path and query are larger than {max} bytes"),
    )?;
    Invalid::unless(!has_dot_segment(path), field, "the path has a `.` or `..` segment")
}

/// Whether `path` has a `.` or `..` segment, in any spelling. Deliveries append the path to the
/// subscription's URL, so such a segment could reach outside that URL's path.
pub(crate) fn has_dot_segment(path: &str) -> bool {
    if !path.contains(['.', '%']) {
        return false;
    }
    // Some servers decode a slash, or take a backslash for one, before they resolve the dots.
    let decoded =
        path.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
    decoded.split(['/', '\\']).any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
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

//! Parsing a duration. The command line includes this file too.

use std::time::Duration;

/// Reads text such as `500ms` or `1h 30m`. A sum too large for a `Duration` is `Duration::MAX`.
///
/// humantime gets one term at a time, because it panics when a sum of terms overflows.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let (mut sum, mut rest) = (Duration::ZERO, text);
    loop {
        let unit = rest.find(char::is_alphabetic).unwrap_or(rest.len());
        let unit_len = rest[unit..].find(|it: char| !it.is_alphabetic());
        let (term, after) = rest.split_at(unit_len.map_or(rest.len(), |len| unit + len));
        sum = sum.saturating_add(humantime::parse_duration(term).ok()?);
        if after.trim().is_empty() {
            return Some(sum);
        }
        rest = after;
    }
}

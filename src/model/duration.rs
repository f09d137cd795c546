//! Parses durations for settings and flags. `cli/mod.rs` also includes this file by its path, so it
//! must not import from the rest of the crate.

use std::time::Duration;

/// Parses text such as `500ms` or `1h 30m`. A sum too large for a `Duration` gives `Duration::MAX`.
///
/// The terms are passed to humantime one at a time, because it panics when their sum overflows.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let mut sum = Duration::ZERO;
    let mut rest = text;
    loop {
        let unit_start = rest.find(char::is_alphabetic).unwrap_or(rest.len());
        let unit_len = rest[unit_start..].find(|it: char| !it.is_alphabetic());
        let (term, after) = rest.split_at(unit_len.map_or(rest.len(), |len| unit_start + len));
        sum = sum.saturating_add(humantime::parse_duration(term).ok()?);
        if after.trim().is_empty() {
            return Some(sum);
        }
        rest = after;
    }
}

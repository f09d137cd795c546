//! Wall-clock timestamps, durations in settings, and helpers for the `rate` setting of topics and
//! subscriptions.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::ids::as_text;
use super::limits;

/// Milliseconds since the Unix epoch. As text it is RFC 3339; in serde it is the number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) fn plus(self, span: Duration) -> Self {
        Timestamp(self.0.saturating_add(span.as_millis() as u64))
    }

    pub(crate) fn minus(self, span: Duration) -> Self {
        Timestamp(self.0.saturating_sub(span.as_millis() as u64))
    }

    /// Parses an RFC 3339 time, or a date in UTC. A date means its first moment, or its last if `is_end`.
    pub(crate) fn parse_bound(text: &str, is_end: bool) -> Option<Self> {
        let text = text.trim();
        let time_of_day = if is_end { "23:59:59.999" } else { "00:00:00" };
        text.parse().or_else(|_| format!("{text}T{time_of_day}Z").parse()).ok()
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    pub(crate) fn since(self, earlier: Timestamp) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Timestamp(0).plus(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        SystemTime::UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_millisecond(self.0 as i64).unwrap_or(jiff::Timestamp::MAX);
        write!(f, "{time:.3}")
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        Ok(Timestamp(text.parse::<jiff::Timestamp>()?.as_millisecond().max(0) as u64))
    }
}

/// A duration that retains the text it was parsed from, so that the API does not show `24h` as
/// `1d`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Period {
    length: Duration,
    text: Box<str>,
}

impl Period {
    pub(crate) fn length(&self) -> Duration {
        self.length
    }
}

impl From<Duration> for Period {
    fn from(length: Duration) -> Self {
        let millis = length.min(limits::LONGEST_PERIOD).as_millis() as u64;
        let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
        // Use the largest unit that divides evenly, but write one day as `24h` and zero as `0s`.
        let fits = |&(name, unit): &(&str, u64)| {
            millis.is_multiple_of(unit)
                && (name == "s" || millis >= unit)
                && (name, millis) != ("d", unit)
        };
        let (name, unit) = units.into_iter().find(fits).unwrap_or(("ms", 1));
        Period {
            length: Duration::from_millis(millis),
            text: format!("{}{name}", millis / unit).into(),
        }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match super::duration::parse_duration(text) {
            Some(length) if length <= limits::LONGEST_PERIOD => {
                Ok(Period { length, text: text.into() })
            }
            Some(_) => Err(format!("{text:?} is longer than 100 years")),
            None => Err(format!("{text:?} is not a duration such as 500ms, 10s, 5m, 2h or 7d")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

as_text!(Period);

/// The time between two events at `rate` events a second.
pub(super) fn interval_of(rate: &serde_json::Number) -> Option<Duration> {
    Duration::try_from_secs_f64(rate.as_f64()?.recip()).ok()
}

pub(super) fn check_rate(rate: Option<&serde_json::Number>) -> Result<(), super::Invalid> {
    let is_valid =
        rate.and_then(|it| it.as_f64()).is_none_or(|rate| (0.0001..=1e6).contains(&rate));
    super::Invalid::unless(is_valid, "rate", "must be 0.0001 to 1000000 a second")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_written_in_its_largest_whole_unit() {
        for text in ["0s", "500ms", "1500ms", "90s", "5m", "24h", "36h", "7d"] {
            let period: Period = text.parse().unwrap();
            assert_eq!(Period::from(period.length()), period);
        }
        for text in ["", "7", "-1s", "soon", "200years"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }

    #[test]
    fn terms_are_added_and_a_sum_that_overflows_is_too_long() {
        for (text, millis) in
            [("1h 30m", 5_400_000), (" 1.5 s2ms ", 1502), ("1 000ms", 1000), ("0", 0)]
        {
            assert_eq!(text.parse::<Period>().unwrap().length().as_millis(), millis, "{text}");
        }
        for text in ["18446744073709551615s1000ms", "500ms 18446744073709551615s 500ms"] {
            assert!(text.parse::<Period>().unwrap_err().ends_with("longer than 100 years"));
        }
    }

    #[test]
    fn a_time_is_read_in_any_zone_and_written_in_utc() {
        let time: Timestamp = "2026-01-02T05:04:05+02:00".parse().unwrap();
        assert_eq!(time.to_string(), "2026-01-02T03:04:05.000Z");
    }
}

//! Computes when a schedule runs, and which of its missed runs are made up for. Only a proposer uses this, so that
//! applying an entry never depends on the rules of a time zone.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invalid, Period, Timestamp, limits};

/// What to do about the runs that were missed while the cluster was down: make the last, none, or the last 1,000.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Missed {
    #[default]
    Once,
    Skip,
    All,
}

const CRON_BYTES: usize = 1000;

pub(crate) enum Timing {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
}

#[derive(Debug, PartialEq)]
pub(crate) struct RunPlan {
    /// The times of the runs to make now.
    pub(crate) runs: Vec<Timestamp>,
    /// `None` if the schedule never runs again.
    pub(crate) next_run: Option<Timestamp>,
}

impl Timing {
    pub(crate) fn parse(
        cron: Option<&str>,
        every: Option<&Period>,
        zone: &str,
    ) -> Result<Self, Invalid> {
        let unknown = || {
            Invalid::new(
                "time_zone",
                format!("{zone:?} is not an IANA time zone such as Europe/Paris"),
            )
        };
        let zone =
            TimeZone::get(zone.trim()).ok().filter(|it| !it.is_unknown()).ok_or_else(unknown)?;
        match (cron, every.map(Period::length)) {
            (Some(text), None) if text.len() > CRON_BYTES => {
                Err(Invalid::new("cron", format!("must have at most {CRON_BYTES} bytes")))
            }
            (Some(text), None) => {
                // As in Vixie cron, a list or a range of times is a fixed time, which daylight saving neither skips
                // nor repeats.
                let parser = CronParser::builder()
                    .seconds(Seconds::Disallowed)
                    .year(Year::Disallowed)
                    .sloppy_ranges(true);
                let parsed =
                    parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(text.trim());
                let malformed = |error| {
                    Invalid::new(
                        "cron",
                        format!(
                            "{text:?} is not five fields as in crontab, or a name such as @daily ({error})"
                        ),
                    )
                };
                Ok(Timing::Cron(parsed.map_err(malformed)?.into(), zone))
            }
            (None, Some(every)) if every >= limits::SECOND => Ok(Timing::Every(every)),
            (None, Some(_)) => Err(Invalid::new("every", "must be at least 1s")),
            _ => Err(Invalid::new("cron", "exactly one of cron and every is required")),
        }
    }

    /// The runs after `time`. `anchor` is any one run, which matters only for `every`.
    fn runs_after(&self, time: Timestamp, anchor: Timestamp) -> impl Iterator<Item = Timestamp> {
        let next = move |time: &Timestamp| match self {
            Timing::Every(every) => {
                let every = every.as_millis() as i64;
                Some(Timestamp(
                    time.0 + (anchor.0 as i64 - time.0 as i64 - 1).rem_euclid(every) as u64 + 1,
                ))
            }
            Timing::Cron(cron, zone) => {
                let from = jiff::Timestamp::from_second(time.0 as i64 / 1000)
                    .ok()?
                    .to_zoned_datetime(zone.clone());
                Some(Timestamp(
                    cron.find_next_occurrence(&from, false).ok()?.timestamp().as_millisecond()
                        as u64,
                ))
            }
        };
        let mut last = Some(time);
        std::iter::from_fn(move || {
            last = next(&last?);
            last
        })
    }

    /// The first `count` runs after `time`. It is an error if there is none.
    pub(crate) fn first_runs(
        &self,
        time: Timestamp,
        anchor: Timestamp,
        count: usize,
    ) -> Result<Vec<Timestamp>, Invalid> {
        let runs = Vec::from_iter(self.runs_after(time, anchor).take(count));
        Invalid::unless(!runs.is_empty(), "cron", "never runs, because no date matches it")
            .map(|()| runs)
    }

    /// The earliest of the last `count` runs from `first` to `end`. It searches back from `end`, so the time that it
    /// takes does not grow with the length of an outage.
    fn start_of_last_runs(&self, first: Timestamp, end: Timestamp, count: usize) -> Timestamp {
        let mut span = limits::SECOND;
        loop {
            let from = end.minus(span).max(first);
            let runs = Vec::from_iter(self.runs_after(from, first).take_while(|it| *it <= end));
            match runs.len().checked_sub(count) {
                Some(start) => return runs[start],
                None if from == first => return first,
                None => span *= 2,
            }
        }
    }

    /// Chooses at most `room` runs to make at `now`. `due` is the first run that has not been made, and `started`
    /// is when the leader's process started. A failover misses no run, because the new leader was running.
    pub(crate) fn plan(
        &self,
        missed: Missed,
        due: Timestamp,
        (started, now): (Timestamp, Timestamp),
        room: usize,
    ) -> RunPlan {
        let missed_until = match () {
            () if now.since(due) > limits::MISSED_AFTER => Some(now),
            () => (started.since(due) > limits::MISSED_BEFORE_START).then_some(started.min(now)),
        };
        let first = match (missed_until, missed) {
            (None, _) => Some(due),
            (Some(end), Missed::Skip) => self.runs_after(end, due).next(),
            (Some(end), Missed::Once) => Some(self.start_of_last_runs(due, end, 1)),
            (Some(end), Missed::All) => {
                Some(self.start_of_last_runs(due, end, limits::MISSED_RUNS))
            }
        };
        let mut all = first
            .into_iter()
            .flat_map(|first| [first].into_iter().chain(self.runs_after(first, due)))
            .peekable();
        let runs = std::iter::from_fn(|| all.next_if(|it| *it <= now)).take(room).collect();
        RunPlan { runs, next_run: all.next() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Timestamp {
        format!("{text}:00Z").parse().unwrap()
    }

    #[test]
    fn daylight_saving_neither_skips_nor_repeats_a_fixed_time() {
        // Each row has the time from which to search, and then the runs, all in UTC.
        let table = [
            (
                "30 2 * * *",
                "America/New_York",
                "2027-03-13T00:00 2027-03-13T07:30 2027-03-14T07:00 2027-03-15T06:30",
            ),
            (
                "30 1 * * *",
                "America/New_York",
                "2027-11-06T00:00 2027-11-06T05:30 2027-11-07T05:30 2027-11-08T06:30",
            ),
            ("30 1 * * *", "America/New_York", "2027-11-07T06:10 2027-11-08T06:30"),
            (
                "30 2 * * *",
                "Australia/Sydney",
                "2027-10-01T00:00 2027-10-01T16:30 2027-10-02T16:00 2027-10-03T15:30",
            ),
            (
                "30 2 * * *",
                "Australia/Sydney",
                "2027-04-02T00:00 2027-04-02T15:30 2027-04-03T15:30 2027-04-04T16:30",
            ),
            (
                "30 2,14 * * *",
                "Europe/Berlin",
                "2027-10-31T00:00 2027-10-31T00:30 2027-10-31T13:30",
            ),
            (
                "30 2,14 * * *",
                "Europe/Berlin",
                "2027-03-28T00:00 2027-03-28T01:00 2027-03-28T12:30",
            ),
            (
                "@daily",
                "America/Santiago",
                "2027-09-04T00:00 2027-09-04T04:00 2027-09-05T04:00 2027-09-06T03:00",
            ),
            // An interval goes on by real time.
            (
                "*/30 * * * *",
                "Europe/Berlin",
                "2027-10-31T00:00 2027-10-31T00:30 2027-10-31T01:00 2027-10-31T01:30 2027-10-31T02:00",
            ),
            (
                "@hourly",
                "Europe/Berlin",
                "2027-03-27T23:30 2027-03-28T00:00 2027-03-28T01:00 2027-03-28T02:00",
            ),
            // As in crontab, either of the two fields for the day may match.
            ("0 0 13 * FRI", "UTC", "2027-01-07T00:00 2027-01-08T00:00 2027-01-13T00:00"),
        ];
        for (cron, zone, times) in table {
            let times = Vec::from_iter(times.split(' ').map(time));
            let timing = Timing::parse(Some(cron), None, zone).unwrap();
            assert_eq!(
                timing.first_runs(times[0], times[0], times.len() - 1).unwrap(),
                times[1..],
                "{cron} in {zone}"
            );
        }
    }

    #[test]
    fn missed_runs_are_made_once_never_or_up_to_a_thousand() {
        let minute = |count: u64| Timestamp(count * 60_000);
        for timing in [
            Timing::parse(Some("* * * * *"), None, "UTC").unwrap(),
            Timing::Every(Duration::from_secs(60)),
        ] {
            let plan = |missed, last: u64, room| {
                let now = minute(last).plus(limits::SECOND);
                timing.plan(missed, minute(1), (now, now), room)
            };
            let runs = |range: std::ops::Range<u64>| RunPlan {
                next_run: Some(minute(range.end)),
                runs: range.map(minute).collect(),
            };
            assert_eq!(plan(Missed::Once, 500_000, 9), runs(500_000..500_001));
            assert_eq!(plan(Missed::Skip, 500_000, 9), runs(500_001..500_001));
            assert_eq!(plan(Missed::All, 500_000, 2000), runs(499_001..500_001));
            assert_eq!(plan(Missed::All, 5, 9), runs(1..6));
            assert_eq!(plan(Missed::All, 5, 2), runs(1..3));
        }
    }

    #[test]
    fn a_failover_misses_no_run_but_a_short_outage_does() {
        let second = |count: u64| Timestamp(count * 1000);
        let runs = |started| {
            Timing::Every(limits::SECOND)
                .plan(Missed::Skip, second(10), (second(started), second(14)), 9)
                .runs
        };
        assert_eq!(runs(0), [10, 11, 12, 13, 14].map(second));
        assert_eq!(runs(13), [second(14)]);
    }
}

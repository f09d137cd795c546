//! A schedule's settings, with their defaults and validation. A schedule stores an event in its topic at the times
//! that `timing.rs` computes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::header_names::is_reserved_header;
use super::{
    Caller, Invalid, Method, Missed, Name, Period, RecordBuilder, Timestamp, Timing, TopicId,
    TopicSpec, check_event_target, check_header_name, limits,
};

/// A schedule's settings, in the same form in the API and in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ScheduleSpec {
    pub(crate) name: Name,
    /// Five fields as in crontab, or a name such as `@daily`. Either this or `every` is required.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cron: Option<String>,
    /// The time between two runs, at least 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) every: Option<Period>,
    /// The IANA name of the time zone of `cron`.
    #[serde(default = "default_time_zone")]
    pub(crate) time_zone: String,
    #[serde(default = "default_method")]
    pub(crate) method: String,
    /// The event's path, and perhaps a query.
    #[serde(default)]
    pub(crate) path: String,
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) body: String,
    #[serde(default)]
    pub(crate) missed: Missed,
}

fn default_time_zone() -> String {
    "UTC".into()
}

fn default_method() -> String {
    "POST".into()
}

impl ScheduleSpec {
    /// Settings that still lack `cron` or `every`.
    pub(crate) fn new(name: Name) -> Self {
        let (cron, every, path, headers, body, missed) = Default::default();
        ScheduleSpec {
            name,
            cron,
            every,
            time_zone: default_time_zone(),
            method: default_method(),
            path,
            headers,
            body,
            missed,
        }
    }

    pub(crate) fn timing(&self) -> Result<Timing, Invalid> {
        Timing::parse(self.cron.as_deref(), self.every.as_ref(), &self.time_zone)
    }

    pub(crate) fn has_same_timing(&self, other: &Self) -> bool {
        (&self.cron, &self.every, &self.time_zone) == (&other.cron, &other.every, &other.time_zone)
    }

    /// About how much memory the schedule needs.
    pub(crate) fn bytes(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| 64 + name.len() + value.len());
        512 + self.cron.as_ref().map_or(0, String::len)
            + self.path.len()
            + self.body.len()
            + headers.sum::<usize>()
    }

    fn target(&self) -> (&str, Option<&str>) {
        self.path.split_once('?').map_or((&self.path, None), |(path, query)| (path, Some(query)))
    }

    /// Validates the settings, and returns the time of the first run after `now`.
    pub(crate) fn check(&self, topic: &TopicSpec, now: Timestamp) -> Result<Timestamp, Invalid> {
        self.name.check()?;
        Invalid::unless(
            Method::from_name(&self.method).is_some(),
            "method",
            "must be POST, PUT, PATCH or DELETE",
        )?;
        check_event_target("path", self.target().0, self.target().1)?;
        check_event_headers("headers", self.headers.iter())?;
        let max = topic.max_body;
        Invalid::unless(
            self.body.len() as u64 <= max,
            "body",
            format!("is larger than the topic's max_body, {max} bytes"),
        )?;
        Ok(self.timing()?.first_runs(now, now, 1)?[0])
    }

    /// The event of the run at `time`.
    pub(crate) fn event(&self, topic: TopicId, caller: Caller, time: Timestamp) -> RecordBuilder {
        let method = Method::from_name(&self.method).unwrap_or(Method::Post);
        let mut record =
            RecordBuilder::new(topic, caller, method, self.target().0, self.target().1);
        self.headers
            .iter()
            .for_each(|(name, value)| record.header(&name.to_ascii_lowercase(), value.as_bytes()));
        record.header("nightdesk-schedule", self.name.as_str().as_bytes());
        record.header("nightdesk-scheduled-for", time.to_string().as_bytes());
        record.body(self.body.as_bytes());
        record
    }
}

/// Checks the headers of an event that does not come from a request.
pub(crate) fn check_event_headers<'a>(
    field: &str,
    mut headers: impl ExactSizeIterator<Item = (&'a String, &'a String)> + Clone,
) -> Result<(), Invalid> {
    let bytes: usize = headers.clone().map(|(name, value)| name.len() + value.len()).sum();
    let (count, size) = (limits::MAX_HEADERS, limits::HEAD_BYTES);
    Invalid::unless(
        headers.len() <= count && bytes < size,
        field,
        format!("must be at most {count}, of less than {size} bytes"),
    )?;
    headers.try_for_each(|(name, value)| {
        check_header_name(field, name)?;
        let lower = name.to_ascii_lowercase();
        Invalid::unless(
            !is_reserved_header(&lower) && lower != "host",
            field,
            format!("{name} is reserved and cannot be set"),
        )?;
        Invalid::unless(
            value.parse::<http::HeaderValue>().is_ok(),
            field,
            format!("the value of {name} has a control character"),
        )
    })
}

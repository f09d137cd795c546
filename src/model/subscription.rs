use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ids::as_text;
use super::{Event, Invalid, Method, Name, Offset, Period, Timestamp, digest, limits};

/// A subscription's settings, the same in the API and in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SubscriptionSpec {
    pub(crate) name: Name,
    pub(crate) url: SubscriberUrl,
    #[serde(default)]
    kind: SubscriptionKind,
    #[serde(default)]
    pub(crate) start: Start,
    #[serde(default = "default_order")]
    pub(crate) order: Order,
    #[serde(default = "default_concurrency")]
    pub(crate) concurrency: u32,
    #[serde(default = "default_timeout")]
    pub(crate) timeout: Period,
    #[serde(default)]
    pub(crate) retry: Retry,
    #[serde(default = "default_sign")]
    sign: Sign,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SubscriptionKind {
    #[default]
    Push,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
enum Sign {
    None {},
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Order {
    Resource {},
}

/// Events with the same key are delivered one at a time, in order. Two that collide only wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct OrderKey(u64);

impl Order {
    /// `None` for an event that need wait for no other.
    pub(crate) fn key_of(&self, event: &Event) -> Option<OrderKey> {
        let record = event.record();
        match self {
            Order::Resource {} if record.method == Method::Post => None,
            Order::Resource {} => Some(OrderKey(u64::from_le_bytes(digest(&[record.path])))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retry {
    pub(crate) waits: Vec<Period>,
    pub(crate) give_up_on: Vec<u16>,
}

impl Default for Retry {
    fn default() -> Self {
        const HOUR: u64 = 3600;
        let waits = [5, 300, 1800, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR];
        let waits = waits.map(|seconds| Duration::from_secs(seconds).into());
        Retry { waits: waits.into(), give_up_on: vec![410] }
    }
}

fn default_order() -> Order {
    Order::Resource {}
}

fn default_concurrency() -> u32 {
    32
}

fn default_timeout() -> Period {
    Duration::from_secs(30).into()
}

fn default_sign() -> Sign {
    Sign::None {}
}

impl SubscriptionSpec {
    pub(crate) fn new(name: Name, url: SubscriberUrl) -> Self {
        SubscriptionSpec {
            name,
            url,
            kind: SubscriptionKind::Push,
            start: Start::Latest,
            order: default_order(),
            concurrency: default_concurrency(),
            timeout: default_timeout(),
            retry: Retry::default(),
            sign: default_sign(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let most = limits::CONCURRENCY;
        let problem = format!("must be 1 to {most}");
        Invalid::unless((1..=most).contains(&self.concurrency), "concurrency", problem)?;
        Invalid::unless(self.timeout.length().as_millis() > 0, "timeout", "must be at least 1ms")?;
        let most = limits::RETRY_WAITS;
        let problem = format!("must have at most {most} waits");
        Invalid::unless(self.retry.waits.len() <= most, "retry.waits", problem)?;
        let failures = self.retry.give_up_on.iter().all(|status| (300..600).contains(status));
        Invalid::unless(failures, "retry.give_up_on", "a status here must be 300 to 599")
    }
}

/// The first event that a new subscription gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub(crate) enum Start {
    #[default]
    Latest,
    Earliest,
    Offset(Offset),
    Time(Timestamp),
}

impl TryFrom<Value> for Start {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let start = match value.as_str() {
            Some("latest") => Some(Start::Latest),
            Some("earliest") => Some(Start::Earliest),
            Some(time) => time.parse().ok().map(Start::Time),
            None => value.as_u64().map(|offset| Start::Offset(Offset(offset))),
        };
        start.ok_or(r#"must be "latest", "earliest", an offset, or an RFC 3339 time"#)
    }
}

impl From<Start> for Value {
    fn from(start: Start) -> Value {
        match start {
            Start::Latest => "latest".into(),
            Start::Earliest => "earliest".into(),
            Start::Offset(offset) => offset.0.into(),
            Start::Time(time) => time.to_string().into(),
        }
    }
}

/// An `http` or `https` URL, kept as typed.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SubscriberUrl {
    text: Box<str>,
    uri: Uri,
}

impl SubscriberUrl {
    pub(crate) fn uri(&self) -> &Uri {
        &self.uri
    }

    /// The request target for an event: our path, its path, our query, its query.
    pub(crate) fn target(&self, path: &str, query: Option<&str>) -> String {
        let ours = self.uri.path();
        let ours = if path.is_empty() { ours } else { ours.strip_suffix('/').unwrap_or(ours) };
        let mut target = [ours, path].concat();
        let own_query = self.uri.query().filter(|query| !query.is_empty());
        let query = query.filter(|query| own_query.is_none() || !query.is_empty());
        for (mark, query) in ['?', '&'].into_iter().zip(own_query.into_iter().chain(query)) {
            target.push(mark);
            target.push_str(query);
        }
        target
    }
}

impl FromStr for SubscriberUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uri: Uri = text.parse().map_err(|error| format!("not a URL: {error}"))?;
        let (authority, host) = uri.authority().map_or(("", ""), |it| (it.as_str(), it.host()));
        let problem = if !matches!(uri.scheme_str(), Some("http" | "https")) || host.is_empty() {
            "a URL starts with http:// or https:// and a host, as in http://localhost:3000"
        } else if authority.contains('@') {
            "a user or password in the URL would not be sent; leave it out"
        } else if authority != host && uri.port_u16().is_none_or(|port| port == 0) {
            "the port must be 1 to 65535"
        } else if text.contains('#') {
            "what follows a # would not be sent; leave it out, or write %23"
        } else {
            return Ok(SubscriberUrl { text: text.into(), uri });
        };
        Err(problem.into())
    }
}

impl fmt::Display for SubscriberUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

as_text!(SubscriberUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_joins_both_paths_and_both_queries_as_they_are() {
        for (url, path, query, target) in [
            ("http://h", "", None, "/"),
            ("http://h", "/a//b/", Some(""), "/a//b/?"),
            ("http://h/", "/a", None, "/a"),
            ("http://h/hook", "", None, "/hook"),
            ("http://h/hook/", "", None, "/hook/"),
            ("http://h/hook", "/%2F", Some("x=+&y"), "/hook/%2F?x=+&y"),
            ("http://h?k=1", "/a", Some("x"), "/a?k=1&x"),
            ("http://h/p?k=1", "", Some(""), "/p?k=1"),
        ] {
            assert_eq!(url.parse::<SubscriberUrl>().unwrap().target(path, query), target);
        }
    }

    #[test]
    fn a_url_that_would_not_work_as_typed_is_refused() {
        let urls =
            ["", "localhost:3000", "/a", "ftp://h", "http://", "http://u:p@h", "http://h/#a"];
        for url in
            urls.into_iter().chain(["http://h:99999", "http://h:0", "http://h /", "http://:80"])
        {
            assert!(url.parse::<SubscriberUrl>().is_err(), "{url}");
        }
        assert!("https://[::1]:8443/a".parse::<SubscriberUrl>().is_ok());
    }
}

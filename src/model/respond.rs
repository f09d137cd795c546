//! The settings with which a topic stands in for an application: `respond`, `hosts` and `cors`.

use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::as_text;
use super::{Invalid, Name, Period, limits};

/// Which subscription's answers go to a topic's callers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Respond {
    pub(crate) subscription: Name,
    /// How long a caller waits for the answer before it gets a 202.
    #[serde(default = "default_wait")]
    pub(crate) wait: Period,
    /// Whether GET, HEAD and OPTIONS are passed to the subscription's URL.
    #[serde(default)]
    pub(crate) reads: bool,
}

fn default_wait() -> Period {
    Duration::from_secs(5).into()
}

impl Respond {
    pub(crate) fn with_reads(subscription: Name) -> Self {
        Respond { subscription, wait: default_wait(), reads: true }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let max = limits::ANSWER_WAIT;
        Invalid::unless(
            self.wait.length() <= max,
            "respond.wait",
            format!("must be at most {max:?}"),
        )
    }
}

/// A DNS name in lower case, with no port. It is never an IP address, so that no topic can hide the API from a
/// client that uses the node's address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostName(String);

impl HostName {
    /// The name in the value of a `Host` header.
    pub(crate) fn in_header(value: &[u8]) -> Option<Self> {
        let text = str::from_utf8(value).ok()?;
        let (name, port) = text.split_once(':').unwrap_or((text, ""));
        name.parse().ok().filter(|_| port.bytes().all(|it| it.is_ascii_digit()))
    }
}

impl std::str::FromStr for HostName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_label = |it: &str| {
            !it.is_empty()
                && it.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() <= 253 && name.split('.').all(is_label) && name.parse::<IpAddr>().is_err() {
            Ok(HostName(name))
        } else {
            Err(format!(
                "{text:?} is not a host name such as shop.example; it may not be an IP address, or have a scheme, a port or a wildcard"
            ))
        }
    }
}

impl std::fmt::Display for HostName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

as_text!(HostName);

/// The origins whose pages may call a topic from a browser.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cors {
    /// Origins such as `https://shop.example`, or `*` for all.
    origins: Vec<String>,
    /// Whether such a page may send cookies.
    #[serde(default)]
    pub(crate) credentials: bool,
}

/// An origin as a browser writes it, apart from its case: with no slash at the end, and no default port.
fn normalized(origin: &str) -> &str {
    let origin = origin.trim().trim_end_matches('/');
    origin.strip_suffix(if origin.starts_with("https:") { ":443" } else { ":80" }).unwrap_or(origin)
}

impl Cors {
    pub(crate) fn allows_all(&self) -> bool {
        self.origins.iter().any(|it| it == "*")
    }

    pub(crate) fn allows(&self, origin: &[u8]) -> bool {
        self.allows_all()
            || self.origins.iter().any(|it| normalized(it).as_bytes().eq_ignore_ascii_case(origin))
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        Invalid::unless(!self.origins.is_empty(), "cors.origins", "must list an origin, or \"*\"")?;
        for origin in self.origins.iter().filter(|it| *it != "*") {
            let parts = normalized(origin).split_once("://");
            let is_origin = parts.is_some_and(|(scheme, host)| {
                !scheme.is_empty()
                    && !host.contains(['*', '@'])
                    && host.parse::<http::uri::Authority>().is_ok()
            });
            let problem = format!(
                "{origin:?} is not an origin such as https://shop.example, with no path or wildcard"
            );
            Invalid::unless(is_origin, "cors.origins", problem)?;
        }
        let problem =
            "would let any site act as a logged-in user; list the origins in place of \"*\"";
        Invalid::unless(!(self.credentials && self.allows_all()), "cors.credentials", problem)
    }
}

//! Value types for the settings of `nightdesk serve`. Each can be parsed both from a flag and from
//! the TOML settings file.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// An address to listen on, parsed from `host:port`. A host name is resolved during parsing, and an
/// IPv4 address is preferred.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ListenAddress(pub(super) SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        found.map(ListenAddress).ok_or_else(|| {
            format!("{text:?} is not an address with a port, such as 127.0.0.1:7410")
        })
    }
}

impl TryFrom<String> for ListenAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A list of strings. A flag gives it as one string, separated by commas or spaces. The settings
/// file may give either such a string or an array.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a list of texts")]
pub(super) enum TextList {
    Text(String),
    List(Vec<String>),
}

impl From<String> for TextList {
    fn from(text: String) -> Self {
        TextList::Text(text)
    }
}

impl TextList {
    /// The non-empty items. Strings inside an array are split at commas and spaces too.
    pub(super) fn items(self) -> Vec<String> {
        match self {
            TextList::Text(text) => {
                text.split([',', ' ']).filter(|it| !it.is_empty()).map(String::from).collect()
            }
            TextList::List(list) => TextList::Text(list.join(",")).items(),
        }
    }
}

/// A number of bytes, such as `1048576`, `500kB` or `1MiB`.
#[derive(Clone, Copy)]
pub(super) struct ByteSize(pub(super) u64);

impl FromStr for ByteSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_size::parse_size(text.trim())
            .map(ByteSize)
            .map_err(|_| "it is not a size such as 1048576, 500kB or 1MiB")
    }
}

impl ByteSize {
    pub(super) fn in_memory(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

/// Deserializes a number, a size or a boolean. It may be given as a string, which is what a variable becomes.
pub(super) fn scalar<'de, D: Deserializer<'de>, T: FromStr<Err: std::fmt::Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = super::output::text(&serde_json::Value::deserialize(deserializer)?);
    text.trim()
        .parse()
        .map(Some)
        .map_err(|why| serde::de::Error::custom(format!("{text:?} is not valid: {why}")))
}

/// Parses the value of a flag such as `--lease 30s`.
pub(super) fn parse_duration_flag(text: &str) -> Result<std::time::Duration, String> {
    super::duration::parse_duration(text)
        .ok_or_else(|| format!("{text:?} is not a duration, such as 30s or 5m"))
}

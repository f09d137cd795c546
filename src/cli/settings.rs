//! A node's settings. A flag beats a variable, which beats the file.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::BoolishValueParser;
use nightdesk::{Config, SyncPolicy};
use serde::Deserialize;

use super::{Failure, Result};

pub(super) const DEFAULT_DATA: &str = "nightdesk-data";
const DEFAULT_LISTEN: Address =
    Address(SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 7410));

#[derive(clap::Args, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    /// The data folder [default: ./nightdesk-data]
    #[arg(long, env = "NIGHTDESK_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where to take events and serve the API; port 0 picks a free one [default: 127.0.0.1:7410]
    #[arg(long, env = "NIGHTDESK_LISTEN", value_name = "ADDR")]
    listen: Option<Address>,
    /// Deliver what is posted to /in/default to this URL
    #[arg(long, env = "NIGHTDESK_FORWARD_TO", value_name = "URL", hide_env_values = true)]
    #[serde(alias = "forward-to")]
    pub(super) forward_to: Option<String>,
    /// When events are made durable [default: always]
    #[arg(long, env = "NIGHTDESK_SYNC")]
    sync: Option<SyncPolicy>,
    /// Allow an address that is not loopback, since a load balancer ends TLS
    #[arg(long, env = "NIGHTDESK_PLAIN_HTTP", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    #[serde(alias = "plain-http")]
    plain_http: Option<bool>,
    /// The admin's token, at the first start [default: a random one, in DIR/admin.token]
    #[arg(long, env = "NIGHTDESK_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    #[serde(alias = "admin-token")]
    admin_token: Option<String>,
    /// How much to log [default: info]
    #[arg(long, env = "NIGHTDESK_LOG", value_name = "LEVEL")]
    pub(super) log: Option<Level>,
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

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Address(SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        found.map(Address).ok_or_else(|| {
            format!("{text:?} is not an address with a port, such as 127.0.0.1:7410")
        })
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        text.parse()
    }
}

impl Settings {
    pub(super) fn from_file(path: &Path) -> Result<Self> {
        let wrong = |problem: &dyn std::fmt::Display| {
            Failure::Usage(format!("{}: {problem}", path.display()))
        };
        let text = std::fs::read_to_string(path).map_err(|error| wrong(&error))?;
        toml::from_str(&text).map_err(|error| wrong(&error.to_string().trim_end()))
    }

    pub(super) fn over(self, lower: Settings) -> Settings {
        Settings {
            data: self.data.or(lower.data),
            listen: self.listen.or(lower.listen),
            forward_to: self.forward_to.or(lower.forward_to),
            sync: self.sync.or(lower.sync),
            plain_http: self.plain_http.or(lower.plain_http),
            admin_token: self.admin_token.or(lower.admin_token),
            log: self.log.or(lower.log),
        }
    }

    pub(super) fn config(self) -> Result<Config> {
        let data = self.data.unwrap_or(DEFAULT_DATA.into());
        if data.as_os_str().is_empty() {
            return Err(Failure::Usage("data: must name a folder".into()));
        }
        let mut config = Config::on_disk(data)
            .listen(self.listen.unwrap_or(DEFAULT_LISTEN).0)
            .sync(self.sync.unwrap_or_default());
        if self.plain_http == Some(true) {
            config = config.plain_http();
        }
        if let Some(url) = self.forward_to {
            config = config.forward_to(url.trim());
        }
        if let Some(token) = self.admin_token {
            config = config.admin_token(token.trim());
        }
        Ok(config)
    }
}

//! The settings of the topics subsystem.

use std::fmt;

use crate::model::{AllowedNetworks, Invalid, SubscriberUrl, limits};

/// The settings for [`start`](super::start).
#[derive(Clone)]
#[must_use]
pub struct TopicsConfig {
    /// The log's open chunk is sealed (closed) once its entries reach this size.
    pub(crate) chunk_bytes: u64,
    /// How many deliveries in a row may lead to an event. This ends loops between subscriptions.
    pub(crate) max_hops: u32,
    pub(crate) admin_token: Option<String>,
    /// Whether to give the user `admin` a new token at this start.
    pub(crate) reset_admin_token: bool,
    /// A URL to which the topic `default` delivers. The topic and its subscription are created if
    /// they are missing.
    pub(crate) forward_to: Option<String>,
    /// Whether the topic `default` gets `respond`, with `reads`.
    pub(crate) responds: bool,
    /// The private networks that a non-admin user's subscription may deliver to.
    pub(crate) member_networks: Vec<String>,
}

impl Default for TopicsConfig {
    fn default() -> Self {
        TopicsConfig {
            chunk_bytes: limits::CHUNK_BYTES,
            max_hops: limits::DEFAULT_MAX_HOPS,
            admin_token: None,
            reset_admin_token: false,
            forward_to: None,
            responds: false,
            member_networks: Vec::new(),
        }
    }
}

impl TopicsConfig {
    /// Sets the token of the user `admin` at a cluster's first start. Without it, a random token is
    /// written to `admin.token` in the data folder. Only the HTTP API asks for a token.
    pub fn admin_token(self, token: impl Into<String>) -> Self {
        TopicsConfig { admin_token: Some(token.into()), ..self }
    }

    /// Checks the settings, and returns `forward_to` and `member_networks` parsed.
    pub(crate) fn check(&self) -> Result<(Option<SubscriberUrl>, AllowedNetworks), Invalid> {
        let is_printable =
            |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        Invalid::unless(
            self.admin_token.iter().all(is_printable),
            "admin_token",
            "must be printable ASCII with no spaces, and not empty",
        )?;
        Invalid::unless(
            !self.responds || self.forward_to.is_some(),
            "respond",
            "needs forward_to",
        )?;
        let forward_to = self.forward_to.as_deref().map(str::parse).transpose();
        let forward_to =
            forward_to.map_err(|problem: String| Invalid::new("forward_to", problem))?;
        let networks = self.member_networks.iter().map(String::as_str);
        Ok((forward_to, AllowedNetworks::parse("member_networks", networks)?))
    }
}

impl fmt::Debug for TopicsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicsConfig").finish_non_exhaustive()
    }
}

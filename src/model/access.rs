//! Users, roles, rights and token scopes, and the checks of a caller's rights on one topic.
//! `catalog/rights.rs` builds the API's permissions from these checks.
//!
//! A user has a right on a topic as an admin, as the topic's owner, or by a grant in the topic's
//! settings. A token's scope can only narrow that.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Name;

/// A user's settings, in the same form in the API and in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct UserSpec {
    pub(crate) name: Name,
    #[serde(default)]
    pub(crate) role: UserRole,
    /// An Ed25519 public key to log in with: an OpenSSH key line, or 32 bytes in base64.
    #[serde(default)]
    pub(crate) public_key: Option<String>,
    // Omitted when absent, so that the user can still be stored at format level 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) quota: Option<Quota>,
}

/// The most that a user may own. Each is unlimited if it is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Quota {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) topics: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) subscriptions: Option<u64>,
    /// The size of the events that the user's topics retain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bytes: Option<u64>,
}

/// An admin may do everything. A member has rights only on topics that they own or have a grant on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum UserRole {
    Admin,
    #[default]
    Member,
}

/// A kind of action that a grant or a token's scope allows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Right {
    /// Send events.
    Publish,
    /// Read events, and have subscriptions.
    Subscribe,
    /// Create, change and remove topics.
    Manage,
    /// Read the state of nodes, and metrics.
    Monitor,
}

/// Restricts a token to a part of what its user may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scope {
    #[serde(default)]
    pub(crate) rights: BTreeSet<Right>,
    /// The topics that the token may use. If absent, topics are not restricted.
    #[serde(default)]
    pub(crate) topics: Option<BTreeSet<Name>>,
    /// The market subjects that the token may use on the WebSocket, such as `hotels/*`.
    #[serde(default)]
    pub(crate) subjects: Vec<String>,
}

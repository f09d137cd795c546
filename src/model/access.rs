//! Users, roles, rights and token scopes, and the checks of a caller's rights on one topic.
//! `catalog/rights.rs` builds the API's permissions from these checks.
//!
//! A user has a right on a topic as an admin, as the topic's owner, or by a grant in the topic's
//! settings. A token's scope can only narrow that.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Name, TopicSpec};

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

/// An authenticated caller: the holder of a valid token or session.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Principal<'a> {
    pub(crate) caller: Caller,
    pub(crate) user: &'a Name,
    pub(crate) role: UserRole,
    /// `None` if the token has all of its user's rights.
    pub(crate) scope: Option<&'a Scope>,
}

impl Principal<'_> {
    pub(crate) fn is_admin(&self) -> bool {
        self.role == UserRole::Admin
    }

    /// Whether the token's scope allows `right` on `topic`. It does not check the user's own
    /// rights. Pass `None` for a right that is not about a topic.
    pub(crate) fn scope_has(&self, right: Right, topic: Option<&str>) -> bool {
        let covers_topic = |scope: &Scope| {
            scope.topics.as_ref().zip(topic).is_none_or(|(topics, topic)| topics.contains(topic))
        };
        self.scope.is_none_or(|scope| scope.rights.contains(&right) && covers_topic(scope))
    }

    /// Whether the user has `right` on `topic`, and the token's scope allows it too.
    pub(crate) fn may(&self, right: Right, topic: &TopicSpec) -> bool {
        let granted = topic.grants.get(self.user).is_some_and(|rights| rights.contains(&right));
        (self.is_admin() || topic.owner.as_ref() == Some(self.user) || granted)
            && self.scope_has(right, Some(topic.name.as_str()))
    }

    /// Whether the token has all of its user's powers over `topic`. A token without `manage` is
    /// treated as a member's, even if its user is an admin or the topic's owner.
    pub(crate) fn has_full_scope(&self, topic: &TopicSpec) -> bool {
        self.scope_has(Right::Manage, Some(topic.name.as_str()))
    }

    pub(crate) fn is_admin_or_owner(&self, topic: &TopicSpec) -> bool {
        self.is_admin() || topic.owner.as_ref() == Some(self.user)
    }

    /// Whether this caller may receive the `Authorization` and `Cookie` headers of the topic's
    /// senders.
    pub(crate) fn gets_credentials(&self, topic: &TopicSpec) -> bool {
        topic.share_credentials || self.is_admin_or_owner(topic) && self.has_full_scope(topic)
    }

    /// Whether this caller has any right on `topic`, and so may know that it exists.
    pub(crate) fn sees(&self, topic: &TopicSpec) -> bool {
        [Right::Publish, Right::Subscribe, Right::Manage]
            .into_iter()
            .any(|right| self.may(right, topic))
    }
}

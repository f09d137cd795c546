//! Users, and what they and their tokens may do.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Name, TopicSpec};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct UserSpec {
    pub(crate) name: Name,
    #[serde(default)]
    pub(crate) role: UserRole,
    /// An Ed25519 key: a line of OpenSSH's, or 32 bytes in base64.
    #[serde(default)]
    pub(crate) public_key: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum UserRole {
    Admin,
    #[default]
    Member,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Right {
    /// Send events.
    Publish,
    /// Read events, and have subscriptions.
    Subscribe,
    /// Make, change and remove topics.
    Manage,
    /// Read the state of nodes, and metrics.
    Monitor,
}

/// Narrows a token to a part of what its user may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scope {
    #[serde(default)]
    pub(crate) rights: BTreeSet<Right>,
    /// All, unless given.
    #[serde(default)]
    pub(crate) topics: Option<BTreeSet<Name>>,
    /// The subjects of the socket that it may use, such as `hotels/*`.
    #[serde(default)]
    pub(crate) subjects: Vec<String>,
}

/// Whoever has shown a good token.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Principal<'a> {
    pub(crate) caller: Caller,
    pub(crate) user: &'a Name,
    pub(crate) role: UserRole,
    pub(crate) scope: Option<&'a Scope>,
}

impl Principal<'_> {
    pub(crate) fn is_admin(&self) -> bool {
        self.role == UserRole::Admin
    }

    pub(crate) fn scope_has(&self, right: Right, topic: Option<&str>) -> bool {
        let names = |scope: &Scope| {
            scope.topics.as_ref().zip(topic).is_none_or(|(all, topic)| all.contains(topic))
        };
        self.scope.is_none_or(|scope| scope.rights.contains(&right) && names(scope))
    }

    pub(crate) fn may(&self, right: Right, topic: &TopicSpec) -> bool {
        let granted = topic.grants.get(self.user).is_some_and(|all| all.contains(&right));
        (self.is_admin() || topic.owner.as_ref() == Some(self.user) || granted)
            && self.scope_has(right, Some(topic.name.as_str()))
    }

    /// Whether its token has all of its user's powers over this topic. One without `manage` is
    /// treated as a member's, even if its user is an admin or the topic's owner.
    pub(crate) fn has_full_scope(&self, topic: &TopicSpec) -> bool {
        self.scope_has(Right::Manage, Some(topic.name.as_str()))
    }

    pub(crate) fn is_admin_or_owner(&self, topic: &TopicSpec) -> bool {
        self.is_admin() || topic.owner.as_ref() == Some(self.user)
    }

    /// Whether it may have the `Authorization` and `Cookie` of the topic's senders.
    pub(crate) fn gets_credentials(&self, topic: &TopicSpec) -> bool {
        topic.share_credentials || self.is_admin_or_owner(topic) && self.has_full_scope(topic)
    }

    pub(crate) fn sees(&self, topic: &TopicSpec) -> bool {
        [Right::Publish, Right::Subscribe, Right::Manage]
            .into_iter()
            .any(|right| self.may(right, topic))
    }
}

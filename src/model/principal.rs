//! An authenticated caller, and the rules for what it may do with a topic.

use super::{Caller, Name, Right, Scope, TopicSpec, UserRole};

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
    pub(crate) fn scope_allows(&self, right: Right, topic: Option<&str>) -> bool {
        let covers_topic = |scope: &Scope| {
            scope.topics.as_ref().zip(topic).is_none_or(|(topics, topic)| topics.contains(topic))
        };
        self.scope.is_none_or(|scope| scope.rights.contains(&right) && covers_topic(scope))
    }

    /// Whether the user has `right` on `topic`, and the token's scope allows it too.
    pub(crate) fn may(&self, right: Right, topic: &TopicSpec) -> bool {
        let granted = topic.grants.get(self.user).is_some_and(|rights| rights.contains(&right));
        (self.is_admin() || topic.owner.as_ref() == Some(self.user) || granted)
            && self.scope_allows(right, Some(topic.name.as_str()))
    }

    /// Whether the token has all of its user's powers over `topic`. A token without `manage` is
    /// treated as a member's, even if its user is an admin or the topic's owner.
    pub(crate) fn has_full_scope(&self, topic: &TopicSpec) -> bool {
        self.scope_allows(Right::Manage, Some(topic.name.as_str()))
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
    pub(crate) fn may_see(&self, topic: &TopicSpec) -> bool {
        [Right::Publish, Right::Subscribe, Right::Manage]
            .into_iter()
            .any(|right| self.may(right, topic))
    }
}

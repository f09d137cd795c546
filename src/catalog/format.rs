//! The format level is the version of the data format that all members of a cluster support. This
//! file says which rules the catalog applies at each level, and which changes need level 2.
//!
//! An entry is always applied by the rules of the level that was in force at its position in the
//! log. Otherwise, replaying an old log with a new release could undo a change, such as the
//! revocation of a token.

use super::{Catalog, Change};
use crate::model::{Caller, Timestamp, UserRole};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FormatRules {
    Format1,
    Format2,
}

impl Catalog {
    pub(super) fn rules(&self) -> FormatRules {
        if self.level < 2 { FormatRules::Format1 } else { FormatRules::Format2 }
    }

    /// Whether the cluster has reached this release's format level.
    pub(crate) fn is_at_current_level(&self) -> bool {
        self.level >= crate::model::FORMAT_LEVEL
    }

    /// Describes, for an error message, the part of `change` that level 1 cannot store or would
    /// apply unsafely. Returns `None` if there is no such part.
    pub(crate) fn needs_format_2(
        &self,
        caller: Caller,
        change: &Change,
        now: Timestamp,
    ) -> Option<&'static str> {
        match change {
            Change::PutTopic { spec, .. } => spec.share_credentials.then_some("share_credentials"),
            Change::PutSubscription { topic, .. } => {
                let principal = self.principal(caller, now)?;
                let topic = &self.topic_named(topic.as_str())?.spec;
                (principal.is_admin_or_owner(topic) && !principal.has_full_scope(topic))
                    .then_some("a subscription by an admin's or owner's token that lacks `manage`")
            }
            Change::DeleteUser { name } => {
                let mut subscriptions =
                    self.topics.values().flat_map(|it| it.subscriptions.values());
                let has_active_subscription = subscriptions
                    .any(|it| it.owner.as_ref() == Some(name) && it.halt_reason().is_none());
                (has_active_subscription && self.users().get(name)?.spec.role == UserRole::Admin)
                    .then_some("removing an admin whose subscriptions are not paused")
            }
            _ => None,
        }
    }
}

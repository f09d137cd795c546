//! The format level: which rules `apply` follows, and which changes need the newer ones.
//!
//! An entry is applied by the rules of the level at its place in the log, for ever. Otherwise
//! replaying an old log could undo what it did, such as revoking a token.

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

    /// Whether every member applies entries as this release does.
    pub(crate) fn is_at_current_level(&self) -> bool {
        self.level >= crate::model::FORMAT_LEVEL
    }

    /// The part of `change` that format 1 cannot store or would apply unsafely, in words.
    pub(crate) fn needs_format_2(
        &self,
        by: Caller,
        change: &Change,
        now: Timestamp,
    ) -> Option<&'static str> {
        match change {
            Change::PutTopic { spec, .. } => spec.share_credentials.then_some("share_credentials"),
            Change::PutSubscription { topic, .. } => {
                let (who, topic) =
                    (self.principal(by, now)?, &self.topic_named(topic.as_str())?.spec);
                (who.is_admin_or_owner(topic) && !who.has_full_scope(topic))
                    .then_some("a subscription by an admin's or owner's token that lacks `manage`")
            }
            Change::DeleteUser { name } => {
                let mut all = self.topics.values().flat_map(|it| it.subscriptions.values());
                let delivers = all.any(|it| it.owner.as_ref() == Some(name) && it.halt().is_none());
                (delivers && self.users().get(name)?.spec.role == UserRole::Admin)
                    .then_some("removing an admin whose subscriptions are not paused")
            }
            _ => None,
        }
    }
}

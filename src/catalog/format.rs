//! The format level is the version of the data format that all members of a cluster support. This
//! file says which rules the catalog applies at each level, and which changes need level 2.
//!
//! An entry is always applied by the rules of the level that was in force at its position in the
//! log. Otherwise, replaying an old log with a new release could undo a change, such as the
//! revocation of a token.

use super::{Catalog, CatalogUpdate, Change, SubscriptionAction};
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

    /// Whether the replicated state is kept in tables, as it is from level 2 on.
    pub(crate) fn has_tables(&self) -> bool {
        self.rules() != FormatRules::Format1
    }

    /// Migrates the catalog to level 2. This touches no file: the next seal writes every row, and each
    /// subscription's actor moves its retries and dead letters as it would any others.
    pub(super) fn move_to_tables(&mut self, updates: &mut Vec<CatalogUpdate>) {
        // Which removals a node remembers depends on when it last started, and none of them has a row.
        self.removed_subscriptions.clear();
        self.accounts.users.mark_only_present();
        self.accounts.tokens.mark_only_present();
        self.topics.mark_only_present();
        for topic in self.topics.select_mut(|_| true) {
            topic.subscriptions.by_id.mark_only_present();
            for name in Vec::from_iter(topic.subscriptions.values().map(|it| it.spec.name.clone()))
            {
                let Some(mut subscription) = topic.subscriptions.remove(&name) else { continue };
                let progress = &mut subscription.progress;
                // Level 1 went on counting dead letters that it no longer listed.
                progress.dead.remove_before(topic.first);
                progress.counts.dead = progress.dead.runs().map(|it| it.end.since(it.start)).sum();
                // A node that ran the release of level 1 lacks this field, and all nodes must agree.
                progress.standing.credentials_withheld = false;
                progress.standing.cannot_read = false;
                progress.standing.refusing = None;
                // A report that is in flight would undo these changes.
                progress.version += 1;
                subscription.start_candidates(subscription.progress.cursor..topic.next);
                updates.push(CatalogUpdate::Subscription(topic.id, subscription.id));
                topic.subscriptions.insert(subscription);
            }
        }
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
            Change::PutTopic { spec, .. } => spec.setting_that_needs_format_2(),
            Change::PutUser { spec, .. } => spec.quota.map(|_| "a quota"),
            Change::EraseEvent { .. } => Some("erasing an event"),
            Change::PutSchedule { .. }
            | Change::DeleteSchedule { .. }
            | Change::ControlSchedule { .. } => Some("a schedule"),
            Change::ControlSubscription {
                action: SubscriptionAction::Cancel(_) | SubscriptionAction::CancelDead,
                ..
            } => Some("cancelling"),
            Change::DeleteTopic { expect, .. }
            | Change::DeleteSubscription { expect, .. }
            | Change::DeleteUser { expect, .. }
                if !expect.is_anything() =>
            {
                Some("If-Match on a DELETE")
            }
            Change::PutSubscription { owner: Some(_), .. } => Some("handing a subscription over"),
            Change::PutSubscription { spec, .. }
                if spec.setting_that_needs_format_2().is_some() =>
            {
                spec.setting_that_needs_format_2()
            }
            Change::PutSubscription { topic, .. } => {
                let principal = self.principal(caller, now)?;
                let topic = &self.topic_named(topic.as_str())?.spec;
                (principal.is_admin_or_owner(topic) && !principal.has_full_scope(topic))
                    .then_some("a subscription by an admin's or owner's token that lacks `manage`")
            }
            Change::DeleteUser { name, .. } => {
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

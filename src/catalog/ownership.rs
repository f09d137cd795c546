//! Handing a subscription to another user, and what that user may then do. A *customer* owns a subscription that
//! was handed over, and has no right to read its topic.

use super::{Catalog, ChangeRefusal, Subscription, Topic};
use crate::model::{Event, Name, Principal, Right, Sign, SubscriptionSpec, Timestamp, UserRole};

impl Subscription {
    /// Whether `principal` owns this subscription because it was handed over, and the token's scope covers it.
    pub(crate) fn is_handed_to(&self, principal: &Principal, topic: &Topic) -> bool {
        self.is_handed_over
            && self.owner.as_ref() == Some(principal.user)
            && principal.scope_allows(Right::Subscribe, Some(topic.spec.name.as_str()))
    }

    /// Whether a customer may replace the settings by `new`. They must not come to see other events, or a
    /// provider's signature.
    pub(super) fn lets_customer_set(&self, new: &SubscriptionSpec, topic: &Topic) -> bool {
        let old = &self.spec;
        let has_provider_signature = |spec: &SubscriptionSpec| {
            spec.effective_sign(&topic.spec, self.gets_credentials(topic)) == Sign::Provider {}
        };
        (&old.filter, old.start) == (&new.filter, new.start)
            && (has_provider_signature(old) || !has_provider_signature(new))
    }

    /// Whether its owner must not get `event`. A former filter may have taken events that are meant for others.
    pub(crate) fn is_withheld_from_owner(&self, topic: &Topic, event: &Event) -> bool {
        self.is_handed_over
            && !self.spec.passes_filter(&self.spec.as_seen(event, self.gets_credentials(topic)))
    }

    /// Whether a user other than an admin or the topic's owner may have chosen its destination and its secret.
    pub(super) fn is_held_by_outsider(&self, topic: &Topic) -> bool {
        self.guarded && (self.owner.is_none() || self.owner != topic.spec.owner)
    }

    pub(super) fn hand_over(&mut self, owner: Name, is_admin: bool, now: Timestamp) {
        self.stays_guarded |= self.guarded;
        self.guarded |= !is_admin;
        (self.owner, self.is_handed_over, self.handed_over_at) = (Some(owner), true, now);
    }
}

impl Topic {
    /// The subscriptions that were handed to `principal`.
    pub(crate) fn handed_to(&self, principal: &Principal) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.values().filter(move |it| it.is_handed_to(principal, self))
    }
}

impl Catalog {
    /// Checks that `principal` may give the subscription `name`, which may be new, to `recipient`. An admin may
    /// give any to anyone, and a topic's owner may give their own to a member.
    pub(super) fn authorize_hand_over(
        &self,
        principal: &Principal,
        topic: &Topic,
        name: &Name,
        recipient: &Name,
    ) -> Result<(), ChangeRefusal> {
        let owner =
            topic.subscriptions.get(name).map_or(Some(principal.user), |it| it.owner.as_ref());
        if owner == Some(recipient) {
            return Ok(());
        }
        if !principal.is_admin_or_owner(&topic.spec) || !principal.has_full_scope(&topic.spec) {
            return Err(ChangeRefusal::Forbidden);
        }
        match self.users().get(recipient).ok_or(ChangeRefusal::NoOwner)?.spec.role {
            _ if principal.is_admin() => Ok(()),
            UserRole::Member if owner == Some(principal.user) => Ok(()),
            _ => Err(ChangeRefusal::Forbidden),
        }
    }
}

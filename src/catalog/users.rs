//! The catalog's users, tokens and sessions: looking them up for authentication, and applying
//! changes to them. A session is stored as a token that has no name.
//!
//! In this file, `at` is the log index of the entry being applied.

use std::collections::BTreeMap;

use super::accounts::{PasswordChange, Token, User};
use super::command::ChangeResult;
use super::{
    Catalog, CatalogUpdate, ChangeRefusal, Changed, FormatRules, Precondition, SubscriptionAction,
};
use crate::model::{
    Caller, LogIndex, Name, Principal, Right, Timestamp, TokenHash, TopicId, UserRole, UserSpec,
    limits,
};

impl Catalog {
    /// Finds a token's id from its text, even if the token has expired.
    pub(crate) fn caller(&self, token: &[u8]) -> Option<Caller> {
        self.accounts.callers.get(&TokenHash::of(token)).copied()
    }

    pub(crate) fn principal(&self, caller: Caller, now: Timestamp) -> Option<Principal<'_>> {
        self.accounts.principal(caller, now)
    }

    pub(crate) fn token(&self, caller: Caller) -> Option<&Token> {
        self.accounts.tokens.get(&caller).map(|(_, token)| token)
    }

    /// The tokens and sessions in order of id, starting at `from`.
    pub(crate) fn tokens(&self, from: Caller) -> impl Iterator<Item = (Caller, &Token)> {
        self.accounts.tokens.range(from..).map(|(caller, (_, token))| (*caller, token))
    }

    pub(crate) fn users(&self) -> &BTreeMap<Name, User> {
        &self.accounts.users
    }

    /// Creates the user `admin` or restores its role, and gives it a token named `admin.token` with
    /// this hash. Any earlier token of that name is revoked.
    pub(super) fn install_admin_token(&mut self, at: LogIndex, hash: TokenHash) -> ChangeResult {
        let user = Name::new_unchecked("admin");
        let name = Some("admin.token".to_owned());
        let public_key = self.users().get(&user).and_then(|it| it.spec.public_key.clone());
        let spec = UserSpec { name: user.clone(), role: UserRole::Admin, public_key, quota: None };
        self.put_user(
            at,
            Caller::HOST,
            spec,
            PasswordChange::Kept,
            Precondition::Anything,
            &mut Vec::new(),
        )?;
        let token_with_same_hash = self.accounts.callers.get(&hash).copied();
        self.accounts.revoke(|caller, it| {
            it.user == user && it.name == name || Some(caller) == token_with_same_hash
        });
        self.add_token(
            at,
            hash,
            Token { user, name, scope: None, created: self.now, expires: None },
        );
        Ok(Changed::Narrowed)
    }

    pub(super) fn put_user(
        &mut self,
        at: LogIndex,
        changed_by: Caller,
        spec: UserSpec,
        password: PasswordChange,
        expect: Precondition,
        updates: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        let name = spec.name.clone();
        let old = self.users().get(&spec.name).cloned();
        expect.check(old.as_ref().map(|it| it.revision), ChangeRefusal::NoUser)?;
        if spec.role != UserRole::Admin && self.accounts.is_last_admin(&name) {
            return Err(ChangeRefusal::LastAdmin);
        }
        // A new password or key ends the user's sessions, except the one that made the change.
        if password != PasswordChange::Kept
            || old.as_ref().is_some_and(|it| it.spec.public_key != spec.public_key)
        {
            self.accounts
                .revoke(|caller, it| it.user == name && it.name.is_none() && caller != changed_by);
        }
        let password = match password {
            PasswordChange::Kept => old.as_ref().and_then(|it| it.password.clone()),
            PasswordChange::Removed => None,
            PasswordChange::Hash(hash) => Some(hash),
        };
        let (id, created) = old.as_ref().map_or((at, self.now), |it| (it.id, it.created));
        self.accounts.users.insert(name, User { spec, password, revision: at, id, created });
        self.recheck_subscription_owners(at, None, updates);
        Ok(if old.is_some() { Changed::Narrowed } else { Changed::Created })
    }

    /// Removes a user with their tokens and grants. What they owned is left to the admins, so a
    /// later user with the same name inherits nothing.
    pub(super) fn delete_user(
        &mut self,
        at: LogIndex,
        name: &Name,
        updates: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        if self.accounts.is_last_admin(name) {
            return Err(ChangeRefusal::LastAdmin);
        }
        self.accounts.users.remove(name).ok_or(ChangeRefusal::NoUser)?;
        self.accounts.revoke(|_, it| it.user == *name);
        for topic in self.topics.select_mut(|it| {
            it.spec.owner.as_ref() == Some(name) || it.spec.grants.contains_key(name)
        }) {
            self.past.save(at, topic);
            let spec = std::sync::Arc::make_mut(&mut topic.spec);
            spec.owner.take_if(|owner| owner == name);
            spec.grants.remove(name);
            topic.revision = at;
        }
        self.recheck_subscription_owners(at, None, updates);
        Ok(Changed::Narrowed)
    }

    /// Brings subscriptions in line with their owners' current rights, in `only_topic` or else in
    /// all topics.
    ///
    /// A subscription is guarded (limited to public addresses) if its owner is not an admin. If its
    /// owner may no longer read the topic, it is paused and left to the admins.
    pub(super) fn recheck_subscription_owners(
        &mut self,
        at: LogIndex,
        only_topic: Option<TopicId>,
        updates: &mut Vec<CatalogUpdate>,
    ) {
        // At format level 1, the subscriptions of a removed admin continue to deliver.
        let pauses_unguarded = self.rules() != FormatRules::Format1;
        let range = only_topic.unwrap_or_default()..=only_topic.unwrap_or(TopicId(u64::MAX));
        let mut affected = Vec::new();
        for topic in self.topics.range(range).map(|(_, it)| it) {
            for subscription in topic.subscriptions.values() {
                let Some(user) = &subscription.owner else { continue };
                let principal = self.accounts.users.get(user).map(|it| Principal {
                    caller: Caller::HOST,
                    user,
                    role: it.spec.role,
                    scope: None,
                });
                let guarded = principal.map_or(subscription.guarded, |it| {
                    !it.is_admin() || subscription.restricted || subscription.stays_guarded
                });
                let owner_may_read = principal.is_some_and(|it| {
                    subscription.is_handed_over || it.may(Right::Subscribe, &topic.spec)
                });
                if !owner_may_read || guarded != subscription.guarded {
                    affected.push((topic.id, subscription.id, guarded, owner_may_read));
                }
            }
        }
        for (topic, id, guarded, owner_may_read) in affected {
            let found = self.topics.get_mut(&topic).and_then(|it| it.subscriptions.with_id_mut(id));
            let Some(subscription) = found else { continue };
            let was_guarded = std::mem::replace(&mut subscription.guarded, guarded);
            subscription.owner.take_if(|_| !owner_may_read);
            if !owner_may_read
                && (guarded || pauses_unguarded)
                && subscription.queue_action(at, SubscriptionAction::Pause).is_ok()
                || guarded != was_guarded
            {
                updates.push(CatalogUpdate::Subscription(topic, id));
            }
        }
    }

    /// Creates a token or a session, and removes expired ones. At the user's limit, a new token is
    /// refused, and a new session replaces the oldest.
    pub(super) fn create_token(
        &mut self,
        at: LogIndex,
        hash: TokenHash,
        token: Token,
        expect: Precondition,
        challenge: Option<TokenHash>,
    ) -> ChangeResult {
        expect.check(
            Some(self.users().get(&token.user).ok_or(ChangeRefusal::NoUser)?.revision),
            ChangeRefusal::NoUser,
        )?;
        let now = self.now;
        let accounts = &mut self.accounts;
        accounts.challenges.retain(|_, until| *until > now);
        // Retain a used challenge for twice its lifetime, because the clock of the node that issued
        // it may differ from the leader's.
        if challenge.is_some_and(|it| {
            accounts.challenges.insert(it, now.plus(limits::CHALLENGE_LIFETIME * 2)).is_some()
        }) {
            return Err(ChangeRefusal::Unauthorized);
        }
        accounts.revoke(|_, it| it.expires.is_some_and(|end| end <= now));
        let same_kind = Vec::from_iter(
            accounts
                .tokens
                .iter()
                .filter(|(_, (_, it))| {
                    it.user == token.user && it.name.is_some() == token.name.is_some()
                })
                .map(|(caller, _)| *caller),
        );
        match token.name {
            Some(_) if same_kind.len() >= limits::TOKENS_PER_USER => {
                return Err(ChangeRefusal::TooManyTokens);
            }
            None if same_kind.len() >= limits::SESSIONS_PER_USER => {
                accounts.revoke(|caller, _| caller == same_kind[0])
            }
            _ => {}
        }
        self.add_token(at, hash, token);
        Ok(Changed::Created)
    }

    fn add_token(&mut self, at: LogIndex, hash: TokenHash, token: Token) {
        self.accounts.callers.insert(hash.clone(), Caller::with_token(at));
        self.accounts.tokens.insert(Caller::with_token(at), (hash, token));
    }

    pub(super) fn revoke_token(&mut self, id: Caller) -> ChangeResult {
        self.token(id).ok_or(ChangeRefusal::NoToken)?;
        self.accounts.revoke(|caller, _| caller == id);
        Ok(Changed::Narrowed)
    }
}

//! Users and their credentials.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::changes::ChangeResult;
use super::{
    Catalog, CatalogUpdate, Change, ChangeRefusal, Changed, FormatRules, Precondition,
    SubscriptionAction,
};
use crate::model::{
    Caller, LogIndex, Name, Principal, Right, Scope, Secret, Timestamp, TokenHash, TopicId,
    UserRole, UserSpec, limits,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Accounts {
    users: BTreeMap<Name, User>,
    tokens: BTreeMap<Caller, (TokenHash, Token)>,
    callers: BTreeMap<TokenHash, Caller>,
    /// Those that have been used, until they expire.
    challenges: BTreeMap<TokenHash, Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) spec: UserSpec,
    /// Its hash.
    pub(crate) password: Option<Secret>,
    pub(crate) revision: LogIndex,
    /// The entry that made it. A name can be used again; this cannot.
    pub(crate) id: LogIndex,
    pub(crate) created: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Token {
    pub(crate) user: Name,
    /// A session has none.
    pub(crate) name: Option<String>,
    pub(crate) scope: Option<Scope>,
    pub(crate) created: Timestamp,
    pub(crate) expires: Option<Timestamp>,
}

/// What a change does to a password.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PasswordChange {
    Kept,
    Removed,
    Hash(Secret),
}

/// How an admin can log in. A session does not count, since it ends within hours.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LoginAbility {
    None,
    Expiring,
    Lasting,
}

impl Accounts {
    pub(super) fn principal(&self, caller: Caller, now: Timestamp) -> Option<Principal<'_>> {
        let (_, token) =
            self.tokens.get(&caller).filter(|(_, it)| it.expires.is_none_or(|end| now < end))?;
        Some(Principal {
            caller,
            user: &token.user,
            role: self.users.get(&token.user)?.spec.role,
            scope: token.scope.as_ref(),
        })
    }

    fn revoke(&mut self, doomed: impl Fn(Caller, &Token) -> bool) {
        for (_, (hash, _)) in
            self.tokens.extract_if(.., |caller, (_, token)| doomed(*caller, token))
        {
            self.callers.remove(&hash);
        }
    }

    /// The log's time has been set `back`, to `now`.
    pub(super) fn reset_clock(&mut self, now: Timestamp, back: std::time::Duration) {
        for (_, token) in self.tokens.values_mut().filter(|(_, it)| it.created > now) {
            (token.created, token.expires) = (now, token.expires.map(|end| end.minus(back)));
        }
    }

    /// The best way in that any admin would have once `change` is made.
    fn admin_access(&self, change: Option<&Change>, now: Timestamp) -> LoginAbility {
        let by_token = |user: &Name| {
            let usable = self.tokens.iter().filter(|(id, (_, it))| {
                it.user == *user
                    && it.name.is_some()
                    && it.scope.is_none()
                    && it.expires.is_none_or(|end| now < end)
                    && change != Some(&Change::RevokeToken { id: **id })
            });
            let access = |token: &Token| {
                if token.expires.is_some() { LoginAbility::Expiring } else { LoginAbility::Lasting }
            };
            usable.map(|(_, (_, token))| access(token)).max().unwrap_or(LoginAbility::None)
        };
        let by_user = self.users.iter().map(|(name, user)| {
            let (spec, password) = match change {
                Some(Change::DeleteUser { name: removed }) if removed == name => {
                    return LoginAbility::None;
                }
                Some(Change::PutUser { spec, password, .. }) if spec.name == *name => {
                    (spec, password)
                }
                _ => (&user.spec, &PasswordChange::Kept),
            };
            let has_password = match password {
                PasswordChange::Kept => user.password.is_some(),
                other => *other != PasswordChange::Removed,
            };
            match spec.role {
                UserRole::Member => LoginAbility::None,
                UserRole::Admin if has_password || spec.public_key.is_some() => {
                    LoginAbility::Lasting
                }
                UserRole::Admin => by_token(name),
            }
        });
        by_user.max().unwrap_or(LoginAbility::None)
    }

    /// Whether `change` takes away the last way to log in as an admin, or the last that does not expire.
    pub(super) fn locks_admins_out(&self, change: &Change, now: Timestamp) -> bool {
        matches!(
            change,
            Change::RevokeToken { .. } | Change::PutUser { .. } | Change::DeleteUser { .. }
        ) && self.admin_access(Some(change), now) < self.admin_access(None, now)
    }

    fn is_last_admin(&self, name: &Name) -> bool {
        self.users
            .values()
            .filter(|it| it.spec.role == UserRole::Admin)
            .map(|it| &it.spec.name)
            .eq([name])
    }
}

impl Catalog {
    /// Even if it has expired.
    pub(crate) fn caller(&self, token: &[u8]) -> Option<Caller> {
        self.accounts.callers.get(&TokenHash::of(token)).copied()
    }

    pub(crate) fn principal(&self, caller: Caller, now: Timestamp) -> Option<Principal<'_>> {
        self.accounts.principal(caller, now)
    }

    pub(crate) fn token(&self, caller: Caller) -> Option<&Token> {
        self.accounts.tokens.get(&caller).map(|(_, token)| token)
    }

    pub(crate) fn tokens(&self, from: Caller) -> impl Iterator<Item = (Caller, &Token)> {
        self.accounts.tokens.range(from..).map(|(caller, (_, token))| (*caller, token))
    }

    pub(crate) fn users(&self) -> &BTreeMap<Name, User> {
        &self.accounts.users
    }

    /// Makes the user `admin` an admin, with this token in place of the last that was made so.
    pub(super) fn enthrone(&mut self, at: LogIndex, hash: TokenHash) -> ChangeResult {
        let (user, name) = (Name::own("admin"), Some("admin.token".to_owned()));
        let public_key = self.users().get(&user).and_then(|it| it.spec.public_key.clone());
        let spec = UserSpec { name: user.clone(), role: UserRole::Admin, public_key };
        self.put_user(
            at,
            Caller::HOST,
            spec,
            PasswordChange::Kept,
            Precondition::Anything,
            &mut Vec::new(),
        )?;
        let same = self.accounts.callers.get(&hash).copied();
        self.accounts
            .revoke(|caller, it| it.user == user && it.name == name || Some(caller) == same);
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
        by: Caller,
        spec: UserSpec,
        password: PasswordChange,
        expect: Precondition,
        notices: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        let (name, old) = (spec.name.clone(), self.users().get(&spec.name).cloned());
        expect.check(old.as_ref().map(|it| it.revision), ChangeRefusal::NoUser)?;
        if spec.role != UserRole::Admin && self.accounts.is_last_admin(&name) {
            return Err(ChangeRefusal::LastAdmin);
        }
        if password != PasswordChange::Kept
            || old.as_ref().is_some_and(|it| it.spec.public_key != spec.public_key)
        {
            self.accounts.revoke(|caller, it| it.user == name && it.name.is_none() && caller != by);
        }
        let password = match password {
            PasswordChange::Kept => old.as_ref().and_then(|it| it.password.clone()),
            PasswordChange::Removed => None,
            PasswordChange::Hash(hash) => Some(hash),
        };
        let (id, created) = old.as_ref().map_or((at, self.now), |it| (it.id, it.created));
        self.accounts.users.insert(name, User { spec, password, revision: at, id, created });
        self.review_subscriptions(at, None, notices);
        Ok(if old.is_some() { Changed::Narrowed } else { Changed::Created })
    }

    /// What the user owned is left to the admins, and nothing passes to a later user of that name.
    pub(super) fn delete_user(
        &mut self,
        at: LogIndex,
        name: &Name,
        notices: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        if self.accounts.is_last_admin(name) {
            return Err(ChangeRefusal::LastAdmin);
        }
        self.accounts.users.remove(name).ok_or(ChangeRefusal::NoUser)?;
        self.accounts.revoke(|_, it| it.user == *name);
        for topic in self
            .topics
            .values_mut()
            .filter(|it| it.spec.owner.as_ref() == Some(name) || it.spec.grants.contains_key(name))
        {
            self.past.remember(at, topic);
            let spec = std::sync::Arc::make_mut(&mut topic.spec);
            spec.owner.take_if(|owner| owner == name);
            spec.grants.remove(name);
            topic.revision = at;
        }
        self.review_subscriptions(at, None, notices);
        Ok(Changed::Narrowed)
    }

    /// A subscription goes no further than its owner may. One whose owner may no longer read its
    /// topic is paused, and left to the admins.
    pub(super) fn review_subscriptions(
        &mut self,
        at: LogIndex,
        only: Option<TopicId>,
        notices: &mut Vec<CatalogUpdate>,
    ) {
        // Format 1 let the subscriptions of an admin who was removed go on.
        let pauses_all = self.rules() != FormatRules::Format1;
        let range = only.unwrap_or_default()..=only.unwrap_or(TopicId(u64::MAX));
        for (id, topic) in self.topics.range_mut(range) {
            for subscription in topic.subscriptions.values_mut() {
                let Some(user) = &subscription.owner else { continue };
                let principal = self.accounts.users.get(user).map(|it| Principal {
                    caller: Caller::HOST,
                    user,
                    role: it.spec.role,
                    scope: None,
                });
                let guarded = principal
                    .map_or(subscription.guarded, |it| !it.is_admin() || subscription.restricted);
                let (stays, was_guarded) = (
                    principal.is_some_and(|it| it.may(Right::Subscribe, &topic.spec)),
                    std::mem::replace(&mut subscription.guarded, guarded),
                );
                subscription.owner.take_if(|_| !stays);
                if !stays
                    && (guarded || pauses_all)
                    && subscription.add_errand(at, SubscriptionAction::Pause).is_ok()
                    || guarded != was_guarded
                {
                    notices.push(CatalogUpdate::Subscription(*id, subscription.id));
                }
            }
        }
    }

    pub(super) fn make_token(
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
        let (now, accounts) = (self.now, &mut self.accounts);
        accounts.challenges.retain(|_, until| *until > now);
        // Twice its life, since the clock that made it may not be the leader's.
        if challenge.is_some_and(|it| {
            accounts.challenges.insert(it, now.plus(limits::CHALLENGE * 2)).is_some()
        }) {
            return Err(ChangeRefusal::Unauthorized);
        }
        accounts.revoke(|_, it| it.expires.is_some_and(|end| end <= now));
        let alike = Vec::from_iter(
            accounts
                .tokens
                .iter()
                .filter(|(_, (_, it))| {
                    it.user == token.user && it.name.is_some() == token.name.is_some()
                })
                .map(|(caller, _)| *caller),
        );
        match token.name {
            Some(_) if alike.len() >= limits::TOKENS_A_USER => {
                return Err(ChangeRefusal::TooManyTokens);
            }
            None if alike.len() >= limits::SESSIONS_A_USER => {
                accounts.revoke(|caller, _| caller == alike[0])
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

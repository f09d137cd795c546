//! The users and their tokens and sessions, as the catalog stores them. `users.rs` changes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tracked::Tracked;
use crate::model::{
    Caller, LogIndex, Name, Principal, Scope, Secret, Timestamp, TokenHash, UserRole, UserSpec,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Accounts {
    pub(super) users: Tracked<Name, User>,
    /// Tokens and sessions, by id.
    pub(super) tokens: Tracked<Caller, (TokenHash, Token)>,
    /// Maps a token's hash to its id.
    pub(super) callers: BTreeMap<TokenHash, Caller>,
    /// Login challenges that have been used, each with the time until which a second use is
    /// refused.
    pub(super) challenges: BTreeMap<TokenHash, Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) spec: UserSpec,
    /// The password's hash. `None` if the user has no password.
    pub(crate) password: Option<Secret>,
    /// The index of the entry that last changed the user.
    pub(crate) revision: LogIndex,
    /// The index of the entry that created the user. Unlike a name, it is never reused.
    pub(crate) id: LogIndex,
    pub(crate) created: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Token {
    pub(crate) user: Name,
    /// `None` for a session.
    pub(crate) name: Option<String>,
    /// `None` if the token has all of its user's rights.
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

impl Accounts {
    /// The user and scope behind the token `caller`. `None` if it is unknown or has expired.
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

    pub(super) fn revoke(&mut self, should_revoke: impl Fn(Caller, &Token) -> bool) {
        let revoked =
            self.tokens.iter().filter(|(caller, (_, token))| should_revoke(**caller, token));
        for (caller, hash) in
            Vec::from_iter(revoked.map(|(caller, (hash, _))| (*caller, hash.clone())))
        {
            self.tokens.remove(&caller);
            self.callers.remove(&hash);
        }
    }

    /// Adjusts tokens that were created by a clock that was ahead, after the log's time has been
    /// set back to `now`.
    pub(super) fn reset_clock(&mut self, now: Timestamp, set_back_by: std::time::Duration) {
        for (_, token) in self.tokens.select_mut(|(_, it)| it.created > now) {
            (token.created, token.expires) = (now, token.expires.map(|end| end.minus(set_back_by)));
        }
    }

    pub(super) fn is_last_admin(&self, name: &Name) -> bool {
        self.users
            .values()
            .filter(|it| it.spec.role == UserRole::Admin)
            .map(|it| &it.spec.name)
            .eq([name])
    }
}

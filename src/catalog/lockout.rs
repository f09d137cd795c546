//! Finds the changes that would leave no admin able to log in, so that they can be refused.

use super::accounts::Accounts;
use super::{Change, PasswordChange, Token};
use crate::model::{Name, Timestamp, UserRole};

/// How an admin can log in, from worst to best. A session does not count, because it ends within
/// hours.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LoginAbility {
    None,
    /// Only with a token that will expire.
    Expiring,
    /// With a password, a public key, or a token that never expires.
    Lasting,
}

impl Accounts {
    /// The best way to log in that any admin would have after `change`, or has now if it is `None`.
    fn best_admin_login(&self, change: Option<&Change>, now: Timestamp) -> LoginAbility {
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
                Some(Change::DeleteUser { name: removed, .. }) if removed == name => {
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

    /// Whether `change` removes the last way to log in as an admin, or the last that does not
    /// expire.
    pub(super) fn locks_admins_out(&self, change: &Change, now: Timestamp) -> bool {
        matches!(
            change,
            Change::RevokeToken { .. } | Change::PutUser { .. } | Change::DeleteUser { .. }
        ) && self.best_admin_login(Some(change), now) < self.best_admin_login(None, now)
    }
}

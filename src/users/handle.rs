//! What the API does with users, sessions and tokens.

use std::net::IpAddr;

use nightdesk_actors::Address;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{LoginAttempt, Users, UsersMessage, keys};
use crate::catalog::{Change, Changed, PasswordChange, Precondition, Token};
use crate::model::{
    Authority, Caller, Invalid, Name, Period, Scope, Secret, Timestamp, TokenHash, UserSpec, limits,
};
use crate::topics::{Consistency, Desk, Rejection};

#[derive(Clone)]
pub(crate) struct UserAdmin(pub(super) Address<Users>);

/// With a password, or with a challenge and its signature.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Login {
    user: String,
    password: Option<Secret>,
    challenge: Option<String>,
    signature: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewToken {
    /// What it is for.
    name: String,
    /// The caller, unless an admin names another.
    user: Option<Name>,
    scope: Option<Scope>,
    expires_in: Option<Period>,
}

fn authority(desk: &Desk) -> Result<Authority, Rejection> {
    desk.store.identity().map(|it| it.authority).ok_or(Rejection::Unavailable)
}

async fn make(
    desk: &Desk,
    by: Caller,
    token: Token,
    expect: Precondition,
    challenge: Option<TokenHash>,
) -> Result<(Secret, Caller), Rejection> {
    let (text, hash) =
        TokenHash::mint(if token.name.is_some() { "ndt" } else { "nds" }, &desk.entropy);
    desk.change(by, Change::MakeToken { hash, token, expect, challenge }).await?;
    let id = desk.look(|catalog| catalog.caller(text.as_bytes()).ok_or(Rejection::NoToken)).await?;
    Ok((Secret(text), id))
}

impl UserAdmin {
    /// With no `password` the user keeps the present one, and with `Some(None)` has none.
    pub(crate) async fn put_user(
        &self,
        desk: &Desk,
        by: Caller,
        spec: UserSpec,
        password: Option<Option<Secret>>,
        expect: Precondition,
    ) -> Result<Changed, Rejection> {
        spec.name.check()?;
        let problem =
            "must be an Ed25519 key: a line that starts with ssh-ed25519, or 32 bytes in base64";
        Invalid::unless(
            spec.public_key.iter().all(|it| keys::parse(it).is_some()),
            "public_key",
            problem,
        )?;
        let password = match password {
            Some(Some(password)) => {
                let (least, most) = limits::PASSWORD_BYTES.into_inner();
                Invalid::unless(
                    (least..=most).contains(&password.0.len()),
                    "password",
                    format!("must have {least} to {most} bytes"),
                )?;
                let hashed =
                    self.0.ask(|reply| UsersMessage::Hash(password, reply), limits::HOLD).await;
                PasswordChange::Hash(hashed.ok().flatten().ok_or(Rejection::Overloaded)?)
            }
            Some(None) => PasswordChange::Removed,
            None => PasswordChange::Kept,
        };
        desk.change(by, Change::PutUser { spec, password, expect }).await
    }

    /// For any name, whether or not it is a user's.
    pub(crate) fn challenge(
        &self,
        desk: &Desk,
        user: &str,
    ) -> Result<(String, Timestamp), Rejection> {
        let expires = Timestamp::from(desk.clock.wall()).plus(limits::CHALLENGE);
        Ok((keys::challenge(authority(desk)?, user, expires, (desk.entropy)()), expires))
    }

    pub(crate) async fn log_in(
        &self,
        desk: &Desk,
        login: Login,
        from: IpAddr,
    ) -> Result<(Secret, Caller), Rejection> {
        desk.reach(Consistency::Strong).await?;
        let (user, now) = (
            desk.store.catalog().users().get(&*login.user).cloned(),
            Timestamp::from(desk.clock.wall()),
        );
        let (proven, challenge) = match (login.password, login.challenge, login.signature) {
            (Some(password), None, None) => {
                let (attempt, hash) = (
                    LoginAttempt { user: login.user, from },
                    user.as_ref().and_then(|it| it.password.clone()),
                );
                let asked = self
                    .0
                    .ask(
                        |reply| UsersMessage::Verify { attempt, password, hash, reply },
                        limits::HOLD,
                    )
                    .await;
                (
                    asked.map_err(|_| Rejection::Overloaded)?.map_err(|wait| {
                        Rejection::TooOften("there have been too many tries", wait)
                    })?,
                    None,
                )
            }
            (None, Some(challenge), Some(signature)) => {
                let key = user.as_ref().and_then(|it| keys::parse(it.spec.public_key.as_ref()?));
                // Any point will do to spend the same time on a user who has no key.
                let signed = keys::verify(key.unwrap_or([0; 32]), &challenge, &signature).and(key);
                (
                    signed
                        .and(keys::is_ours(authority(desk)?, &login.user, &challenge, now))
                        .is_some(),
                    Some(TokenHash::of(challenge.as_bytes())),
                )
            }
            _ => {
                return Err(Invalid::new(
                    "password",
                    "give either this, or a challenge and its signature",
                )
                .into());
            }
        };
        let Some(user) = user.filter(|_| proven) else {
            tracing::info!(%from, "a login has failed");
            return Err(Rejection::BadLogin);
        };
        let session = Token {
            user: user.spec.name,
            name: None,
            scope: None,
            created: now,
            expires: Some(now.plus(limits::SESSION)),
        };
        // The node vouches for the login, since the user has no token yet.
        make(desk, Caller::HOST, session, Precondition::Revision(user.revision), challenge)
            .await
            .map_err(|why| match why {
                Rejection::Unauthorized | Rejection::NoUser | Rejection::Raced => {
                    Rejection::BadLogin
                }
                other => other,
            })
    }

    pub(crate) async fn make_token(
        &self,
        desk: &Desk,
        by: Caller,
        NewToken { name, user, scope, expires_in }: NewToken,
    ) -> Result<(Secret, Caller), Rejection> {
        Invalid::unless((1..=128).contains(&name.len()), "name", "must have 1 to 128 bytes")?;
        let is_of_use = scope.iter().all(|it| !it.rights.is_empty() || !it.subjects.is_empty());
        Invalid::unless(
            is_of_use,
            "scope.rights",
            "must have publish, subscribe, manage or monitor, unless there are subjects",
        )?;
        let are_patterns = scope
            .iter()
            .flat_map(|it| &it.subjects)
            .all(|it| crate::model::Pattern::parse(it).is_some());
        Invalid::unless(
            are_patterns,
            "scope.subjects",
            "each must be a subject such as hotels/paris, or end in /*",
        )?;
        let own = desk.who(by, &desk.store.catalog())?.user.clone();
        let created = Timestamp::from(desk.clock.wall());
        let token = Token {
            user: user.unwrap_or(own),
            name: Some(name),
            scope,
            created,
            expires: expires_in.map(|it| created.plus(it.length())),
        };
        make(desk, by, token, Precondition::Anything, None).await
    }
}

//! [`UserAdmin`], through which the HTTP API stores users, logs them in and creates tokens. It has
//! the users subsystem check passwords and signatures, and commits each result to the Raft log. A
//! *session* is stored as a token without a name.

use std::net::IpAddr;

use nightdesk_actors::Address;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{KeyProof, LoginAttempt, Users, UsersMessage, keys};
use crate::catalog::{Change, Changed, PasswordChange, Precondition, Token};
use crate::model::{
    Authority, Caller, Entropy, Invalid, Name, Period, Scope, Secret, Timestamp, TokenHash,
    UserSpec, limits,
};
use crate::storage::NodeMetadata;
use crate::topics::{CatalogReader, ChangeWriter, Consistency, Rejection};

#[derive(Clone)]
pub(crate) struct UserAdmin {
    pub(super) actor: Address<Users>,
    pub(super) reader: CatalogReader,
    pub(super) changes: ChangeWriter,
    pub(super) metadata: NodeMetadata,
    pub(super) entropy: Entropy,
}

/// A login request. Give either `password`, or `challenge` and `signature`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Login {
    user: String,
    password: Option<Secret>,
    challenge: Option<String>,
    signature: Option<String>,
}

/// A request to create a token.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewToken {
    /// A label that says what the token is for.
    name: String,
    /// The token's user. The default is the caller, and only an admin may name another.
    user: Option<Name>,
    scope: Option<Scope>,
    expires_in: Option<Period>,
}

impl UserAdmin {
    /// The cluster's secret key, with which challenges are authenticated.
    fn authority(&self) -> Result<Authority, Rejection> {
        self.metadata.identity().map(|it| it.authority).ok_or(Rejection::Unavailable)
    }

    /// Generates a secret for `token`, commits the token, and returns the secret and the token's
    /// id. `challenge` is the hash of a login challenge, which the commit marks as used.
    async fn store_token(
        &self,
        by: Caller,
        token: Token,
        expect: Precondition,
        challenge: Option<TokenHash>,
    ) -> Result<(Secret, Caller), Rejection> {
        let (text, hash) =
            TokenHash::generate(if token.name.is_some() { "ndt" } else { "nds" }, &self.entropy);
        self.changes.commit(by, Change::MakeToken { hash, token, expect, challenge }).await?;
        let id = self
            .reader
            .lookup(|catalog| catalog.caller(text.as_bytes()).ok_or(Rejection::NoToken))
            .await?;
        Ok((Secret(text), id))
    }

    /// Creates or replaces a user. A `password` of `None` leaves the password unchanged, and
    /// `Some(None)` removes it.
    pub(crate) async fn put_user(
        &self,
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
                let (min, max) = limits::PASSWORD_BYTES.into_inner();
                Invalid::unless(
                    (min..=max).contains(&password.0.len()),
                    "password",
                    format!("must have {min} to {max} bytes"),
                )?;
                let hashed = self
                    .actor
                    .ask(|reply| UsersMessage::Hash(password, reply), limits::AVAILABILITY_TIMEOUT)
                    .await;
                PasswordChange::Hash(hashed.ok().flatten().ok_or(Rejection::Overloaded)?)
            }
            Some(None) => PasswordChange::Removed,
            None => PasswordChange::Kept,
        };
        self.changes.commit(by, Change::PutUser { spec, password, expect }).await
    }

    /// Returns a challenge for a login by public key, and when it expires. Any name gets one, so
    /// that the response does not reveal which users exist.
    pub(crate) fn challenge(&self, user: &str) -> Result<(String, Timestamp), Rejection> {
        let expires = self.reader.now().plus(limits::CHALLENGE_LIFETIME);
        Ok((keys::challenge(self.authority()?, user, expires, (self.entropy)()), expires))
    }

    /// Checks a login from the address `from`, and returns the new session's secret and id.
    pub(crate) async fn log_in(
        &self,
        login: Login,
        from: IpAddr,
    ) -> Result<(Secret, Caller), Rejection> {
        self.reader.catch_up_for(Consistency::Strong).await?;
        let user = self.reader.catalog().users().get(&*login.user).cloned();
        let now = self.reader.now();
        let (is_verified, challenge) = match (login.password, login.challenge, login.signature) {
            (Some(password), None, None) => {
                let attempt = LoginAttempt { user: login.user, from };
                let hash = user.as_ref().and_then(|it| it.password.clone());
                let response = self
                    .actor
                    .ask(
                        |reply| UsersMessage::Verify { attempt, password, hash, reply },
                        limits::AVAILABILITY_TIMEOUT,
                    )
                    .await;
                (
                    response.map_err(|_| Rejection::Overloaded)?.map_err(|wait| {
                        Rejection::TooOften("there have been too many login attempts", wait)
                    })?,
                    None,
                )
            }
            (None, Some(challenge), Some(signature)) => {
                let challenge_hash = TokenHash::of(challenge.as_bytes());
                let proof = KeyProof {
                    user: login.user,
                    key: user.as_ref().and_then(|it| keys::parse(it.spec.public_key.as_ref()?)),
                    authority: self.authority()?,
                    challenge,
                    signature,
                };
                let response = self.actor.ask(
                    |reply| UsersMessage::VerifySignature(proof, reply),
                    limits::AVAILABILITY_TIMEOUT,
                );
                (response.await.map_err(|_| Rejection::Overloaded)?, Some(challenge_hash))
            }
            _ => {
                return Err(Invalid::new(
                    "password",
                    "give either this, or a challenge and its signature",
                )
                .into());
            }
        };
        let Some(user) = user.filter(|_| is_verified) else {
            tracing::info!(%from, "a login has failed");
            return Err(Rejection::BadLogin);
        };
        let session = Token {
            user: user.spec.name,
            name: None,
            scope: None,
            created: now,
            expires: Some(now.plus(limits::SESSION_LIFETIME)),
        };
        // The node commits the session as itself, because the user has no token yet. The
        // precondition fails the login if the user has changed since the check above.
        self.store_token(Caller::HOST, session, Precondition::Revision(user.revision), challenge)
            .await
            .map_err(|rejection| match rejection {
                Rejection::Unauthorized | Rejection::NoUser | Rejection::Raced => {
                    Rejection::BadLogin
                }
                other => other,
            })
    }

    pub(crate) async fn make_token(
        &self,
        by: Caller,
        NewToken { name, user, scope, expires_in }: NewToken,
    ) -> Result<(Secret, Caller), Rejection> {
        Invalid::unless((1..=128).contains(&name.len()), "name", "must have 1 to 128 bytes")?;
        let allows_something =
            scope.iter().all(|it| !it.rights.is_empty() || !it.subjects.is_empty());
        Invalid::unless(
            allows_something,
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
        let caller_name = self.reader.principal(by, &self.reader.catalog())?.user.clone();
        let created = self.reader.now();
        let token = Token {
            user: user.unwrap_or(caller_name),
            name: Some(name),
            scope,
            created,
            expires: expires_in.map(|it| created.plus(it.length())),
        };
        self.store_token(by, token, Precondition::Anything, None).await
    }
}

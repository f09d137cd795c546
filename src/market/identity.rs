//! Who is at the other end of a socket, and for how long.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::jwt::JwtIssuer;
use super::record::MarketRecord;
use super::{ErrorCode, FrameError};
use crate::model::subject::Pattern;
use crate::model::{Caller, Entropy, Secret, Timestamp, TokenHash, digest};
use crate::topics::{AccessControl, CatalogReader, Rejection};

const ANONYMOUS: &str = "0 anonymous:";

/// A number, a space and a name. The number sets a user apart from an earlier one of that name.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct SocketIdentity(Arc<str>);

#[derive(Clone)]
pub(crate) struct SocketGrant {
    pub(crate) identity: SocketIdentity,
    /// All, unless given.
    pub(super) subjects: Option<Vec<Pattern>>,
    /// If it is a session or a token of ours.
    pub(crate) caller: Option<Caller>,
    pub(super) expires: Option<Timestamp>,
}

#[derive(Debug)]
pub(crate) struct AuthResult {
    pub(crate) pass: SocketGrant,
    /// For an anonymous client to come back with.
    pub(super) token: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GrantStatus {
    Good,
    /// This node may have missed a revocation.
    Unsure,
    Ended,
}

pub(crate) struct SocketAuthenticator {
    pub(crate) access: AccessControl,
    pub(crate) reader: CatalogReader,
    pub(crate) entropy: Entropy,
    pub(crate) issuer: Option<JwtIssuer>,
    pub(crate) allows_anonymous: bool,
}

impl SocketIdentity {
    pub(super) fn new(number: u64, name: impl fmt::Display) -> Self {
        SocketIdentity(format!("{number} {name}").into())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once(' ').unwrap_or_default().1
    }

    pub(super) fn as_key(&self) -> &str {
        &self.0
    }

    /// Whose room its records take. Anonymous identities cost nothing, so they share one.
    pub(super) fn account(&self) -> Arc<str> {
        if self.0.starts_with(ANONYMOUS) { Arc::default() } else { self.0.clone() }
    }
}

impl fmt::Display for SocketIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for SocketGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.identity.name())
    }
}

impl SocketGrant {
    pub(super) fn new(identity: SocketIdentity, subjects: Option<&[String]>) -> Self {
        let subjects = subjects.map(|all| all.iter().filter_map(|it| Pattern::parse(it)).collect());
        SocketGrant { identity, subjects, caller: None, expires: None }
    }

    pub(super) fn may_use(&self, subject: &str) -> bool {
        self.subjects.as_ref().is_none_or(|all| all.iter().any(|it| it.matches(subject)))
    }

    /// A wider pattern gives the part that it may use.
    pub(super) fn may_watch(&self, pattern: &Pattern) -> bool {
        self.subjects.as_ref().is_none_or(|all| all.iter().any(|it| it.overlaps(pattern)))
    }

    pub(super) fn may_have(&self, record: &MarketRecord) -> bool {
        self.may_use(&record.subject) && (record.offer.is_none() || record.buyer == self.identity)
    }
}

impl From<Rejection> for FrameError {
    fn from(rejection: Rejection) -> Self {
        let code = match rejection {
            Rejection::Unauthorized => {
                return FrameError::of(
                    ErrorCode::Unauthorized,
                    "this needs a valid session, token or JWT",
                );
            }
            Rejection::Forbidden => ErrorCode::Forbidden,
            Rejection::NoTopic(_) => ErrorCode::NotFound,
            _ => ErrorCode::Unavailable,
        };
        FrameError::new(code, rejection)
    }
}

impl SocketAuthenticator {
    pub(crate) async fn admit(&self, token: Option<Secret>) -> Result<AuthResult, FrameError> {
        let token = token.unwrap_or_else(|| Secret(TokenHash::mint("nda", &self.entropy).0));
        let is_ours = self.reader.catalog().caller(token.0.as_bytes()).is_some();
        let pass = match &self.issuer {
            Some(issuer) if !is_ours && token.0.split('.').count() == 3 => {
                issuer.verify(&token.0, self.reader.now()).await?
            }
            // Its identity follows from it, so no node needs to remember it.
            _ if !is_ours && self.allows_anonymous && token.0.starts_with("nda_") => {
                let identity = SocketIdentity(
                    format!("{ANONYMOUS}{}", hex::encode(digest::<16>(&[token.0.as_bytes()])))
                        .into(),
                );
                return Ok(AuthResult {
                    pass: SocketGrant::new(identity, None),
                    token: Some(token),
                });
            }
            _ => {
                let by = self.access.authenticate(token.0.as_bytes(), false).await?;
                let catalog = self.reader.catalog();
                let who = self.reader.who(by, &catalog)?;
                let identity = SocketIdentity::new(
                    catalog.users().get(who.user).map_or(0, |it| it.id.0),
                    who.user,
                );
                SocketGrant {
                    caller: Some(who.caller),
                    ..SocketGrant::new(identity, who.scope.map(|it| &*it.subjects))
                }
            }
        };
        Ok(AuthResult { pass, token: None })
    }

    pub(crate) fn standing(&self, pass: &SocketGrant) -> GrantStatus {
        let now = self.reader.now();
        match pass.caller {
            _ if pass.expires.is_some_and(|end| end <= now) => GrantStatus::Ended,
            Some(caller) if self.reader.catalog().principal(caller, now).is_none() => {
                GrantStatus::Ended
            }
            Some(_) if !self.access.is_current() => GrantStatus::Unsure,
            _ => GrantStatus::Good,
        }
    }
}

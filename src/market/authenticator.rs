//! Checks the credential that a socket's client shows: a token, a session, a JWT, or none.

use super::identity::{ANONYMOUS, AuthResult, GrantStatus, SocketGrant, SocketIdentity};
use super::jwt::JwtIssuer;
use super::{ErrorCode, FrameError};
use crate::model::{Entropy, Secret, TokenHash, digest};
use crate::topics::{AccessControl, CatalogReader, Rejection};

pub(crate) struct SocketAuthenticator {
    pub(crate) access: AccessControl,
    pub(crate) reader: CatalogReader,
    pub(crate) entropy: Entropy,
    pub(crate) issuer: Option<JwtIssuer>,
    pub(crate) allows_anonymous: bool,
}

impl SocketAuthenticator {
    pub(crate) async fn admit(&self, token: Option<Secret>) -> Result<AuthResult, FrameError> {
        let token = token.unwrap_or_else(|| Secret(TokenHash::generate("nda", &self.entropy).0));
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

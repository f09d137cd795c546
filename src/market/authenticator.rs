//! Checks the credential of a WebSocket client: a token, a session, a JWT, or none. The result is a
//! grant, which has the client's identity and the subjects that it may use. Each connection calls
//! this when it authenticates, and again to learn whether its grant is still valid.

use super::identity::{ANONYMOUS_PREFIX, AuthResult, GrantStatus, SocketGrant, SocketIdentity};
use super::jwt::JwtIssuer;
use super::{ErrorCode, FrameError};
use crate::model::{Entropy, Secret, TokenHash, digest};
use crate::topics::{AccessControl, CatalogReader, Rejection};

pub(crate) struct SocketAuthenticator {
    pub(crate) access: AccessControl,
    pub(crate) reader: CatalogReader,
    pub(crate) entropy: Entropy,
    /// `None` if the node is not configured to accept JWTs.
    pub(crate) issuer: Option<JwtIssuer>,
    pub(crate) allows_anonymous: bool,
}

impl SocketAuthenticator {
    /// Authenticates a client. Without a token, the client asks to be anonymous, and is given a new
    /// anonymous token (`nda_…`) if the node allows that.
    pub(crate) async fn authenticate(
        &self,
        token: Option<Secret>,
    ) -> Result<AuthResult, FrameError> {
        let token = token.unwrap_or_else(|| Secret(TokenHash::generate("nda", &self.entropy).0));
        let is_in_catalog = self.reader.catalog().caller(token.0.as_bytes()).is_some();
        let grant = match &self.issuer {
            Some(issuer) if !is_in_catalog && token.0.split('.').count() == 3 => {
                issuer.verify(&token.0, self.reader.now()).await?
            }
            // An anonymous identity is a hash of its token, so no node needs to store the token.
            _ if !is_in_catalog && self.allows_anonymous && token.0.starts_with("nda_") => {
                let identity = SocketIdentity(
                    format!(
                        "{ANONYMOUS_PREFIX}{}",
                        hex::encode(digest::<16>(&[token.0.as_bytes()]))
                    )
                    .into(),
                );
                return Ok(AuthResult {
                    grant: SocketGrant::new(identity, None),
                    token: Some(token),
                });
            }
            _ => {
                let caller = self.access.authenticate(token.0.as_bytes(), false).await?;
                let catalog = self.reader.catalog();
                let principal = self.reader.principal(caller, &catalog)?;
                let identity = SocketIdentity::new(
                    catalog.users().get(principal.user).map_or(0, |it| it.id.0),
                    principal.user,
                );
                SocketGrant {
                    caller: Some(principal.caller),
                    ..SocketGrant::new(identity, principal.scope.map(|it| &*it.subjects))
                }
            }
        };
        Ok(AuthResult { grant, token: None })
    }

    /// Whether `grant` is still valid. It reads only memory, so it can be called for each frame.
    pub(crate) fn grant_status(&self, grant: &SocketGrant) -> GrantStatus {
        let now = self.reader.now();
        match grant.caller {
            _ if grant.expires.is_some_and(|end| end <= now) => GrantStatus::Ended,
            Some(caller) if self.reader.catalog().principal(caller, now).is_none() => {
                GrantStatus::Ended
            }
            Some(_) if !self.access.is_current() => GrantStatus::Unsure,
            _ => GrantStatus::Valid,
        }
    }
}

impl From<Rejection> for FrameError {
    fn from(rejection: Rejection) -> Self {
        let code = match rejection {
            Rejection::Unauthorized => {
                return FrameError::from_static(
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

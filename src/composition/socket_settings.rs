//! The settings of `/ws`.

use super::Config;
use crate::market::JwtIssuer;
use crate::model::Invalid;

#[derive(Clone, Default)]
pub(super) struct SocketSettings {
    pub(super) anonymous: bool,
    pub(super) rate: Option<u32>,
    issuer: Option<[String; 3]>,
}

impl Config {
    /// Lets a client of the socket make requests and offers with no credential.
    pub fn allow_anonymous(mut self) -> Self {
        self.sockets.anonymous = true;
        self
    }

    /// Takes JWTs on the socket that `issuer` has made for `audience`. `jwks` is the file or the
    /// URL of its keys.
    pub fn jwt(
        mut self,
        jwks: impl Into<String>,
        issuer: impl Into<String>,
        audience: impl Into<String>,
    ) -> Self {
        self.sockets.issuer = Some([jwks.into(), issuer.into(), audience.into()]);
        self
    }

    /// How many frames a second one socket may send: any number unless set.
    pub fn socket_rate(mut self, frames: u32) -> Self {
        self.sockets.rate = Some(frames);
        self
    }
}

impl SocketSettings {
    pub(super) async fn check(&self) -> Result<Option<JwtIssuer>, Invalid> {
        Invalid::unless(self.rate != Some(0), "socket_rate", "must be at least 1")?;
        let Some(issuer) = self.issuer.clone() else { return Ok(None) };
        Box::pin(JwtIssuer::new(issuer)).await.map(Some)
    }
}

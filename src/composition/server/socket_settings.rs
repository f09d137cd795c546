//! The settings of `/ws`.

use crate::market::JwtIssuer;
use crate::model::Invalid;

#[derive(Clone, Default)]
pub(in crate::composition) struct SocketSettings {
    pub(in crate::composition) anonymous: bool,
    pub(in crate::composition) rate: Option<u32>,
    pub(in crate::composition) issuer: Option<[String; 3]>,
}

impl SocketSettings {
    pub(super) async fn check(&self) -> Result<Option<JwtIssuer>, Invalid> {
        Invalid::unless(self.rate != Some(0), "socket_rate", "must be at least 1")?;
        let Some(issuer) = self.issuer.clone() else { return Ok(None) };
        Box::pin(JwtIssuer::new(issuer)).await.map(Some)
    }
}

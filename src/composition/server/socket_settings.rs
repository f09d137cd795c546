//! The settings of the WebSocket endpoint `/ws`, as the `Config` methods in `server_config.rs` set
//! them.

use crate::market::JwtIssuer;
use crate::model::Invalid;

#[derive(Clone, Default)]
pub(in crate::composition) struct SocketSettings {
    /// Whether a client may use the market without a credential.
    pub(in crate::composition) allows_anonymous: bool,
    /// The frames per second that one client may send. `None` means no limit.
    pub(in crate::composition) frames_per_second: Option<u32>,
    /// For JWT authentication: the path or URL of the key set, the issuer, and the audience.
    pub(in crate::composition) jwt: Option<[String; 3]>,
}

impl SocketSettings {
    /// Validates the settings, and sets up the JWT issuer if one is configured.
    pub(super) async fn check(&self) -> Result<Option<JwtIssuer>, Invalid> {
        Invalid::unless(self.frames_per_second != Some(0), "socket_rate", "must be at least 1")?;
        let Some(issuer) = self.jwt.clone() else { return Ok(None) };
        Box::pin(JwtIssuer::new(issuer)).await.map(Some)
    }
}

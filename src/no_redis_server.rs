//! Replaces `redis_server.rs` in a build without the `redis` feature.

use crate::error::Error;
use crate::model::Invalid;

/// A Redis server. This build lacks the `redis` feature, so no value of this type can exist.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RedisServer {}

impl RedisServer {
    /// Always fails in this build.
    pub async fn connect(_url: &str) -> Result<Self, Error> {
        Err(Invalid::new("redis", "needs a build of nightdesk with the `redis` feature").into())
    }
}

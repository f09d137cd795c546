//! The register for a host's store, as one key in Redis.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::Script;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::register::{BoardStep, BoardStore, Register, StepResult};
use crate::error::{Error, ErrorKind};
use crate::fleet::{Board, Views};
use crate::model::limits;
use crate::redis_server::RedisServer;

impl<V> Register<V>
where
    V: Views<Position: Serialize + DeserializeOwned + Send + Sync>,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    /// A register in Redis, under the key `nightdesk:{fleet}:board`. Leases run on Redis's clock.
    /// The key expires after a day without a report.
    ///
    /// If Redis loses the key or restores an older one, the nodes agree on a tip again, and that tip
    /// may be an earlier position.
    pub fn in_redis(server: &RedisServer, fleet: &str) -> Self {
        let key = format!("nightdesk:{{{fleet}}}:board");
        Register(Arc::new(RedisBoard { server: server.clone(), key }))
    }
}

/// Redis cannot run the host's `Views`. So a step reads the board as JSON, changes it here, and
/// writes it back unless another node has written first.
struct RedisBoard {
    server: RedisServer,
    key: String,
}

/// Returns the board, which is empty if there is none, and Redis's time in milliseconds.
static LOAD: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local time = redis.call('TIME')
        return { redis.call('GET', KEYS[1]) or '', time[1] * 1000 + math.floor(time[2] / 1000) }",
    )
});
/// Replaces the board `ARGV[1]` with `ARGV[2]`, and returns whether it did.
static COMPARE_AND_SET: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
        redis.call('SET', KEYS[1], ARGV[2], 'EX', 86400)
        return 1",
    )
});

fn unavailable(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the fleet tip is kept in Redis, and {why}"))
}

impl<V> BoardStore<V> for RedisBoard
where
    V: Views<Position: Serialize + DeserializeOwned + Send + Sync>,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    fn step(&self, step: BoardStep<V>) -> BoxFuture<'_, Result<StepResult<V::Position>, Error>> {
        let wrong_type = |error: serde_json::Error| {
            let problem = format!("{} does not fit this type of position: {error}", self.key);
            Error::new(ErrorKind::Invalid, problem)
        };
        let attempts = async move {
            let link = self.server.link().await.map_err(unavailable)?;
            loop {
                let (old, now): (String, u64) =
                    link.run(&LOAD.key(&self.key)).await.map_err(unavailable)?;
                let mut board = match old.as_str() {
                    "" => Board::default(),
                    json => serde_json::from_str(json).map_err(wrong_type)?,
                };
                // `now` is a little old by the time of the write. That shortens this node's lease and
                // lengthens the others', and both are safe.
                let result = step.apply(&mut board, Duration::from_millis(now));
                if let BoardStep::Read = step {
                    return Ok(result);
                }
                let new = serde_json::to_string(&board).map_err(wrong_type)?;
                let mut write = COMPARE_AND_SET.key(&self.key);
                if link.run(write.arg(old).arg(new)).await.map_err(unavailable)? {
                    return Ok(result);
                }
            }
        };
        Box::pin(async {
            let result = timeout(limits::AVAILABILITY_TIMEOUT, attempts).await;
            result.unwrap_or_else(|_| Err(unavailable("other nodes kept writing first")))
        })
    }
}

//! The market's store for nodes that share their records (requests and offers) through Redis. A
//! node writes each record to Redis, which publishes it to all nodes.
//!
//! Each request id has three kinds of key: `holder` has the buyer that owns the id, `record:…` has
//! one record, and `all` is the set of those record keys, scored by expiry time. They share a hash
//! tag, so a Redis Cluster would keep them on one node.
//!
//! Error texts start with "that", because callers put them after the words "a Redis".

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use nightdesk_states::Clock;
use redis::Script;
use tokio::time::{sleep, timeout};

use super::record::MarketRecord;
use super::store::{MarketStore, PutResult, RecordSink};
use crate::catalog::to_json;
use crate::model::{ClusterId, digest, limits};
use crate::redis_server::RedisServer;

/// Stores and publishes a record, unless the same or a higher version is stored already. Returns
/// false if another buyer holds the id. `KEYS` are the `holder`, `all` and `record:…` keys. The
/// first two expire with the id's last record.
static PUT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local buyer, version, ttl, record, channel = unpack(ARGV)
        if (redis.call('GET', KEYS[1]) or buyer) ~= buyer then return false end
        if tonumber(redis.call('HGET', KEYS[3], 'version') or 0) >= tonumber(version) then return true end
        local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)
        redis.call('HSET', KEYS[3], 'version', version, 'record', record)
        redis.call('PEXPIRE', KEYS[3], ttl)
        redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, now)
        redis.call('ZADD', KEYS[2], now + ttl, KEYS[3])
        local last = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]
        redis.call('SET', KEYS[1], buyer)
        redis.call('PEXPIREAT', KEYS[1], last)
        redis.call('PEXPIREAT', KEYS[2], last)
        redis.call('PUBLISH', channel, record)
        return true",
    )
});

/// Builds a script that returns a cursor and some records. `$find_keys` is Lua code that sets
/// `cursor` and `keys`. A record that has expired is returned as an empty string.
macro_rules! read_script {
    ($find_keys:literal) => {
        LazyLock::new(|| {
            Script::new(concat!(
                $find_keys,
                "
                local records = {}
                for at, key in ipairs(keys) do records[at] = redis.call('HGET', key, 'record') or '' end
                return { cursor, records }"
            ))
        })
    };
}

/// Reads the records in one id's `all` set.
static GET: LazyLock<Script> =
    read_script!("local cursor, keys = '0', redis.call('ZRANGE', KEYS[1], 0, -1)");
/// Reads one step of a scan over all records. `ARGV` are the cursor and the pattern of the keys.
static SCAN: LazyLock<Script> = read_script!(
    "local cursor, keys = unpack(redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 100))"
);

pub(super) struct RedisStore {
    server: RedisServer,
    clock: Arc<dyn Clock>,
    /// Returns the cluster's id, or `None` while this node has not joined a cluster.
    cluster: Box<dyn Fn() -> Option<ClusterId> + Send + Sync>,
}

/// Decodes records, and skips any that are empty or invalid.
fn parse_records(texts: &[Vec<u8>]) -> Vec<Arc<MarketRecord>> {
    texts.iter().filter_map(|it| serde_json::from_slice(it).ok()).collect()
}

impl RedisStore {
    pub(super) fn new(
        server: RedisServer,
        clock: Arc<dyn Clock>,
        cluster: impl Fn() -> Option<ClusterId> + Send + Sync + 'static,
    ) -> Self {
        RedisStore { server, clock, cluster: Box::new(cluster) }
    }

    /// The prefix of this cluster's keys. It is also the name of the pub/sub channel for new
    /// records.
    fn prefix(&self) -> Result<String, String> {
        Ok(format!(
            "nightdesk:{}:market",
            (self.cluster)().ok_or("that cannot be used until this node is in a cluster")?
        ))
    }

    /// The key `name` of the request `id`. The braces make the id's digest the hash tag.
    fn key(&self, id: &str, name: &str) -> Result<String, String> {
        Ok(format!("{}:{{{}}}:{name}", self.prefix()?, hex::encode(digest::<16>(&[id.as_bytes()]))))
    }

    /// Passes all stored records to `sink`, and each new one as it is published. It returns only
    /// when the connection fails.
    async fn follow(&self, sink: &RecordSink) -> Result<Infallible, String> {
        let prefix = self.prefix()?;
        let mut cursor = "0".to_owned();
        // Subscribe before the scan, so that no record is missed between the two.
        let (mut pinger, mut messages) = self.server.subscribe(&prefix).await?.split();
        let scan_then_ping = async {
            loop {
                let texts: Vec<Vec<u8>>;
                (cursor, texts) = self
                    .server
                    .link()
                    .await?
                    .run(SCAN.arg(&cursor).arg(format!("{prefix}:*:record:*")))
                    .await?;
                sink(parse_records(&texts), true).await;
                if cursor == "0" {
                    break;
                }
            }
            while let Ok(Ok(())) = timeout(limits::REDIS_TIMEOUT, pinger.ping()).await {
                sleep(limits::REDIS_TIMEOUT).await;
            }
            Err("that no longer answers pings".to_owned())
        };
        let receive_new = async {
            while let Some(message) = messages.next().await {
                sink(Vec::from_iter(serde_json::from_slice(message.get_payload_bytes())), false)
                    .await;
            }
        };
        tokio::select! {
            ended = scan_then_ping => ended,
            () = receive_new => Err("that has closed the connection".into()),
        }
    }
}

impl MarketStore for RedisStore {
    fn put(
        self: Arc<Self>,
        record: Arc<MarketRecord>,
    ) -> BoxFuture<'static, Result<PutResult, String>> {
        Box::pin(async move {
            let id = &record.request;
            let name = format!("record:{}", hex::encode(digest::<16>(&[record.key().as_bytes()])));
            let ttl =
                record.reserved_until().since(self.clock.wall().into()).as_millis().max(1) as u64;
            let mut call =
                PUT.key(&[self.key(id, "holder")?, self.key(id, "all")?, self.key(id, &name)?]);
            call.arg(record.buyer.as_key())
                .arg(record.version)
                .arg(ttl)
                .arg(&to_json(&record)[..])
                .arg(self.prefix()?);
            Ok(if self.server.link().await?.run(&call).await? {
                PutResult::Stored
            } else {
                PutResult::IdTaken
            })
        })
    }

    fn get(
        self: Arc<Self>,
        id: Arc<str>,
    ) -> BoxFuture<'static, Result<Vec<Arc<MarketRecord>>, String>> {
        Box::pin(async move {
            let (_, texts): (String, Vec<Vec<u8>>) =
                self.server.link().await?.run(&GET.key(self.key(&id, "all")?)).await?;
            Ok(parse_records(&texts))
        })
    }

    fn run(self: Arc<Self>, sink: RecordSink) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                let Err(why) = self.follow(&sink).await;
                tracing::debug!("the market will subscribe again to a Redis {why}");
                sleep(limits::MARKET_REDIS_RETRY_DELAY).await;
            }
        })
    }
}

//! The store in Redis. The keys under one request's id share a hash tag, so a Redis Cluster would
//! keep them on one node.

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

/// The keys are the id's holder, its set of records, and the record.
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

macro_rules! reading {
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

static GET: LazyLock<Script> =
    reading!("local cursor, keys = '0', redis.call('ZRANGE', KEYS[1], 0, -1)");
static SCAN: LazyLock<Script> = reading!(
    "local cursor, keys = unpack(redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 100))"
);

pub(super) struct RedisStore {
    server: RedisServer,
    clock: Arc<dyn Clock>,
    cluster: Box<dyn Fn() -> Option<ClusterId> + Send + Sync>,
}

fn parse(texts: &[Vec<u8>]) -> Vec<Arc<MarketRecord>> {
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

    /// It is also the channel of new records.
    fn prefix(&self) -> Result<String, String> {
        Ok(format!(
            "nightdesk:{}:market",
            (self.cluster)().ok_or("that is of no use until this node is in a cluster")?
        ))
    }

    fn key(&self, id: &str, name: &str) -> Result<String, String> {
        Ok(format!("{}:{{{}}}:{name}", self.prefix()?, hex::encode(digest::<16>(&[id.as_bytes()]))))
    }

    async fn follow(&self, follower: &RecordSink) -> Result<Infallible, String> {
        let (prefix, mut cursor) = (self.prefix()?, "0".to_owned());
        // First, so that nothing falls between the old and the new.
        let (mut pinger, mut news) = self.server.subscribe(&prefix).await?.split();
        let old = async {
            loop {
                let texts: Vec<Vec<u8>>;
                (cursor, texts) = self
                    .server
                    .link()
                    .await?
                    .run(SCAN.arg(&cursor).arg(format!("{prefix}:*:record:*")))
                    .await?;
                follower(parse(&texts), true).await;
                if cursor == "0" {
                    break;
                }
            }
            while let Ok(Ok(())) = timeout(limits::REDIS_TIMEOUT, pinger.ping()).await {
                sleep(limits::REDIS_TIMEOUT).await;
            }
            Err("that has gone silent".to_owned())
        };
        let new = async {
            while let Some(message) = news.next().await {
                follower(
                    Vec::from_iter(serde_json::from_slice(message.get_payload_bytes())),
                    false,
                )
                .await;
            }
        };
        tokio::select! {
            ended = old => ended,
            () = new => Err("that has hung up".into()),
        }
    }
}

impl MarketStore for RedisStore {
    fn put(
        self: Arc<Self>,
        record: Arc<MarketRecord>,
    ) -> BoxFuture<'static, Result<PutResult, String>> {
        Box::pin(async move {
            let (id, name) = (
                &record.request,
                format!("record:{}", hex::encode(digest::<16>(&[record.key().as_bytes()]))),
            );
            let ttl = record.held_until().since(self.clock.wall().into()).as_millis().max(1) as u64;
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
                PutResult::Held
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
            Ok(parse(&texts))
        })
    }

    fn run(self: Arc<Self>, follower: RecordSink) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                let Err(why) = self.follow(&follower).await;
                tracing::debug!("the market follows a Redis {why}");
                sleep(limits::MARKET_REDIS_RETRY_DELAY).await;
            }
        })
    }
}

//! Runs the same checks of the `MarketStore` contract against the in-memory store and the Redis
//! store.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use nightdesk_actors::System;
use serde_json::value::RawValue;

use crate::market::identity::SocketIdentity;
use crate::market::in_memory::MemoryStore;
use crate::market::in_redis::RedisStore;
use crate::market::record::MarketRecord;
use crate::market::store::{MarketStore, PutResult};
use crate::model::{ClusterId, Timestamp};
use crate::redis_server::RedisServer;
use crate::redis_server::process::Redis;

/// A request, or an offer if `supplier` is given. It reserves its request id for `lifetime`.
fn record(
    request: &str,
    supplier: Option<&str>,
    buyer: &str,
    version: u64,
    lifetime: Duration,
) -> Arc<MarketRecord> {
    Arc::new(MarketRecord {
        request: request.into(),
        offer: supplier.map(|_| "o".into()),
        subject: "a".into(),
        buyer: SocketIdentity::new(1, buyer),
        sender: SocketIdentity::new(1, supplier.unwrap_or(buyer)),
        version,
        expires: Timestamp::from(SystemTime::now() + lifetime - crate::model::limits::ID_GRACE),
        data: RawValue::from_string("[ 1.0 ]".into()).unwrap(),
    })
}

const LONG: Duration = Duration::from_secs(600);

/// Checks versions, the reservation of ids, and expiry. It leaves three records with the request id
/// `r`, and one with `r2`.
async fn check_store(store: Arc<dyn MarketStore>) {
    let put = async |record| store.clone().put(record).await.unwrap();
    let versions = async |id: &str| {
        let mut all =
            Vec::from_iter(store.clone().get(id.into()).await.unwrap().iter().map(|it| it.version));
        all.sort();
        all
    };
    for (request, supplier, version) in [
        ("r", None, 1),
        ("r", Some("x"), 2),
        ("r", Some("y"), 3),
        ("r", Some("x"), 5),
        ("r", Some("x"), 4),
        ("r2", None, 6),
    ] {
        assert_eq!(put(record(request, supplier, "buyer", version, LONG)).await, PutResult::Stored);
    }
    assert_eq!(put(record("r", None, "rival", 7, LONG)).await, PutResult::IdTaken);
    assert_eq!(put(record("r", Some("x"), "rival", 8, LONG)).await, PutResult::IdTaken);
    assert_eq!(versions("r").await, [1, 3, 5]);
    assert_eq!(store.clone().get("r2".into()).await.unwrap()[0].data.get(), "[ 1.0 ]");

    for buyer in ["buyer", "rival"] {
        put(record("r", Some("brief"), "buyer", 9, Duration::from_millis(20))).await;
        let freed = async {
            while put(record("brief", None, buyer, 9, Duration::from_millis(20))).await
                == PutResult::IdTaken
            {}
            while !versions("brief").await.is_empty() || versions("r").await.len() > 3 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), freed).await.unwrap();
    }
    assert_eq!(versions("r").await, [1, 3, 5]);
}

#[tokio::test]
async fn in_memory() {
    check_store(MemoryStore::new(System::new().clock(), None)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_redis() {
    let redis = Redis::new().await;
    let store = Arc::new(RedisStore::new(
        RedisServer::from_url(&redis.url()).unwrap(),
        System::new().clock(),
        || Some(ClusterId(1)),
    ));
    check_store(store.clone()).await;
    // Wait until only the four records are left, with the `holder` and `all` keys of their two ids.
    while redis.command("DBSIZE").await.unwrap() != redis::Value::Int(4 + 2 * 2) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let sink = move |records: Vec<Arc<MarketRecord>>, cached| {
        records.iter().for_each(|it| sender.send((it.version, cached)).unwrap());
        async {}.boxed()
    };
    let _running = tokio::spawn(store.clone().run(Arc::new(sink)));
    for _ in 0..4 {
        assert!(received.recv().await.unwrap().1);
    }
    store.put(record("r3", None, "buyer", 10, LONG)).await.unwrap();
    assert_eq!(received.recv().await, Some((10, false)));
}

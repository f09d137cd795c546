//! Runs one suite of operations against both registers that can store the fleet tip: the leader's
//! memory and Redis. It also checks that the tip never goes back after a new term or a loss of
//! Redis's data.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::fleet::leader::LeaderMemory;
use crate::fleet::redis::RedisLogRegister;
use crate::fleet::register::{LogAuthority, LogRegister, RegisterOp, TipError};
use crate::model::{ClusterId, LogIndex, NodeId};
use crate::redis_server::RedisServer;
use crate::redis_server::process::Redis;

const HOUR: Duration = Duration::from_secs(3600);

/// A fake Raft log that always leads: the cluster's id, then the term and the commit index.
struct FakeLog(u64, Mutex<(u64, u64)>);

impl LogAuthority for FakeLog {
    fn cluster(&self) -> Option<ClusterId> {
        Some(ClusterId(self.0))
    }

    fn leading(&self) -> Option<(u64, LogIndex)> {
        let (term, committed) = *self.1.lock();
        Some((term, LogIndex(committed)))
    }

    fn confirm(&self) -> BoxFuture<'_, Result<LogIndex, TipError>> {
        Box::pin(async { Ok(LogIndex(self.1.lock().1)) })
    }
}

fn log(cluster: u64, committed: u64) -> Arc<FakeLog> {
    Arc::new(FakeLog(cluster, Mutex::new((1, committed))))
}

fn in_redis(redis: &Redis, log: Arc<FakeLog>) -> RedisLogRegister {
    RedisLogRegister::new(RedisServer::from_url(&redis.url()).unwrap(), log, Arc::new(rand::random))
}

fn report(node: u64, from: u64, to: u64, lease: Duration) -> RegisterOp {
    RegisterOp::Report(NodeId(node), LogIndex(from)..=LogIndex(to), lease)
}

fn move_tip(from: u64, to: u64) -> RegisterOp {
    RegisterOp::Move(LogIndex(from), LogIndex(to))
}

/// Runs an operation, and returns the tip and the nodes that have a lease.
async fn after(register: &dyn LogRegister, op: RegisterOp) -> (u64, Vec<u64>) {
    let snapshot = register.execute(op).await.unwrap();
    (snapshot.tip().0, snapshot.0.reports.keys().map(|node| node.0).collect())
}

/// Expects an empty register whose log has committed 10, and leaves the tip at 40.
async fn suite(register: &dyn LogRegister) {
    let cases: [(&str, RegisterOp, u64, &[u64]); _] = [
        ("an empty one is seeded", RegisterOp::Read, 10, &[]),
        ("a stale node has no say, even alone", report(1, 2, 9, HOUR), 10, &[]),
        ("one that is past the tip has, if alone", report(1, 12, 20, HOUR), 10, &[1]),
        ("but not beside another", report(2, 12, 20, HOUR), 10, &[1]),
        ("one that has the tip may report", report(2, 10, 15, HOUR), 10, &[1, 2]),
        ("no move past a live node", move_tip(10, 16), 10, &[1, 2]),
        ("no move from a tip that is not", move_tip(9, 15), 10, &[1, 2]),
        ("a move", move_tip(10, 15), 15, &[1, 2]),
        ("no move back", move_tip(15, 13), 15, &[1, 2]),
        ("a withdrawal", RegisterOp::Withdraw(NodeId(2)), 15, &[1]),
        ("a new report replaces the old", report(1, 15, 40, HOUR), 15, &[1]),
    ];
    for (description, op, tip, live) in cases {
        assert_eq!(after(register, op).await, (tip, live.into()), "{description}");
    }
    assert_eq!(after(register, report(3, 15, 15, Duration::from_millis(20))).await.1, [1, 3]);
    while after(register, RegisterOp::Read).await.1 != [1] {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(after(register, move_tip(15, 40)).await.0, 40);
}

#[tokio::test]
async fn the_leaders_memory_passes_the_suite_and_a_new_term_starts_from_the_log() {
    let log = log(1, 10);
    let register = LeaderMemory::new(log.clone(), nightdesk_actors::System::new().clock());
    suite(&register).await;
    *log.1.lock() = (2, 44);
    assert_eq!(after(&register, RegisterOp::Read).await, (44, vec![]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_passes_the_suite_while_another_cluster_shares_it() {
    let redis = Redis::new().await;
    let other = in_redis(&redis, log(2, 7000));
    after(&other, report(1, 7000, 7000, HOUR)).await;
    suite(&in_redis(&redis, log(1, 10))).await;
    assert_eq!(after(&other, RegisterOp::Read).await, (7000, vec![1]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_tip_does_not_go_back_when_redis_restarts_with_old_or_no_data() {
    let mut redis = Redis::new().await;
    let log = log(1, 10);
    let register = in_redis(&redis, log.clone());
    let idle = in_redis(&redis, log.clone());
    after(&idle, RegisterOp::Read).await;
    redis.command("SAVE").await.unwrap();
    suite(&register).await;
    log.1.lock().1 = 44;
    redis.kill().await;
    for _ in 0..2 {
        assert!(matches!(idle.execute(RegisterOp::Read).await, Err(TipError::Redis(_))));
    }
    redis.start().await;
    assert_eq!(after(&idle, RegisterOp::Read).await.0, 44);
    log.1.lock().1 = 50;
    redis.command("FLUSHALL").await.unwrap();
    assert_eq!(after(&idle, RegisterOp::Read).await.0, 50);
}

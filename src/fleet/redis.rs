//! The *register* in Redis, which holds the fleet tip (the log position that all nodes read at) and
//! the nodes' reports. Each operation is one atomic Lua script, and leases run on Redis's clock.
//!
//! Redis may restart empty or from an old dump, which would move the tip back. So a node trusts the
//! tip only after *seeding* it over the current connection: raising it to a commit index that a
//! quorum has confirmed. The *epoch*, a random value that is set when the Redis key is created,
//! shows that the key was not lost between that confirmation and the seeding.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::Script;

use super::Board;
use super::register::{BoardSnapshot, LogAuthority, LogRegister, RegisterOp, TipError};
use crate::model::{Entropy, LogIndex};
use crate::redis_server::{RedisLink, RedisServer};

/// Builds a script from `board.lua`, which loads `epoch`, `tip` and the `live` reports, and the
/// code of one operation. `ARGV[1]` belongs to `board.lua`, so the operation's arguments start at
/// 2.
macro_rules! script {
    ($op:literal) => {
        LazyLock::new(|| {
            Script::new(concat!(include_str!("board.lua"), $op, "\nreturn snapshot()"))
        })
    };
}

static READ: LazyLock<Script> = script!("");
static WITHDRAW: LazyLock<Script> = script!("withdraw(ARGV[2])");
/// Arguments: the node, its first and last position, and its lease in milliseconds.
static REPORT: LazyLock<Script> = script!(
    "local node, alone = ARGV[2], true
    local report = { from = tonumber(ARGV[3]), to = tonumber(ARGV[4]), left = tonumber(ARGV[5]) }
    for other in pairs(live) do alone = alone and other == node end
    if tip and report.to >= tip and (alone or has(report, tip)) then
      live[node] = report
      redis.call('HSET', key, node, string.format('%s %s %.0f', ARGV[3], ARGV[4], now + report.left))
    end"
);
/// Arguments: the expected tip and the new one. Every live report must include the new one.
static MOVE: LazyLock<Script> = script!(
    "local to = tonumber(ARGV[3])
    local agreed = tip == tonumber(ARGV[2]) and to > tip
    for _, report in pairs(live) do agreed = agreed and has(report, to) end
    if agreed then set_tip(ARGV[3]) end"
);
/// Arguments: the expected epoch, and the position to raise the tip to. Reports that lack the
/// raised tip are removed.
static SEED: LazyLock<Script> = script!(
    "if epoch == ARGV[2] and (not tip or tip < tonumber(ARGV[3])) then
      set_tip(ARGV[3])
      for node, report in pairs(live) do
        if not has(report, tip) then withdraw(node) end
      end
    end"
);

/// The epoch, the tip, and the live reports. A report is a node, its first and last position, and
/// the milliseconds left of its lease.
type ScriptReply = (String, Option<u64>, Vec<(String, u64, u64, u64)>);

pub(super) struct RedisLogRegister {
    server: RedisServer,
    log: Arc<dyn LogAuthority>,
    entropy: Entropy,
    /// The number of the connection over which this node last seeded the tip, or 0 if it never has.
    seeded_connection: AtomicU64,
    /// The highest tip that this node has seen. A lower one means that Redis has lost data, which a
    /// proxy can hide by keeping the connection open through a failover.
    highest_tip: AtomicU64,
}

impl RedisLogRegister {
    pub(super) fn new(server: RedisServer, log: Arc<dyn LogAuthority>, entropy: Entropy) -> Self {
        RedisLogRegister {
            server,
            log,
            entropy,
            seeded_connection: 0.into(),
            highest_tip: 0.into(),
        }
    }

    async fn run(
        &self,
        link: &RedisLink,
        script: &Script,
        arguments: Vec<String>,
    ) -> Result<ScriptReply, TipError> {
        let cluster = self.log.cluster().ok_or(TipError::NoLeader)?;
        let mut call = script.key(format!("nightdesk:{{{cluster}}}:fleet"));
        link.run(call.arg((self.entropy)()).arg(arguments)).await.map_err(TipError::Redis)
    }

    /// Runs an operation. If the tip cannot be trusted, seeds it and runs the operation again.
    async fn apply(&self, op: RegisterOp) -> Result<BoardSnapshot, TipError> {
        let (script, arguments) = match op {
            RegisterOp::Read => (&READ, Vec::new()),
            RegisterOp::Report(node, views, lease) => (
                &REPORT,
                vec![
                    node.to_string(),
                    views.start().to_string(),
                    views.end().to_string(),
                    lease.as_millis().to_string(),
                ],
            ),
            RegisterOp::Move(from, to) => (&MOVE, vec![from.to_string(), to.to_string()]),
            RegisterOp::Withdraw(node) => (&WITHDRAW, vec![node.to_string()]),
        };
        let link = self.server.link().await.map_err(TipError::Redis)?;
        let highest_seen = self.highest_tip.load(SeqCst);
        let (epoch, mut tip, mut reports) = self.run(&link, script, arguments.clone()).await?;
        if tip < Some(highest_seen) || self.seeded_connection.load(SeqCst) != link.number() {
            let seed = self.log.confirm().await?;
            self.run(&link, &SEED, vec![epoch.clone(), seed.to_string()]).await?;
            let new_epoch;
            (new_epoch, tip, reports) = self.run(&link, script, arguments).await?;
            if new_epoch != epoch {
                return Err(TipError::Redis("that was emptied while it was being seeded".into()));
            }
            self.seeded_connection.store(link.number(), SeqCst);
        }
        self.highest_tip.fetch_max(tip.unwrap_or(0), SeqCst);
        let report = |(node, from, to, lease_left_ms): (String, _, _, _)| {
            Some((
                node.parse().ok()?,
                (LogIndex(from)..=LogIndex(to), Duration::from_millis(lease_left_ms)),
            ))
        };
        // Redis does not track reads, so the tip always counts as being read.
        Ok(BoardSnapshot(
            Board {
                tip: tip.map(LogIndex),
                reports: reports.into_iter().filter_map(report).collect(),
            },
            true,
        ))
    }
}

impl LogRegister for RedisLogRegister {
    fn execute(&self, op: RegisterOp) -> BoxFuture<'_, Result<BoardSnapshot, TipError>> {
        Box::pin(self.apply(op))
    }
}

//! The register in Redis: one script for each step, on Redis's clock.
//!
//! Redis may come back empty, or from an old dump. So a tip counts only once it has been seeded
//! over the present connection, from a position that was confirmed after the board's epoch began.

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

macro_rules! script {
    ($step:literal) => {
        LazyLock::new(|| Script::new(concat!(include_str!("board.lua"), $step, "\nreturn sheet()")))
    };
}

static READ: LazyLock<Script> = script!("");
static WITHDRAW: LazyLock<Script> = script!("withdraw(ARGV[2])");
static REPORT: LazyLock<Script> = script!(
    "local node, alone = ARGV[2], true
    local report = { from = tonumber(ARGV[3]), to = tonumber(ARGV[4]), left = tonumber(ARGV[5]) }
    for other in pairs(live) do alone = alone and other == node end
    if tip and report.to >= tip and (alone or has(report, tip)) then
      live[node] = report
      redis.call('HSET', key, node, string.format('%s %s %.0f', ARGV[3], ARGV[4], now + report.left))
    end"
);
static MOVE: LazyLock<Script> = script!(
    "local to = tonumber(ARGV[3])
    local agreed = tip == tonumber(ARGV[2]) and to > tip
    for _, report in pairs(live) do agreed = agreed and has(report, to) end
    if agreed then set_tip(ARGV[3]) end"
);
static SEED: LazyLock<Script> = script!(
    "if epoch == ARGV[2] and (not tip or tip < tonumber(ARGV[3])) then
      set_tip(ARGV[3])
      for node, report in pairs(live) do
        if not has(report, tip) then withdraw(node) end
      end
    end"
);

type ScriptReply = (String, Option<u64>, Vec<(String, u64, u64, u64)>);

pub(super) struct RedisLogRegister {
    server: RedisServer,
    mandate: Arc<dyn LogAuthority>,
    entropy: Entropy,
    /// The number of the connection over which it last seeded.
    seeded: AtomicU64,
    /// A proxy can hide that another server has taken over. A lower tip gives it away.
    highest: AtomicU64,
}

impl RedisLogRegister {
    pub(super) fn new(
        server: RedisServer,
        mandate: Arc<dyn LogAuthority>,
        entropy: Entropy,
    ) -> Self {
        RedisLogRegister { server, mandate, entropy, seeded: 0.into(), highest: 0.into() }
    }

    async fn run(
        &self,
        link: &RedisLink,
        script: &Script,
        arguments: Vec<String>,
    ) -> Result<ScriptReply, TipError> {
        let cluster = self.mandate.cluster().ok_or(TipError::NoLeader)?;
        let mut call = script.key(format!("nightdesk:{{{cluster}}}:fleet"));
        link.run(call.arg((self.entropy)()).arg(arguments)).await.map_err(TipError::Redis)
    }

    async fn take(&self, step: RegisterOp) -> Result<BoardSnapshot, TipError> {
        let (script, arguments) = match step {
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
        let (link, least) =
            (self.server.link().await.map_err(TipError::Redis)?, self.highest.load(SeqCst));
        let (epoch, mut tip, mut reports) = self.run(&link, script, arguments.clone()).await?;
        if tip < Some(least) || self.seeded.load(SeqCst) != link.number() {
            let seed = self.mandate.confirm().await?;
            self.run(&link, &SEED, vec![epoch.clone(), seed.to_string()]).await?;
            let now;
            (now, tip, reports) = self.run(&link, script, arguments).await?;
            if now != epoch {
                return Err(TipError::Redis("that was emptied while it was being seeded".into()));
            }
            self.seeded.store(link.number(), SeqCst);
        }
        self.highest.fetch_max(tip.unwrap_or(0), SeqCst);
        let report = |(node, from, to, left): (String, _, _, _)| {
            Some((node.parse().ok()?, (LogIndex(from)..=LogIndex(to), Duration::from_millis(left))))
        };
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
    fn step(&self, step: RegisterOp) -> BoxFuture<'_, Result<BoardSnapshot, TipError>> {
        Box::pin(self.take(step))
    }
}

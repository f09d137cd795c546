//! One run: a cluster is founded, faults come and stop, and what is left is read.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{from_value, json};

use super::checker::RunHistory;
use super::clients::{World, copies};
use super::faults::{FAULTS, FaultKind};
use super::host::{Host, Process, address};
use super::journal::{self, LogCounts};
use super::{TICK, TICKS_A_SECOND};
use crate::catalog::Precondition;
use crate::storage::SyncPolicy;
use crate::{Config, ErrorKind, Topics};

const SUBSCRIBER: usize = 9;
const FAULTY_SECONDS: u64 = 20;
/// For the deliveries to be made, and for damage to be mended.
const SETTLING_SECONDS: u64 = 120;

type UndoFault = Box<dyn FnOnce(&mut Run)>;

pub(super) struct Run {
    pub(super) world: World,
    pub(super) dice: SmallRng,
    /// The last is a spare.
    pub(super) hosts: Vec<Host>,
    subscriber: Process,
    sync: SyncPolicy,
    chunk_bytes: u64,
    pub(super) sloth: u64,
    pub(super) cures: Vec<(u64, UndoFault)>,
    /// These lose their power as soon as the process of any of them dies.
    pub(super) doomed: BTreeSet<usize>,
    pub(super) leaving: Option<usize>,
    terms: BTreeSet<u64>,
    troubles: Vec<String>,
}

pub(super) struct RunReport {
    pub(super) history: RunHistory,
    /// What no fault accounts for, such as a panic.
    pub(super) troubles: Vec<String>,
    pub(super) counts: LogCounts,
}

async fn furnish(topics: Topics) -> Option<()> {
    for topic in [json!({ "name": "kept" }), json!({ "name": "brief", "retention": "3s" })] {
        topics
            .handles
            .topic_admin()
            .put_topic(
                crate::model::Caller::HOST,
                from_value(topic).unwrap(),
                Precondition::Anything,
            )
            .await
            .ok()?;
    }
    for order in ["strict", "resource"] {
        let url = format!("http://{}/{order}", address(SUBSCRIBER));
        let spec = json!({ "name": order, "url": url, "order": { "kind": order }, "timeout": "1s", "retry": { "waits": ["100ms", "200ms", "1s"] } });
        topics
            .handles
            .subscription_admin()
            .put_subscription(
                crate::model::Caller::HOST,
                "kept".parse().unwrap(),
                from_value(spec).unwrap(),
                None,
                Precondition::Anything,
            )
            .await
            .ok()?;
    }
    Some(())
}

impl Run {
    pub(super) fn new(seed: u64, nodes: usize, sync: SyncPolicy) -> Self {
        journal::begin();
        let (mut dice, mut world) = (SmallRng::seed_from_u64(seed), World::default());
        world.repeats = dice.random_bool(0.8);
        let (subscriber, plug) = Process::new(&world, SUBSCRIBER, dice.random());
        subscriber.spawn(world.clone().subscriber(plug, dice.random()));
        let (sloth, chunk_bytes) = (
            [0, 5, 30][dice.random_range(..3usize)],
            [3000, 20_000, 60_000][dice.random_range(..3usize)],
        );
        let hosts = (0..=nodes)
            .map(|n| Host {
                is_wanted: n < nodes,
                rots: n < nodes / 2,
                sloth: std::sync::Arc::new(sloth.into()),
                ..Host::default()
            })
            .collect();
        let (cures, doomed, leaving, terms, troubles) = Default::default();
        Run {
            world,
            dice,
            hosts,
            subscriber,
            sync,
            chunk_bytes,
            sloth,
            cures,
            doomed,
            leaving,
            terms,
            troubles,
        }
    }

    pub(super) fn tick(&self) -> u64 {
        self.world.net.lock().tick
    }

    fn step(&mut self) {
        self.world.net.lock().advance();
        let (tick, count) = (self.tick(), self.hosts.len());
        Vec::from_iter(self.cures.extract_if(.., |it| it.0 <= tick))
            .into_iter()
            .for_each(|(_, cure)| cure(self));
        journal::turn(tick, SUBSCRIBER);
        self.subscriber.run_to(tick);
        for host in (0..count).map(|it| (it + tick as usize) % count) {
            journal::turn(tick, host);
            if self.hosts[host].is_wanted && self.hosts[host].wakes <= tick {
                self.turn(host, tick);
            }
        }
        let leading =
            self.leader().and_then(|it| self.hosts[it].node()?.nodes.storage.store.metadata.vote());
        if leading.is_some_and(|it| self.terms.insert(it.term)) {
            journal::say(format_args!("n{:?} leads in {leading:?}", self.leader()));
        }
    }

    fn turn(&mut self, host: usize, tick: u64) {
        let Some(process) = &mut self.hosts[host].process else {
            // The spare is not among the founders, and finds them by their addresses.
            let (peers, sync, chunk_bytes) = (
                self.hosts.len() - usize::from(self.terms.is_empty()),
                self.sync,
                self.chunk_bytes,
            );
            let config = |mut it: Config| {
                it.topics.chunk_bytes = chunk_bytes;
                it.sync(sync).peers((0..peers).map(address)).cluster_secret("secret")
            };
            // A start sets the clock.
            self.hosts[host].skew.store(0, Relaxed);
            return self.hosts[host].start(&self.world, host, config, self.dice.random());
        };
        if process.alive.load(Relaxed) {
            process.run_to(tick);
        }
        let ended =
            process.main.as_mut().filter(|it| it.is_finished()).and_then(FutureExt::now_or_never);
        match ended {
            _ if !process.alive.load(Relaxed) => {}
            None => return,
            Some(Ok(Ok(()))) => {}
            Some(Ok(Err(error))) => {
                let (text, it) = (error.to_string(), &self.hosts[host]);
                journal::say(format_args!("ends: {text}"));
                let is_explained = text.contains("injected")
                    || text.contains("no storage space")
                    || it.rots && text.contains("is damaged")
                    || error.panic().is_none() && error.kind() != ErrorKind::Storage
                    || text.contains("storage has stopped");
                self.troubles.extend((!is_explained).then(|| format!("n{host} at {tick}: {text}")));
                // With no copy of its identity left, it cannot know that it has peers. An operator does as it says.
                if it.rots && text.contains("vote-b, can be read") {
                    journal::count("folders moved away", 1);
                    self.hosts[host].disk = Default::default();
                }
            }
            Some(Err(panic)) => self.troubles.push(panic.to_string()),
        }
        let doomed = if self.doomed.contains(&host) {
            std::mem::take(&mut self.doomed)
        } else {
            BTreeSet::new()
        };
        for it in doomed.iter().chain([&host]) {
            self.hosts[*it].kill();
            self.hosts[*it].wakes = tick + self.dice.random_range(1..3 * TICKS_A_SECOND);
        }
        for it in doomed {
            journal::say(format_args!("n{it} loses its power"));
            self.hosts[it].disk.contents().lose_power(&mut self.dice);
            self.world.net.lock().dark.insert(it);
        }
    }

    /// Has a node try until it succeeds.
    fn attempt<T: Send + 'static, F: Future<Output = Option<T>> + Send + 'static>(
        &mut self,
        seconds: u64,
        host: impl Fn(&Run) -> Option<usize>,
        task: impl Fn(Topics) -> F,
    ) -> Option<T> {
        let mut running: Option<tokio::task::JoinHandle<_>> = None;
        for step in 0..seconds * TICKS_A_SECOND {
            match running.take_if(|it| it.is_finished()).and_then(FutureExt::now_or_never) {
                Some(Ok(Some(done))) => return Some(done),
                _ if running.is_some() || step % 10 != 0 => {}
                _ => {
                    running = host(self)
                        .map(|it| &self.hosts[it])
                        .and_then(|it| Some(it.process.as_ref()?.spawn(task(it.node()?.topics()))))
                }
            }
            self.step();
        }
        None
    }

    pub(super) fn mix(&mut self) -> Vec<FaultKind> {
        let share = self.dice.random_range(0.2..1.0);
        [FAULTS[self.dice.random_range(..FAULTS.len())]]
            .into_iter()
            .chain(FAULTS.into_iter().filter(|_| self.dice.random_bool(share)))
            .collect()
    }

    pub(super) fn go(mut self, mix: &[FaultKind]) -> RunReport {
        self.attempt(30, Run::leader, furnish).expect("a cluster is founded");
        self.world.is_open.store(true, Relaxed);
        let apart = [30, 80, 200][self.dice.random_range(..3usize)];
        for _ in 0..FAULTY_SECONDS * TICKS_A_SECOND {
            if self.dice.random_ratio(1, apart) {
                let fault = mix[self.dice.random_range(..mix.len())];
                self.inflict(fault);
            }
            self.step();
        }
        self.heal();
        if self.settle().is_none() {
            for (n, host) in self.hosts.iter().enumerate().filter(|(_, it)| it.is_wanted) {
                let status =
                    host.process.iter().flat_map(|it| &it.system).flat_map(|it| it.status());
                let states = Vec::from_iter(
                    status
                        .filter(|it| ["nodes", "sync"].contains(&it.name))
                        .filter_map(|it| it.state.last().copied()),
                );
                let log = host.node().map(|it| it.nodes.storage.store.clone()).map(|it| {
                    (
                        it.metadata.node(),
                        it.log.bounds().1.map(|it| (it.term, it.index)),
                        it.metadata.is_abstaining(),
                        it.damage.gap(),
                    )
                });
                self.troubles.push(format!("n{n} is left in {states:?} with {log:?}"));
            }
        }
        self.hosts.iter_mut().for_each(Host::kill);
        journal::count("elections", self.terms.len() as u64 - 1);
        let history = std::mem::take(&mut *self.world.history.lock());
        journal::count(
            "acknowledged events",
            history
                .sends
                .iter()
                .filter(|it| matches!(it.outcome, super::checker::SendOutcome::Acknowledged { .. }))
                .count() as u64,
        );
        RunReport { history, troubles: self.troubles, counts: journal::end() }
    }

    fn heal(&mut self) {
        journal::say("the faults are over");
        std::mem::take(&mut self.cures).into_iter().for_each(|(_, cure)| cure(self));
        self.doomed.clear();
        self.world.is_open.store(false, Relaxed);
        for host in &mut self.hosts {
            let mut platter = host.disk.contents();
            (host.wakes, platter.changes_until_crash, platter.fails_next_sync) = (0, None, false);
        }
    }

    fn settle(&mut self) -> Option<()> {
        let (healed, world) = (self.tick(), self.world.clone());
        let send = |topics: Topics| {
            let world = world.clone();
            async move { world.send(&topics, &true.into(), 1).await.then_some(()) }
        };
        self.attempt(SETTLING_SECONDS, Run::leader, send)?;
        world.history.lock().recovery_ms = Some((self.tick() - healed) * TICK.as_millis() as u64);
        // What was held meanwhile is answered by then.
        let is_sending = || std::sync::Arc::strong_count(&*world.sending) > 1;
        (0..SETTLING_SECONDS * TICKS_A_SECOND)
            .take_while(|_| is_sending())
            .for_each(|_| self.step());
        let dead = self.attempt(SETTLING_SECONDS, Run::leader, async |topics: Topics| {
            topics.handles.reader.reach(crate::topics::Consistency::Strong).await.ok()?;
            let catalog = topics.handles.reader.catalog();
            let topic = catalog.topic_named("kept")?;
            let dead = |it: &crate::catalog::Subscription| {
                it.progress.dead.starting_at(crate::Offset(0)).map(|it| it.0).collect()
            };
            topic
                .subscriptions
                .iter()
                .map(|(name, it)| (it.backlog(topic) == 0).then(|| (name.to_string(), dead(it))))
                .collect()
        })?;
        world.history.lock().dead = dead;
        for host in (0..self.hosts.len())
            .filter(|it| self.hosts[*it].is_wanted && self.leaving != Some(*it))
            .collect::<Vec<_>>()
        {
            let copy = self.attempt(
                SETTLING_SECONDS,
                |_| Some(host),
                async |topics| copies(topics).await.ok(),
            )?;
            world.history.lock().copies.push(copy);
        }
        Some(())
    }
}

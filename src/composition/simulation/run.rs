//! Drives one run of the simulation, a tick at a time. A run starts a cluster, injects random
//! faults for 20 simulated seconds, ends them, and waits for the cluster to recover. It then reads
//! every node's events, and returns the history for the checker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::api::{put_subscription, put_topic};
use super::checker::RunHistory;
use super::clients::{World, read_all_topics};
use super::digests::StateDigests;
use super::faults::{FAULTS, FaultKind};
use super::host::{Host, Process, address};
use super::journal::{self, LogCounts};
use super::timers::TimerHistory;
use super::{TICK, TICKS_PER_SECOND};
use crate::storage::SyncPolicy;
use crate::{Config, ErrorKind, Topics};

/// The subscriber's host number, which is above that of any node.
const SUBSCRIBER_HOST: usize = 9;
const FAULTY_SECONDS: u64 = 20;
/// The time limit for each step after the faults, such as finishing the deliveries or repairing a
/// node's damage.
const RECOVERY_TIMEOUT_SECONDS: u64 = 120;

type UndoFault = Box<dyn FnOnce(&mut Run)>;

pub(super) struct Run {
    pub(super) world: World,
    pub(super) rng: SmallRng,
    /// The last host is a spare, which runs only after the fault "member added".
    pub(super) hosts: Vec<Host>,
    subscriber: Process,
    sync: SyncPolicy,
    chunk_bytes: u64,
    has_secrets_key: bool,
    /// Each host's longest disk delay, in milliseconds, while it has no "slow disk" fault.
    pub(super) usual_disk_delay_ms: u64,
    /// The actions that end the current faults, each with the tick at which it is due.
    pub(super) pending_undos: Vec<(u64, UndoFault)>,
    /// These hosts all lose power as soon as the process on any of them dies.
    pub(super) losing_power: BTreeSet<usize>,
    /// The host whose removal from the cluster has been requested.
    pub(super) removed_host: Option<usize>,
    /// The Raft terms in which a leader has been seen.
    terms: BTreeSet<u64>,
    digests: StateDigests,
    unexplained_failures: Vec<String>,
}

pub(super) struct RunReport {
    pub(super) history: RunHistory,
    pub(super) timers: TimerHistory,
    pub(super) answers: super::answers::AnswerHistory,
    pub(super) machines: super::machines::MachineHistory,
    pub(super) workers: super::workers::WorkerHistory,
    /// Failures that no injected fault explains, such as a panic.
    pub(super) unexplained_failures: Vec<String>,
    pub(super) counts: LogCounts,
}

/// Creates the topics `kept` and `brief`, three subscriptions to `kept`, and one to `brief`, whose retries and
/// dead letters expire. Returns `None` on failure.
async fn create_topics_and_subscriptions(topics: Topics) -> Option<()> {
    for topic in [json!({ "name": "kept" }), json!({ "name": "brief", "retention": "3s" })] {
        put_topic(&topics, topic).await?;
    }
    for (topic, name, order) in [
        ("kept", "strict", "strict"),
        ("kept", "resource", "resource"),
        ("brief", "brief", "resource"),
    ] {
        let url = format!("http://{}/{name}", address(SUBSCRIBER_HOST));
        let mut spec = json!({ "name": name, "url": url, "order": { "kind": order }, "timeout": "1s", "retry": { "waits": ["100ms", "200ms", "1s"] } });
        // One subscription's filter passes every event, so that it delivers by way of the index of filters.
        spec["filter"] = json!(
            (name != "strict")
                .then(|| json!({ "path_prefix": if topic == "kept" { "/" } else { "/1" } }))
        );
        put_subscription(&topics, topic, spec).await?;
    }
    let pulled = json!({ "name": super::workers::SUBSCRIPTION, "kind": "pull", "retry": { "waits": ["100ms"] } });
    put_subscription(&topics, "kept", pulled).await?;
    super::machines::create(
        &topics,
        format!("http://{}/{}", address(SUBSCRIBER_HOST), super::machines::TOPIC),
    )
    .await?;
    let url = format!("http://{}/{}", address(SUBSCRIBER_HOST), super::answers::TOPIC);
    super::answers::create(&topics, url).await?;
    super::timers::create(&topics).await
}

impl Run {
    pub(super) fn new(seed: u64, nodes: usize, sync: SyncPolicy) -> Self {
        journal::begin_run();
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut world = World::default();
        world.may_repeat_sends = rng.random_bool(0.8);
        let (subscriber, transport) = Process::new(&world, SUBSCRIBER_HOST, rng.random());
        subscriber.spawn(world.clone().run_subscriber(transport, rng.random()));
        let usual_disk_delay_ms = [0, 5, 30][rng.random_range(..3usize)];
        let chunk_bytes = [3000, 20_000, 60_000][rng.random_range(..3usize)];
        let hosts = (0..=nodes)
            .map(|n| Host {
                is_enabled: n < nodes,
                may_be_damaged: n < nodes / 2,
                max_disk_delay_ms: std::sync::Arc::new(usual_disk_delay_ms.into()),
                ..Host::default()
            })
            .collect();
        let (pending_undos, losing_power, removed_host, terms, unexplained_failures) =
            Default::default();
        Run {
            world,
            has_secrets_key: rng.random(),
            rng,
            hosts,
            subscriber,
            sync,
            chunk_bytes,
            usual_disk_delay_ms,
            pending_undos,
            losing_power,
            removed_host,
            terms,
            digests: StateDigests::default(),
            unexplained_failures,
        }
    }

    pub(super) fn tick(&self) -> u64 {
        self.world.net.lock().tick
    }

    /// Advances the simulation by one tick. The order in which the hosts run rotates with each
    /// tick.
    fn step(&mut self) {
        self.world.net.lock().advance();
        let tick = self.tick();
        let count = self.hosts.len();
        Vec::from_iter(self.pending_undos.extract_if(.., |it| it.0 <= tick))
            .into_iter()
            .for_each(|(_, undo)| undo(self));
        journal::set_turn(tick, SUBSCRIBER_HOST);
        self.subscriber.run_to(tick);
        for host in (0..count).map(|it| (it + tick as usize) % count) {
            journal::set_turn(tick, host);
            self.world.workers.lock().clocks_were_wrong |=
                self.hosts[host].clock_skew_seconds.load(Relaxed) != 0;
            if self.hosts[host].is_enabled && self.hosts[host].paused_until <= tick {
                self.run_host(host, tick);
                if let Some(node) = self.hosts[host].node() {
                    let difference = self.digests.compare(host, &node.nodes.storage.store, tick);
                    self.world.history.lock().state_differences.extend(difference);
                }
            }
        }
        let leader_vote =
            self.leader().and_then(|it| self.hosts[it].node()?.nodes.storage.store.metadata.vote());
        if leader_vote.is_some_and(|it| self.terms.insert(it.term)) {
            journal::print_line(format_args!("n{:?} leads in {leader_vote:?}", self.leader()));
        }
    }

    /// Runs one host for one tick, or starts a process if the host has none. If the process ends,
    /// this records any unexplained error and schedules the restart.
    fn run_host(&mut self, host: usize, tick: u64) {
        let Some(process) = &mut self.hosts[host].process else {
            // Until the first election, the list of peers omits the spare host, so that the
            // founders do not wait for it.
            let peers = self.hosts.len() - usize::from(self.terms.is_empty());
            let sync = self.sync;
            let (chunk_bytes, has_secrets_key) = (self.chunk_bytes, self.has_secrets_key);
            let config = |mut it: Config| {
                it.topics.chunk_bytes = chunk_bytes;
                let it =
                    if has_secrets_key { it.secrets_key("0123456789abcdef".repeat(2)) } else { it };
                it.sync(sync).peers((0..peers).map(address)).cluster_secret("secret")
            };
            // A restart corrects the host's clock.
            self.hosts[host].clock_skew_seconds.store(0, Relaxed);
            return self.hosts[host].start(&self.world, host, config, self.rng.random());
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
                let text = error.to_string();
                let failed_host = &self.hosts[host];
                journal::print_line(format_args!("ends: {text}"));
                let is_explained = text.contains("injected")
                    || text.contains("no storage space")
                    || failed_host.may_be_damaged && text.contains("is damaged")
                    || error.panic().is_none() && error.kind() != ErrorKind::Storage
                    || text.contains("storage has stopped");
                self.unexplained_failures
                    .extend((!is_explained).then(|| format!("n{host} at {tick}: {text}")));
                // A node that has lost both copies of its identity cannot know that it has peers.
                // Do as its error tells the operator to, and give it an empty data folder.
                if failed_host.may_be_damaged && text.contains("vote-b, can be read") {
                    journal::count("folders moved away", 1);
                    self.hosts[host].disk = Default::default();
                }
            }
            Some(Err(panic)) => self.unexplained_failures.push(panic.to_string()),
        }
        let losing_power = if self.losing_power.contains(&host) {
            std::mem::take(&mut self.losing_power)
        } else {
            BTreeSet::new()
        };
        for it in losing_power.iter().chain([&host]) {
            self.hosts[*it].kill();
            self.hosts[*it].paused_until = tick + self.rng.random_range(1..3 * TICKS_PER_SECOND);
        }
        for it in losing_power {
            journal::print_line(format_args!("n{it} loses its power"));
            self.hosts[it].disk.contents().lose_power(&mut self.rng);
            self.world.net.lock().powered_off.insert(it);
        }
    }

    /// Steps the simulation until `task` returns `Some`, for at most `seconds`. The task runs on
    /// the node that `pick_host` selects, and is started again whenever it fails.
    fn retry_on_node<T: Send + 'static, F: Future<Output = Option<T>> + Send + 'static>(
        &mut self,
        seconds: u64,
        pick_host: impl Fn(&Run) -> Option<usize>,
        task: impl Fn(Topics) -> F,
    ) -> Option<T> {
        let mut running: Option<tokio::task::JoinHandle<_>> = None;
        for step in 0..seconds * TICKS_PER_SECOND {
            match running.take_if(|it| it.is_finished()).and_then(FutureExt::now_or_never) {
                Some(Ok(Some(done))) => return Some(done),
                _ if running.is_some() || step % 10 != 0 => {}
                _ => {
                    running = pick_host(self)
                        .map(|it| &self.hosts[it])
                        .and_then(|it| Some(it.process.as_ref()?.spawn(task(it.node()?.topics()))))
                }
            }
            self.step();
        }
        None
    }

    /// Picks the random, non-empty subset of `FAULTS` that this run uses.
    pub(super) fn pick_faults(&mut self) -> Vec<FaultKind> {
        let share = self.rng.random_range(0.2..1.0);
        [FAULTS[self.rng.random_range(..FAULTS.len())]]
            .into_iter()
            .chain(FAULTS.into_iter().filter(|_| self.rng.random_bool(share)))
            .collect()
    }

    /// Performs the whole run, with faults drawn from `faults`.
    pub(super) fn execute(mut self, faults: &[FaultKind]) -> RunReport {
        self.retry_on_node(30, Run::leader, create_topics_and_subscriptions)
            .expect("a cluster is founded");
        self.world.clients_are_active.store(true, Relaxed);
        let mean_ticks_between_faults = [30, 80, 200][self.rng.random_range(..3usize)];
        for _ in 0..FAULTY_SECONDS * TICKS_PER_SECOND {
            if self.rng.random_ratio(1, mean_ticks_between_faults) {
                let fault = faults[self.rng.random_range(..faults.len())];
                self.inject_fault(fault);
            }
            self.step();
        }
        self.end_faults();
        // If the cluster does not recover, report the state in which each node is stuck.
        if self.wait_for_recovery().is_none() {
            for (n, host) in self.hosts.iter().enumerate().filter(|(_, it)| it.is_enabled) {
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
                        it.damage.describe_missing_data(),
                    )
                });
                self.unexplained_failures.push(format!("n{n} is left in {states:?} with {log:?}"));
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
        let timers = self.world.timers.lock().clone();
        journal::count("timers that fired", timers.arrived.len() as u64);
        let workers = self.world.workers.lock().clone();
        journal::count("leases", workers.holds.len() as u64);
        let machines = self.world.machines.lock().clone();
        journal::count("inputs of machines", machines.inputs.len() as u64);
        let answers = self.world.answers.lock().clone();
        journal::count("replies", answers.replies.len() as u64);
        journal::count("erasures", answers.erasures.len() as u64);
        RunReport {
            history,
            answers,
            timers,
            machines,
            workers,
            unexplained_failures: self.unexplained_failures,
            counts: journal::end_run(),
        }
    }

    /// Ends all faults, and stops the senders and readers.
    fn end_faults(&mut self) {
        journal::print_line("the faults are over");
        std::mem::take(&mut self.pending_undos).into_iter().for_each(|(_, undo)| undo(self));
        self.losing_power.clear();
        self.world.clients_are_active.store(false, Relaxed);
        for host in &mut self.hosts {
            let mut contents = host.disk.contents();
            (host.paused_until, contents.changes_until_crash, contents.fails_next_sync) =
                (0, None, false);
        }
    }

    /// Measures how soon the cluster accepts an event again, and waits for the deliveries to
    /// finish. Then adds the dead letters and each node's events to the history. Returns `None` if
    /// a step times out.
    fn wait_for_recovery(&mut self) -> Option<()> {
        let faults_ended_at = self.tick();
        let world = self.world.clone();
        let send = |topics: Topics| {
            let world = world.clone();
            async move { world.send(&topics, &true.into(), 1).await.then_some(()) }
        };
        self.retry_on_node(RECOVERY_TIMEOUT_SECONDS, Run::leader, send)?;
        world.history.lock().recovery_ms =
            Some((self.tick() - faults_ended_at) * TICK.as_millis() as u64);
        // Wait for the answers to the sends that were held up by the faults.
        let is_sending = || std::sync::Arc::strong_count(&*world.sends_in_flight) > 1;
        (0..RECOVERY_TIMEOUT_SECONDS * TICKS_PER_SECOND)
            .take_while(|_| is_sending())
            .for_each(|_| self.step());
        let mut dead =
            self.retry_on_node(RECOVERY_TIMEOUT_SECONDS, Run::leader, async |topics: Topics| {
                topics
                    .handles
                    .reader
                    .catch_up_for(crate::topics::Consistency::Strong)
                    .await
                    .ok()?;
                let mut dead_letters = BTreeMap::new();
                for name in ["strict", "resource", super::workers::SUBSCRIPTION] {
                    {
                        let catalog = topics.handles.reader.catalog();
                        let topic = catalog.topic_named("kept")?;
                        (topic.subscriptions.get(name)?.backlog(topic.retained()) == 0)
                            .then_some(())?;
                    }
                    let history = topics.handles.history();
                    let (listed, _) = history
                        .dead_letters(
                            crate::model::Caller::HOST,
                            "kept",
                            name,
                            crate::Offset(0),
                            100_000,
                        )
                        .await
                        .ok()?;
                    dead_letters.insert(
                        name.to_string(),
                        listed.iter().map(|it| it.event.offset().0).collect(),
                    );
                }
                Some(dead_letters)
            })?;
        world.workers.lock().dead = dead.remove(super::workers::SUBSCRIPTION)?;
        world.history.lock().dead_letters = dead;
        self.retry_on_node(RECOVERY_TIMEOUT_SECONDS, Run::leader, |topics| {
            world.clone().read_timers(topics)
        })?;
        self.retry_on_node(RECOVERY_TIMEOUT_SECONDS, Run::leader, |topics| {
            world.clone().read_accounts(topics)
        })?;
        self.retry_on_node(RECOVERY_TIMEOUT_SECONDS, Run::leader, |topics| {
            world.clone().read_answers(topics)
        })?;
        for host in (0..self.hosts.len())
            .filter(|it| self.hosts[*it].is_enabled && self.removed_host != Some(*it))
            .collect::<Vec<_>>()
        {
            let copy = self.retry_on_node(
                RECOVERY_TIMEOUT_SECONDS,
                |_| Some(host),
                async |topics| read_all_topics(topics).await.ok(),
            )?;
            world.workers.lock().events = copy["kept"].events.len() as u64;
            world.history.lock().copies.push(copy);
        }
        Some(())
    }
}

//! A simulated machine, the `Host`, and the `Process` that runs a node on it. The host's disk and
//! clock outlast its processes. A process is a tokio runtime with a paused clock, which runs only
//! when `Run` gives it a turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, SystemTime};

use nightdesk_actors::System;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::clients::World;
use super::net::SimulatedTransport;
use super::{TICK, journal};
use crate::storage::SimulatedDisk;
use crate::{Config, Error, Node};

/// The wall-clock time at the first tick, since the Unix epoch.
const START_TIME: Duration = Duration::from_secs(1_800_000_000);

#[derive(Default)]
pub(super) struct Host {
    pub(super) disk: SimulatedDisk,
    pub(super) process: Option<Process>,
    /// How far the host's clock is ahead, in seconds. Negative if it is behind.
    pub(super) clock_skew_seconds: Arc<AtomicI64>,
    /// The longest random delay of a disk job, in milliseconds.
    pub(super) max_disk_delay_ms: Arc<AtomicU64>,
    /// Before this tick, the host neither runs its process nor starts a new one.
    pub(super) paused_until: u64,
    /// Whether the host should run a node. False for the spare host until a fault adds it.
    pub(super) is_enabled: bool,
    /// Whether faults may damage the host's files. This is true for only a minority of the hosts.
    pub(super) may_be_damaged: bool,
}

pub(super) struct Process {
    runtime: Runtime,
    /// Turns false when the process dies, which can be in the middle of a tick.
    pub(super) alive: Arc<AtomicBool>,
    /// The last tick for which the process has run.
    last_tick: u64,
    pub(super) system: Option<System>,
    /// `None` until the node has started.
    pub(super) node: Arc<Mutex<Option<Arc<Node>>>>,
    /// The task that starts the node and then waits for it to stop.
    pub(super) main: Option<JoinHandle<Result<(), Error>>>,
}

pub(super) fn address(host: usize) -> String {
    format!("127.0.0.1:{}", host + 1)
}

impl Process {
    /// Creates an idle process on `host`, powers the host on, and returns the process's connection
    /// to the network.
    pub(super) fn new(world: &World, host: usize, seed: u64) -> (Self, SimulatedTransport) {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
        let _ = seed;
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let alive = Arc::new(AtomicBool::new(true));
        let mut net = world.net.lock();
        net.process_is_alive.insert(host, alive.clone());
        net.powered_off.remove(&host);
        let transport = SimulatedTransport { net: world.net.clone(), host, alive: alive.clone() };
        (
            Process {
                runtime,
                alive,
                last_tick: net.tick,
                system: None,
                node: Arc::default(),
                main: None,
            },
            transport,
        )
    }

    pub(super) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }

    /// Runs the process for the tick `tick`. If it has missed ticks, its clock first jumps over
    /// them, as the clock of a real paused process does.
    pub(super) fn run_to(&mut self, tick: u64) {
        let missed = tick.saturating_sub(std::mem::replace(&mut self.last_tick, tick) + 1);
        self.runtime.block_on(async {
            if missed > 0 {
                tokio::time::advance(TICK * missed as u32).await;
            }
            tokio::time::sleep(TICK).await;
        });
    }
}

impl Host {
    pub(super) fn node(&self) -> Option<Arc<Node>> {
        self.process.as_ref()?.node.lock().clone()
    }

    /// Starts a process with a node and its clients. `configure` adds the run's settings.
    pub(super) fn start(
        &mut self,
        world: &World,
        host: usize,
        configure: impl FnOnce(Config) -> Config,
        seed: u64,
    ) {
        journal::print_line("starts");
        let (mut process, transport) = Process::new(world, host, seed);
        let rng = Arc::new(Mutex::new(SmallRng::seed_from_u64(seed)));
        let net = world.net.clone();
        let skew = self.clock_skew_seconds.clone();
        let max_disk_delay_ms = self.max_disk_delay_ms.clone();
        let mut base_config = Config::on_test_disk(self.disk.for_process(process.alive.clone()))
            .peer_listen(address(host).parse().unwrap())
            .name(format!("n{host}"));
        let entropy_rng = rng.clone();
        let clients_rng = rng.clone();
        base_config.storage.entropy = Arc::new(move || entropy_rng.lock().random());
        base_config.network.transport = Arc::new(transport.clone());
        base_config.server.subscriber_transport = Some(Arc::new(transport.clone()));
        let wall_clock = move || {
            let now = SystemTime::UNIX_EPOCH + START_TIME + TICK * net.lock().tick as u32;
            let skew = skew.load(Relaxed);
            if skew < 0 {
                now - Duration::from_secs(skew.unsigned_abs())
            } else {
                now + Duration::from_secs(skew as u64)
            }
        };
        let delay = move || {
            Duration::from_millis(rng.lock().random_range(0..=max_disk_delay_ms.load(Relaxed)))
        };
        let system = process.runtime.block_on(async {
            System::builder().wall_clock(wall_clock).delayed_workers(delay).build()
        });
        let config = configure(base_config);
        let node_slot = process.node.clone();
        let world = world.clone();
        process.system = Some(system.clone());
        process.main = Some(process.spawn(async move {
            let node = Arc::new(Node::start_in(&system, config).await?);
            *node_slot.lock() = Some(node.clone());
            world.spawn_clients(&node, &transport.alive, clients_rng.lock().random());
            node.stopped().await
        }));
        self.process = Some(process);
    }

    /// Drops the process, and cancels any crash or failed sync that is pending on the disk.
    pub(super) fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            process.alive.store(false, Relaxed);
        }
        let mut contents = self.disk.contents();
        (contents.changes_until_crash, contents.fails_next_sync) = (None, false);
    }
}

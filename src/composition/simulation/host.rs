//! A machine: a disk and a clock that last, and a process that may not.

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

/// The clock at the first tick.
const DAWN: Duration = Duration::from_secs(1_800_000_000);

#[derive(Default)]
pub(super) struct Host {
    pub(super) disk: SimulatedDisk,
    pub(super) process: Option<Process>,
    /// How far its clock is off, in seconds.
    pub(super) skew: Arc<AtomicI64>,
    /// The longest that a job on its disk waits, in milliseconds.
    pub(super) sloth: Arc<AtomicU64>,
    /// The tick before which it neither runs nor starts.
    pub(super) wakes: u64,
    pub(super) is_wanted: bool,
    /// Whether its files may be damaged.
    pub(super) rots: bool,
}

pub(super) struct Process {
    runtime: Runtime,
    pub(super) alive: Arc<AtomicBool>,
    /// The last tick that it has run.
    ticked: u64,
    pub(super) system: Option<System>,
    pub(super) node: Arc<Mutex<Option<Arc<Node>>>>,
    pub(super) main: Option<JoinHandle<Result<(), Error>>>,
}

pub(super) fn address(host: usize) -> String {
    format!("127.0.0.1:{}", host + 1)
}

impl Process {
    pub(super) fn new(world: &World, host: usize, seed: u64) -> (Self, SimulatedTransport) {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
        let _ = seed;
        let (runtime, alive) = (
            builder.enable_time().start_paused(true).build().unwrap(),
            Arc::new(AtomicBool::new(true)),
        );
        let mut net = world.net.lock();
        net.lives.insert(host, alive.clone());
        net.dark.remove(&host);
        let plug = SimulatedTransport { net: world.net.clone(), host, alive: alive.clone() };
        (
            Process {
                runtime,
                alive,
                ticked: net.tick,
                system: None,
                node: Arc::default(),
                main: None,
            },
            plug,
        )
    }

    pub(super) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }

    /// After a pause its clock leaps first, as that of a real one does.
    pub(super) fn run_to(&mut self, tick: u64) {
        let missed = tick.saturating_sub(std::mem::replace(&mut self.ticked, tick) + 1);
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

    pub(super) fn start(
        &mut self,
        world: &World,
        host: usize,
        config: impl FnOnce(Config) -> Config,
        seed: u64,
    ) {
        journal::say("starts");
        let (mut process, plug) = Process::new(world, host, seed);
        let (dice, net, skew, sloth) = (
            Arc::new(Mutex::new(SmallRng::seed_from_u64(seed))),
            world.net.clone(),
            self.skew.clone(),
            self.sloth.clone(),
        );
        let mut own = Config::on(self.disk.for_process(process.alive.clone()))
            .peer_listen(address(host).parse().unwrap())
            .name(format!("n{host}"));
        let (entropy, clients) = (dice.clone(), dice.clone());
        own.storage.entropy = Arc::new(move || entropy.lock().random());
        own.network.transport = Arc::new(plug.clone());
        own.server.subscribers = Some(Arc::new(plug.clone()));
        let wall = move || {
            let (now, skew) =
                (SystemTime::UNIX_EPOCH + DAWN + TICK * net.lock().tick as u32, skew.load(Relaxed));
            if skew < 0 {
                now - Duration::from_secs(skew.unsigned_abs())
            } else {
                now + Duration::from_secs(skew as u64)
            }
        };
        let delay =
            move || Duration::from_millis(dice.lock().random_range(0..=sloth.load(Relaxed)));
        let system = process
            .runtime
            .block_on(async { System::builder().wall_clock(wall).delayed_workers(delay).build() });
        let (config, slot, world) = (config(own), process.node.clone(), world.clone());
        process.system = Some(system.clone());
        process.main = Some(process.spawn(async move {
            let node = Arc::new(Node::start_in(&system, config).await?);
            *slot.lock() = Some(node.clone());
            world.serve(&node, &plug.alive, clients.lock().random());
            node.stopped().await
        }));
        self.process = Some(process);
    }

    pub(super) fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            process.alive.store(false, Relaxed);
        }
        let mut platter = self.disk.contents();
        (platter.changes_until_crash, platter.fails_next_sync) = (None, false);
    }
}

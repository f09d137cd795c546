//! The `Probe` subsystem that this crate's tests run as an actor, and helpers for it. A probe runs
//! the closures that a test sends it, and writes its starts, stops and timers to a shared log.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Actor, Address, Reply, Scope, Workers};
use nightdesk_states::prelude::*;
use parking_lot::Mutex;

/// A timeout that is long enough for only a hung test to reach it.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub type Log = Arc<Mutex<Vec<String>>>;

pub struct Probe {
    /// Starts each of this probe's log lines. The label `"slow"` also makes it start in `Warming`.
    pub label: &'static str,
    pub log: Log,
    pub scope: Scope<Probe>,
    pub workers: Workers<Vec<u32>>,
    /// The number of `Count` messages since the last start or restart.
    pub count: u32,
    /// The paths of the `FileChanged` events received.
    pub changes: Vec<PathBuf>,
}

type Script = Box<dyn FnOnce(&mut Context<Probe>) -> Outcome<Probe> + Send>;

pub enum Command {
    Run(Script),
    /// Increments the probe's count, and answers with the new value.
    Count(Reply<u32>),
}

impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if matches!(self, Command::Run(_)) { "Run" } else { "Count" })
    }
}

/// A message that runs `script` as the event handler of the `Running` state.
pub fn run(script: impl FnOnce(&mut Context<Probe>) -> Outcome<Probe> + Send + 'static) -> Command {
    Command::Run(Box::new(script))
}

/// A message that runs `script` on the probe's data, with no transition.
pub fn with_probe(script: impl FnOnce(&mut Probe) + Send + 'static) -> Command {
    run(|cx| {
        script(cx.subsystem);
        Handled
    })
}

impl Subsystem for Probe {
    const NAME: &'static str = "probe";
    type Message = Command;

    fn initial(&mut self) -> Target<Self> {
        if self.label == "slow" { Warming.into() } else { Idle.into() }
    }
}

impl Probe {
    pub fn builder(label: &'static str, log: &Log) -> impl FnMut(&Scope<Probe>) -> Probe + use<> {
        let log = log.clone();
        move |scope| Probe {
            label,
            log: log.clone(),
            scope: scope.clone(),
            workers: scope.workers("worker", [Vec::new()]),
            count: 0,
            changes: Vec::new(),
        }
    }

    pub fn note(&self, what: &str) {
        self.log.lock().push(format!("{} {what}", self.label));
    }
}

pub async fn start(actor: Actor<Probe>, label: &'static str, log: &Log) -> Address<Probe> {
    actor.start(Probe::builder(label, log)).await.expect("a probe starts")
}

/// Polls `condition` until it is true, and fails the test on a timeout.
pub async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    let met = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, met).await.expect("the condition is met");
}

/// The parent of all other states. It handles every message.
#[derive(Debug, Default)]
pub struct Running;

impl State<Probe> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Probe>) {
        cx.subsystem.note("starts");
    }

    fn exit(&mut self, cx: &mut Context<Probe>) {
        cx.subsystem.note("stops");
    }

    fn handle(&mut self, event: Event<Command>, cx: &mut Context<Probe>) -> Outcome<Probe> {
        match event {
            Message(Command::Run(script)) => return script(cx),
            Message(Command::Count(reply)) => {
                cx.subsystem.count += 1;
                reply.send(cx.subsystem.count);
            }
            Timer(name) => cx.subsystem.note(&format!("{name} at {:?}", cx.now())),
            FileChanged(path) => cx.subsystem.changes.push(path),
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub struct Idle;

impl State<Probe> for Idle {
    type Parent = Running;
}

/// A state that is not ready. It moves to `Idle` after five seconds.
#[derive(Debug)]
pub struct Warming;

impl State<Probe> for Warming {
    type Parent = Running;
    const READY: bool = false;

    fn enter(&mut self, cx: &mut Context<Probe>) {
        cx.timeout(Duration::from_secs(5));
    }

    fn handle(&mut self, event: Event<Command>, _: &mut Context<Probe>) -> Outcome<Probe> {
        if matches!(event, Timeout) { goto(Idle) } else { Parent(event) }
    }
}

/// Ignores `Stop`, so the actor never stops by itself.
#[derive(Debug)]
pub struct Stubborn;

impl State<Probe> for Stubborn {
    type Parent = Running;

    fn handle(&mut self, event: Event<Command>, _: &mut Context<Probe>) -> Outcome<Probe> {
        if matches!(event, Stop) { Handled } else { Parent(event) }
    }
}

#[derive(Debug)]
pub struct BadEntry;

impl State<Probe> for BadEntry {
    type Parent = Running;

    fn enter(&mut self, _: &mut Context<Probe>) {
        panic!("boom");
    }
}

#[derive(Debug)]
pub struct BadExit;

impl State<Probe> for BadExit {
    type Parent = Running;

    fn exit(&mut self, _: &mut Context<Probe>) {
        panic!("boom");
    }
}

//! A machine as a ractor actor: the one place where states' code is run.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nightdesk_states::{Event, Machine, Panic, Subsystem};
use parking_lot::Mutex;
use ractor::{ActorProcessingErr, ActorRef, ActorRuntime};
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use crate::cell::{Cell, Phase, Supervisor};
use crate::mailbox::Mailbox;
use crate::policy::Verdict;
use crate::resources::Resources;
use crate::{Address, Scope, System};

/// How many messages an actor handles before it lets the runtime look at other tasks.
const RUN: usize = 16;

pub(crate) type Factory<S> = Box<dyn FnMut(&Scope<S>) -> S + Send>;

/// An actor whose mailbox is open, and which waits to be given its subsystem.
pub(crate) struct Unstarted<S: Subsystem> {
    pub(crate) address: Address<S>,
    pub(crate) cell: Arc<Cell>,
    go: oneshot::Sender<Runner<S>>,
}

impl<S: Subsystem> Unstarted<S> {
    pub(crate) fn spawn(
        system: &System,
        supervisor: Supervisor,
        parent: Option<Arc<Cell>>,
        on_end: impl FnOnce(&Arc<Cell>) + Send + 'static,
    ) -> Self {
        let _runtime = system.runtime().enter();
        let (go, runner) = oneshot::channel();
        let (actor, started) = ActorRuntime::spawn_instant(None, Shell(PhantomData), runner)
            .expect("only a name can make ractor refuse an actor, and ours have none");
        let address = Address { mailbox: Arc::new(Mailbox::new(actor)) };
        let cell = Arc::new(Cell {
            name: S::NAME,
            system: system.clone(),
            supervisor: Mutex::new(supervisor),
            parent,
            restarts: Mutex::default(),
            fatal_panic: Mutex::default(),
            mailbox: address.mailbox.clone(),
            actor: address.mailbox.bell.get_cell(),
            phase: watch::Sender::new(Phase::Starting),
            resources: Mutex::default(),
            path: Mutex::default(),
            unhandled: 0.into(),
            panics: 0.into(),
        });
        let ending = cell.clone();
        tokio::spawn(async move {
            if let Ok(Ok(running)) = started.await {
                let _ = running.await;
            }
            ending.end().await;
            on_end(&ending);
        });
        Unstarted { address, cell, go }
    }

    pub(crate) fn run(self, factory: Factory<S>) {
        let Unstarted { address, cell, go } = self;
        let resources = Resources::open(&cell);
        let _ = go.send(Runner { address, cell, factory, resources, running: None, alarm: None });
    }
}

struct Shell<S>(PhantomData<fn() -> S>);

impl<S: Subsystem> ractor::Actor for Shell<S> {
    type Msg = ();
    type State = Runner<S>;
    type Arguments = oneshot::Receiver<Runner<S>>;

    async fn pre_start(
        &self,
        _: ActorRef<()>,
        runner: Self::Arguments,
    ) -> Result<Runner<S>, ActorProcessingErr> {
        let mut runner = runner.await?;
        runner.build();
        Ok(runner)
    }

    async fn handle(
        &self,
        _: ActorRef<()>,
        (): (),
        runner: &mut Runner<S>,
    ) -> Result<(), ActorProcessingErr> {
        for _ in 0..RUN {
            if runner.resources.is_closed() {
                // Boxed, so that the rare path does not enlarge the future of every run.
                Box::pin(runner.restart()).await;
            }
            let Some(item) = runner.address.mailbox.take() else { return Ok(()) };
            runner.receive(item);
        }
        runner.address.mailbox.ring();
        Ok(())
    }
}

pub(crate) struct Runner<S: Subsystem> {
    address: Address<S>,
    cell: Arc<Cell>,
    factory: Factory<S>,
    resources: Arc<Resources>,
    running: Option<Running<S>>,
    alarm: Option<Alarm>,
}

struct Running<S: Subsystem> {
    machine: Machine<S>,
    /// The machine's counts of transitions and unhandled events, as last published.
    published: (u64, u64),
}

struct Alarm {
    due: Duration,
    task: AbortHandle,
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<S: Subsystem> Runner<S> {
    fn build(&mut self) {
        let scope = Scope::new(self.address.clone(), self.resources.clone());
        match catch_unwind(AssertUnwindSafe(|| (self.factory)(&scope))) {
            Ok(subsystem) => {
                let machine = Machine::new(subsystem, self.cell.system.clock());
                self.running = Some(Running { machine, published: (u64::MAX, 0) });
                self.run(Machine::start);
            }
            Err(payload) => {
                let panic = Panic::new(S::NAME, Vec::new(), "start", Panic::cause_of(payload));
                self.resources.report(panic, false, None);
            }
        }
    }

    async fn restart(&mut self) {
        while let Some(Verdict::RestartAfter(pause)) = self.resources.verdict() {
            (self.running, self.alarm) = (None, None);
            self.cell.path.lock().clear();
            self.resources.release().await;
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = self.cell.system.stopping() => return self.cell.kill(),
            }
            self.resources = Resources::open(&self.cell);
            self.build();
        }
    }

    #[inline]
    fn receive(&mut self, item: Option<Event<S::Message>>) {
        match item {
            Some(event) => {
                let _span = self.span(|| event.name());
                self.run(|machine| machine.dispatch(event));
            }
            None => {
                self.alarm = None;
                let _span = self.span(|| "timer".into());
                // One at a time, so that a timer which keeps restarting cannot starve the mailbox.
                self.run(|machine| machine.fire_due().map(drop));
            }
        }
    }

    #[inline]
    fn span(&self, event: impl FnOnce() -> String) -> Option<tracing::span::EnteredSpan> {
        tracing::enabled!(tracing::Level::DEBUG).then(|| {
            let (state, event) = (self.cell.path.lock().join("/"), event());
            tracing::debug_span!("dispatch", subsystem = S::NAME, state, event).entered()
        })
    }

    #[inline]
    fn run(&mut self, step: impl FnOnce(&mut Machine<S>) -> Result<(), Panic>) {
        let Some(running) = self.running.as_mut().filter(|_| !self.resources.is_closed()) else {
            return;
        };
        let mut result = step(&mut running.machine);
        while let Err(panic) = result {
            let survivable = !running.machine.is_stopped();
            if self.resources.report(panic, survivable, None) != Verdict::KeepGoing {
                return;
            }
            result = running.machine.carry_on();
        }
        if running.published != (running.machine.transitions(), running.machine.unhandled()) {
            running.publish(&self.cell);
        }
        if let Some(due) = running.machine.next_deadline()
            && self.alarm.as_ref().is_none_or(|alarm| due < alarm.due)
        {
            self.set_alarm(due);
        }
    }

    fn set_alarm(&mut self, due: Duration) {
        let (cell, wait) = (self.cell.clone(), due.saturating_sub(self.cell.system.clock().now()));
        let sleep = tokio::time::sleep(wait);
        let task = tokio::spawn(async move {
            if !wait.is_zero() {
                sleep.await;
            }
            cell.mailbox.wake();
        });
        self.alarm = Some(Alarm { due, task: task.abort_handle() });
    }
}

impl<S: Subsystem> Running<S> {
    fn publish(&mut self, cell: &Cell) {
        let machine = &self.machine;
        cell.unhandled.fetch_add(machine.unhandled() - self.published.1, Relaxed);
        self.published = (machine.transitions(), machine.unhandled());
        *cell.path.lock() = machine.path();
        if machine.is_stopped() {
            cell.kill();
        } else if *cell.phase.borrow() == Phase::Starting && machine.is_ready() {
            cell.phase.send_replace(Phase::Ready);
        }
    }
}

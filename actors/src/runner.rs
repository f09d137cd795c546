//! Runs a state machine as an actor of the ractor library. This is the only place where an actor's
//! states run. The [`Runner`] passes the mailbox's events to the machine, fires its timers,
//! publishes its status, and rebuilds it when a panic leads to a restart.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use nightdesk_states::{Machine, Panic, Subsystem};
use parking_lot::Mutex;
use ractor::{ActorProcessingErr, ActorRef, ActorRuntime};
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use crate::cell::{Cell, Phase, Supervisor};
use crate::mailbox::Mailbox;
use crate::origin::Origin;
use crate::policy::PanicAction;
use crate::queue::{Envelope, Item, Kind};
use crate::resources::Resources;
use crate::{Address, Scope, System};

/// How many mailbox items an actor handles for one wake-up, before the runtime may run other tasks.
const MAX_ITEMS_PER_TURN: usize = 16;

/// Builds the subsystem, at the start and at each restart.
pub(crate) type Factory<S> = Box<dyn FnMut(&Scope<S>) -> Result<S, BuildFailure> + Send>;

pub(crate) enum BuildFailure {
    /// The caller of `try_start` gets the error.
    AtStart,
    /// This is reported as a panic.
    AtRestart(String),
}

/// An actor whose mailbox already accepts messages, but which has no subsystem yet. Dropping it
/// ends the actor.
pub(crate) struct Unstarted<S: Subsystem> {
    pub(crate) address: Address<S>,
    pub(crate) cell: Arc<Cell>,
    /// Passes the runner to the ractor actor, which waits for it in `pre_start`.
    runner_sender: oneshot::Sender<Box<dyn AnyRunner>>,
}

impl<S: Subsystem> Unstarted<S> {
    /// Spawns the actor's task. `on_end` runs after the actor has ended and its resources are
    /// released.
    pub(crate) fn spawn(
        system: &System,
        supervisor: Supervisor,
        parent: Option<Arc<Cell>>,
        on_end: impl FnOnce(&Arc<Cell>) + Send + 'static,
    ) -> Self {
        let _runtime = system.runtime().enter();
        let (runner_sender, runner) = oneshot::channel();
        let (actor, started) = ActorRuntime::spawn_instant(None, RactorAdapter, runner)
            .expect("only a name can make ractor refuse an actor, and ours have none");
        let address = Address::new(Arc::new(Mailbox::new(Some(actor.clone()))));
        let cell = Arc::new(Cell {
            name: S::NAME,
            system: system.clone(),
            origin: Origin::new(address.mailbox.id, parent.as_ref().map(|it| it.origin)),
            supervisor: Mutex::new(supervisor),
            parent,
            restarts: Mutex::default(),
            fatal_panic: Mutex::default(),
            mailbox: address.mailbox.clone(),
            actor: actor.get_cell(),
            phase: watch::Sender::new(Phase::Starting),
            out_of_time: Default::default(),
            resources: Mutex::default(),
            path: Mutex::default(),
            unhandled: 0.into(),
            postponed: 0.into(),
            panics: 0.into(),
        });
        let cell_to_clean_up = cell.clone();
        tokio::spawn(async move {
            if let Ok(Ok(running)) = started.await {
                let _ = running.await;
            }
            cell_to_clean_up.clean_up().await;
            on_end(&cell_to_clean_up);
        });
        Unstarted { address, cell, runner_sender }
    }

    /// Lets the actor build its subsystem and start its machine.
    pub(crate) fn run(self, factory: Factory<S>) {
        let Unstarted { address, cell, runner_sender } = self;
        let resources = Resources::open(&cell);
        let _ = runner_sender.send(Box::new(Runner {
            address,
            cell,
            factory,
            resources,
            running: None,
            wake_timer: None,
        }));
    }
}

/// A [`Runner`] of any subsystem. ractor sees only this, so its code is compiled once and not for each subsystem.
trait AnyRunner: Send {
    fn start(&mut self);
    /// Handles up to `budget` of the mailbox's items. Stops early, and returns the restart, if one is needed.
    fn take_turn(&mut self, budget: &mut usize) -> Option<BoxFuture<'_, ()>>;
}

impl<S: Subsystem> AnyRunner for Runner<S> {
    fn start(&mut self) {
        self.build();
    }

    fn take_turn(&mut self, budget: &mut usize) -> Option<BoxFuture<'_, ()>> {
        while let Some(rest) = budget.checked_sub(1) {
            *budget = rest;
            if self.resources.is_closed() {
                return Some(Box::pin(async {
                    self.restart().await;
                    self.address.mailbox.take().into_iter().for_each(|item| self.receive(item));
                }));
            }
            self.receive(self.address.mailbox.take()?);
        }
        // The mailbox may have more items, so ask for another turn.
        self.address.mailbox.schedule_actor();
        None
    }
}

/// The adapter to ractor. Its only message, `()`, says that the mailbox has items.
struct RactorAdapter;

impl ractor::Actor for RactorAdapter {
    type Msg = ();
    type State = Box<dyn AnyRunner>;
    type Arguments = oneshot::Receiver<Self::State>;

    async fn pre_start(
        &self,
        _: ActorRef<()>,
        runner: Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        let mut runner = runner.await?;
        runner.start();
        Ok(runner)
    }

    async fn handle(
        &self,
        _: ActorRef<()>,
        (): (),
        runner: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let mut budget = MAX_ITEMS_PER_TURN;
        while let Some(restart) = runner.take_turn(&mut budget) {
            restart.await;
        }
        Ok(())
    }
}

/// The state of an actor's task.
pub(crate) struct Runner<S: Subsystem> {
    address: Address<S>,
    cell: Arc<Cell>,
    factory: Factory<S>,
    resources: Arc<Resources>,
    /// `None` until the subsystem is built, and during a restart.
    running: Option<Running<S>>,
    wake_timer: Option<WakeTimer>,
}

struct Running<S: Subsystem> {
    machine: Machine<S>,
    /// The machine's counts of transitions, unhandled events and postponed events, as last published.
    published: (u64, u64, usize),
}

/// A task that wakes the actor at `due`, the machine's next deadline. Dropping this cancels it.
struct WakeTimer {
    due: Duration,
    task: AbortHandle,
}

impl Drop for WakeTimer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<S: Subsystem> Runner<S> {
    /// Builds the subsystem and starts its machine.
    fn build(&mut self) {
        let _origin = self.cell.origin.enter();
        let scope = Scope::new(self.address.clone(), self.resources.clone());
        let cause = match catch_unwind(AssertUnwindSafe(|| (self.factory)(&scope))) {
            Ok(Ok(subsystem)) => {
                let mut machine = Machine::new(subsystem, self.cell.system.clock());
                // The mailbox holds back senders instead.
                machine.lift_postpone_limit();
                // No real count is `u64::MAX`, so the first status is always published.
                self.running = Some(Running { machine, published: (u64::MAX, 0, 0) });
                return self.run(Machine::start);
            }
            Ok(Err(BuildFailure::AtStart)) => return self.cell.kill(),
            Ok(Err(BuildFailure::AtRestart(cause))) => cause,
            Err(payload) => Panic::cause_of(payload),
        };
        self.resources.report(Panic::new(S::NAME, Vec::new(), "start", cause), false, None);
    }

    /// If a panic has led to a restart, releases the old resources, waits for the backoff and
    /// builds the subsystem again. Repeats if that panics too. Ends the actor if the System begins
    /// to stop during the backoff.
    async fn restart(&mut self) {
        while let Some(PanicAction::RestartAfter(pause)) = self.resources.fatal_action() {
            let origin = self.cell.origin.enter();
            (self.running, self.wake_timer) = (None, None);
            drop(origin);
            self.cell.path.lock().clear();
            self.cell.postponed.store(0, Relaxed);
            self.address.mailbox.set_holding(false);
            self.resources.release().await;
            self.address.mailbox.drop_own_results();
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = self.cell.system.wait_until_stopping() => return self.cell.kill(),
            }
            self.resources = Resources::open(&self.cell);
            self.build();
        }
    }

    /// Handles one mailbox item.
    #[inline]
    fn receive(&mut self, item: Item<S::Message>) {
        let _origin = self.cell.origin.enter();
        match item {
            Some(Envelope { event, kind, token }) => {
                let _span = self.span(|| event.name());
                self.run(|machine| match &token {
                    None => machine.dispatch(event),
                    Some(token) if kind == Kind::Asked => {
                        machine.dispatch_keeping_until(token, event)
                    }
                    Some(token) => machine.dispatch_unless(token, event),
                });
            }
            None => {
                if self.address.mailbox.drop_unwanted()
                    && let Some(running) = &mut self.running
                {
                    running.machine.drop_cancelled();
                }
                self.wake_timer = None;
                let _span = self.span(|| "timer".into());
                // Fire only one timer, so that a timer which keeps restarting cannot starve the
                // mailbox.
                self.run(|machine| machine.fire_due().map(drop));
            }
        }
    }

    #[inline]
    fn span(&self, event: impl FnOnce() -> String) -> Option<tracing::span::EnteredSpan> {
        tracing::enabled!(tracing::Level::DEBUG).then(|| {
            let state = self.cell.path.lock().join("/");
            let event = event();
            tracing::debug_span!("dispatch", subsystem = S::NAME, state, event).entered()
        })
    }

    /// Runs `step` on the machine and reports any panics. Then publishes the status if it has
    /// changed, and sets a wake-up for the machine's next deadline.
    #[inline]
    fn run(&mut self, step: impl FnOnce(&mut Machine<S>) -> Result<(), Panic>) {
        let Some(running) = self.running.as_mut().filter(|_| !self.resources.is_closed()) else {
            return;
        };
        let mut result = step(&mut running.machine);
        while let Err(panic) = result {
            let survivable = !running.machine.is_stopped();
            if self.resources.report(panic, survivable, None) != PanicAction::KeepGoing {
                return;
            }
            result = running.machine.carry_on();
        }
        if running.published != running.counts() {
            running.publish(&self.cell, &self.address.mailbox);
        }
        if let Some(due) = running.machine.next_deadline()
            && self.wake_timer.as_ref().is_none_or(|wake_timer| due < wake_timer.due)
        {
            self.set_wake_timer(due);
        }
    }

    fn set_wake_timer(&mut self, due: Duration) {
        let cell = self.cell.clone();
        let wait = due.saturating_sub(self.cell.system.clock().now());
        let sleep = tokio::time::sleep(wait);
        let task = tokio::spawn(async move {
            if !wait.is_zero() {
                sleep.await;
            }
            cell.mailbox.wake();
        });
        self.wake_timer = Some(WakeTimer { due, task: task.abort_handle() });
    }
}

impl<S: Subsystem> Running<S> {
    #[inline]
    fn counts(&self) -> (u64, u64, usize) {
        (self.machine.transitions(), self.machine.unhandled(), self.machine.postponed())
    }

    /// Copies the machine's status to `cell`, and holds back senders while the machine may postpone no
    /// more. Marks the actor as ready when the machine is, and ends the actor if the machine has stopped.
    fn publish(&mut self, cell: &Cell, mailbox: &Mailbox<S::Message>) {
        let counts = self.counts();
        let (transitions, unhandled, postponed) = std::mem::replace(&mut self.published, counts);
        let machine = &self.machine;
        cell.unhandled.fetch_add(machine.unhandled() - unhandled, Relaxed);
        cell.postponed.store(machine.postponed(), Relaxed);
        let is_at_limit = |count: usize| count >= S::MAX_POSTPONED.max(1);
        if is_at_limit(postponed) != is_at_limit(machine.postponed()) {
            mailbox.set_holding(is_at_limit(machine.postponed()));
        }
        if transitions != machine.transitions() {
            *cell.path.lock() = machine.path();
        }
        if machine.is_stopped() {
            cell.kill();
        } else if *cell.phase.borrow() == Phase::Starting && machine.is_ready() {
            cell.phase.send_replace(Phase::Ready);
        }
    }
}

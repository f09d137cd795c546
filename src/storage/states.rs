//! When to write, when to sync, and what must wait for a sync.

use std::mem::take;

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{
    Installation, LogWrite, Maintenance, SealedChunk, StorageMessage, StorageSubsystem, SyncPolicy,
    WriteJob,
};
use crate::model::{EntryKind, limits};

const SYNC: &str = "sync";
const LOOK: &str = "look";
const LOOK_PERIOD: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl Subsystem for StorageSubsystem {
    const NAME: &'static str = "storage";
    type Message = StorageMessage;

    fn initial(&mut self) -> Target<Self> {
        Recovering.into()
    }
}

#[derive(Debug)]
pub(super) struct Recovering;

impl State<StorageSubsystem> for Recovering {
    type Parent = Top;
    const READY: bool = false;

    fn enter(&mut self, cx: &mut Context<StorageSubsystem>) {
        cx.subsystem.log.recover();
    }

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        _: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        match event {
            Message(StorageMessage::Recovered) => goto(Idle),
            Message(StorageMessage::Unusable) => Stopped,
            other => Postpone(other),
        }
    }
}

/// What one flush does, and what follows once it has.
#[derive(Debug, Default)]
struct Flush {
    jobs: Vec<WriteJob>,
    /// Applying can run ahead of the local disk, so these two wait for a sync.
    seals: Vec<SealedChunk>,
    chores: Vec<Maintenance>,
    sync_is_due: bool,
}

impl Flush {
    fn is_empty(&self) -> bool {
        self.jobs.is_empty() && !self.needs_sync()
    }

    fn put_back(&mut self, earlier: Flush) {
        self.jobs.splice(..0, earlier.jobs);
        self.seals.splice(..0, earlier.seals);
        self.chores.splice(..0, earlier.chores);
        // What called for a sync may have been taken out of its job.
        self.sync_is_due = true;
    }

    /// Whatever the policy.
    fn needs_sync(&self) -> bool {
        let vital = |job: &WriteJob| match &job.write {
            LogWrite::Append(entries) => {
                entries.iter().any(|it| matches!(it.kind, EntryKind::Seal | EntryKind::Members))
            }
            LogWrite::Truncate(_) | LogWrite::Vote(_) | LogWrite::Identity(_) | LogWrite::Whole => {
                true
            }
            LogWrite::Committed(_) => false,
        };
        self.sync_is_due
            || !self.seals.is_empty()
            || !self.chores.is_empty()
            || self.jobs.iter().any(vital)
    }
}

#[derive(Debug, Default)]
pub(super) struct Open {
    waiting: Flush,
    installation: Option<Installation>,
    stopping: bool,
    /// The last flush found no room.
    is_stuck: bool,
}

impl Open {
    /// Gives back an event that brings no work.
    fn take(&mut self, event: Event<StorageMessage>) -> Option<Event<StorageMessage>> {
        match event {
            Message(StorageMessage::Write(job)) => self.waiting.jobs.push(job),
            Message(StorageMessage::Archive(sealed)) => self.waiting.seals.push(sealed),
            Message(StorageMessage::Chore(chore)) => self.waiting.chores.push(chore),
            Message(StorageMessage::Install(installation)) => {
                self.installation = Some(installation)
            }
            Timer(SYNC) => self.waiting.sync_is_due = true,
            Stop => self.stopping = true,
            other => return Some(other),
        }
        None
    }

    fn go_on(&mut self) -> Outcome<StorageSubsystem> {
        match (self.waiting.is_empty(), self.stopping) {
            (false, _) => goto(Flushing(take(&mut self.waiting))),
            (true, _) if self.installation.is_some() => goto(Installing),
            (true, false) => goto(Idle),
            (true, true) => goto(Closing),
        }
    }
}

impl State<StorageSubsystem> for Open {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<StorageSubsystem>) {
        cx.start_timer(LOOK, Duration::ZERO);
    }

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        cx: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        let Timer(LOOK) = event else { return self.take(event).map_or(Handled, Parent) };
        if !self.is_stuck {
            cx.subsystem.log.look();
        }
        cx.start_timer(LOOK, LOOK_PERIOD);
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Idle;

impl State<StorageSubsystem> for Idle {
    type Parent = Open;

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        cx: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        let open = cx.ancestors.get::<Open>();
        open.take(event).map_or_else(|| open.go_on(), Parent)
    }
}

/// One flush is under way. What comes meanwhile shares the next, and so its sync.
#[derive(Debug)]
pub(super) struct Flushing(Flush);

impl State<StorageSubsystem> for Flushing {
    type Parent = Open;

    fn enter(&mut self, cx: &mut Context<StorageSubsystem>) {
        let policy = cx.subsystem.policy;
        let sync = policy == SyncPolicy::Always || self.0.needs_sync();
        cx.subsystem.log.flush(take(&mut self.0.jobs), sync);
        if sync {
            cx.cancel_timer(SYNC);
        } else if policy == SyncPolicy::Periodic && !cx.timer_is_running(SYNC) {
            cx.start_timer(SYNC, limits::SYNC_PERIOD);
        }
    }

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        cx: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        let open = cx.ancestors.get::<Open>();
        match event {
            Message(StorageMessage::Flushed) => open.is_stuck = false,
            Message(StorageMessage::NoRoom(jobs)) => {
                open.waiting.put_back(Flush { jobs, ..take(&mut self.0) });
                return goto(Full);
            }
            other => return Parent(other),
        }
        // First, so that no file changes under a backup that has waited for a seal.
        self.0.chores.drain(..).for_each(|chore| cx.subsystem.log.chore(chore));
        self.0.seals.drain(..).for_each(|sealed| cx.subsystem.log.archive(sealed));
        cx.ancestors.get::<Open>().go_on()
    }
}

/// A write found no room. Nothing is given up: it is tried again, and what comes meanwhile waits.
#[derive(Debug)]
pub(super) struct Full;

impl State<StorageSubsystem> for Full {
    type Parent = Open;

    fn enter(&mut self, cx: &mut Context<StorageSubsystem>) {
        if !std::mem::replace(&mut cx.ancestors.get::<Open>().is_stuck, true) {
            cx.subsystem.log.make_room();
        }
        cx.timeout(RETRY_PAUSE);
    }

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        cx: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        let open = cx.ancestors.get::<Open>();
        match event {
            Timeout if open.stopping => goto(Closing),
            Timeout => open.go_on(),
            other => Parent(other),
        }
    }
}

/// History from a peer takes the place of the log. A vote that comes meanwhile waits.
#[derive(Debug)]
pub(super) struct Installing;

impl State<StorageSubsystem> for Installing {
    type Parent = Open;

    fn enter(&mut self, cx: &mut Context<StorageSubsystem>) {
        if let Some(installation) = cx.ancestors.get::<Open>().installation.take() {
            cx.subsystem.log.install(installation);
        }
    }

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        cx: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        let Message(StorageMessage::Installed) = event else { return Parent(event) };
        cx.ancestors.get::<Open>().go_on()
    }
}

#[derive(Debug)]
pub(super) struct Closing;

impl State<StorageSubsystem> for Closing {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<StorageSubsystem>) {
        cx.cancel_timer(SYNC);
        cx.subsystem.log.close();
    }

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        _: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        match event {
            Message(StorageMessage::Closed) => Stopped,
            // A write that is dropped tells its owner. The rest is done again at the next start.
            _ => Handled,
        }
    }
}

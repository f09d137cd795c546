//! The state machine of the storage subsystem. It decides when to write the log, when to sync
//! (fsync) it, and which work must wait for a sync. The I/O is done by a `LogStorage`, which
//! reports each result as a message.
//!
//! A flush is one batch of writes, with at most one sync requested at its end. After `Recovering`,
//! the machine moves between `Idle`, `Flushing`, `Full` and `Installing`, which share the queue in
//! their parent `Open`, and ends in `Closing`.

use std::mem::take;
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{
    Installation, LogWrite, Maintenance, SealedChunk, StorageMessage, StorageSubsystem, SyncPolicy,
    WriteJob,
};
use crate::model::{EntryKind, limits};

/// The timer that forces a sync under `SyncPolicy::Periodic`.
const SYNC: &str = "sync";
/// The timer that starts a check of the free disk space.
const SPACE_CHECK: &str = "look";

impl Subsystem for StorageSubsystem {
    const NAME: &'static str = "storage";
    type Message = StorageMessage;

    fn initial(&mut self) -> Target<Self> {
        Recovering.into()
    }
}

/// The log is being read from the data folder. Other messages are postponed until that succeeds.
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

/// The writes of one flush, and the work that starts once the flush has succeeded.
#[derive(Debug, Default)]
struct Flush {
    jobs: Vec<WriteJob>,
    /// Sealed chunks to index. A node can apply an entry before the entry is on its own disk, so
    /// these and `maintenance` must wait for a sync.
    seals: Vec<SealedChunk>,
    maintenance: Vec<Maintenance>,
    sync_is_due: bool,
}

impl Flush {
    fn is_empty(&self) -> bool {
        self.jobs.is_empty() && !self.needs_sync()
    }

    /// Requeues a failed flush, ahead of the work that has arrived since.
    fn put_back(&mut self, earlier: Flush) {
        self.jobs.splice(..0, earlier.jobs);
        self.seals.splice(..0, earlier.seals);
        self.maintenance.splice(..0, earlier.maintenance);
        // The write that required a sync may be done already, and so no longer be among the jobs.
        self.sync_is_due = true;
    }

    /// Whether this flush must end with a sync under every sync policy.
    fn needs_sync(&self) -> bool {
        let must_be_synced = |job: &WriteJob| match &job.write {
            LogWrite::Append(entries) => {
                entries.iter().any(|it| matches!(it.kind, EntryKind::Seal | EntryKind::Members))
            }
            LogWrite::Truncate(_)
            | LogWrite::Vote(_)
            | LogWrite::Identity(_)
            | LogWrite::StopAbstaining => true,
            LogWrite::Committed(_) => false,
        };
        self.sync_is_due
            || !self.seals.is_empty()
            || !self.maintenance.is_empty()
            || self.jobs.iter().any(must_be_synced)
    }
}

/// The log is open. This parent state queues incoming work while a child state is busy.
#[derive(Debug, Default)]
pub(super) struct Open {
    /// The work for the next flush.
    waiting: Flush,
    /// A request to replace the log. It starts once `waiting` is empty.
    installation: Option<Installation>,
    stopping: bool,
    /// The last flush failed for lack of disk space.
    is_out_of_space: bool,
}

impl Open {
    /// Queues the work that `event` asks for. Returns the event if it asks for none.
    fn enqueue(&mut self, event: Event<StorageMessage>) -> Option<Event<StorageMessage>> {
        match event {
            Message(StorageMessage::Write(job)) => self.waiting.jobs.push(job),
            Message(StorageMessage::Archive(sealed)) => self.waiting.seals.push(sealed),
            Message(StorageMessage::Maintain(task)) => self.waiting.maintenance.push(task),
            Message(StorageMessage::Install(installation)) => {
                self.installation = Some(installation)
            }
            Timer(SYNC) => self.waiting.sync_is_due = true,
            Stop => self.stopping = true,
            other => return Some(other),
        }
        None
    }

    /// Chooses the next state. Flushes come first, then an installation, then a requested stop.
    fn next_state(&mut self) -> Outcome<StorageSubsystem> {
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
        cx.start_timer(SPACE_CHECK, Duration::ZERO);
    }

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        cx: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        let Timer(SPACE_CHECK) = event else { return self.enqueue(event).map_or(Handled, Parent) };
        if !self.is_out_of_space {
            cx.subsystem.log.check_disk_space();
        }
        cx.start_timer(SPACE_CHECK, limits::SPACE_CHECK_INTERVAL);
        Handled
    }
}

/// No work is queued, and no flush is running.
#[derive(Debug)]
pub(super) struct Idle;

impl State<StorageSubsystem> for Idle {
    type Parent = Open;

    fn always(&mut self, cx: &mut Context<StorageSubsystem>) -> Option<Outcome<StorageSubsystem>> {
        let open = cx.ancestors.get::<Open>();
        let has_work = !open.waiting.is_empty() || open.installation.is_some() || open.stopping;
        has_work.then(|| open.next_state())
    }
}

/// One flush is running. Writes that arrive meanwhile go into the next flush together, so that they
/// share one sync.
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
            Message(StorageMessage::Flushed) => open.is_out_of_space = false,
            Message(StorageMessage::DiskFull(jobs)) => {
                open.waiting.put_back(Flush { jobs, ..take(&mut self.0) });
                return goto(Full);
            }
            other => return Parent(other),
        }
        // Maintenance goes before indexing. A backup waits for a seal to be indexed and then reads
        // the chunks, so earlier maintenance must have finished changing files by then.
        self.0.maintenance.drain(..).for_each(|task| cx.subsystem.log.run_maintenance(task));
        self.0.seals.drain(..).for_each(|sealed| cx.subsystem.log.archive(sealed));
        cx.ancestors.get::<Open>().next_state()
    }
}

/// A flush ran out of disk space. It is retried after a pause, and new writes queue behind it. No
/// write is dropped unless the node is stopping.
#[derive(Debug)]
pub(super) struct Full;

impl State<StorageSubsystem> for Full {
    type Parent = Open;

    fn enter(&mut self, cx: &mut Context<StorageSubsystem>) {
        if !std::mem::replace(&mut cx.ancestors.get::<Open>().is_out_of_space, true) {
            cx.subsystem.log.handle_full_disk();
        }
        cx.timeout(limits::FULL_DISK_RETRY_DELAY);
    }

    fn handle(
        &mut self,
        event: Event<StorageMessage>,
        cx: &mut Context<StorageSubsystem>,
    ) -> Outcome<StorageSubsystem> {
        let open = cx.ancestors.get::<Open>();
        match event {
            Timeout if open.stopping => goto(Closing),
            Timeout => open.next_state(),
            other => Parent(other),
        }
    }
}

/// The log is being replaced, by chunks and a checkpoint from a peer or by an empty log. Writes
/// that arrive meanwhile, such as a vote, stay queued.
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
        cx.ancestors.get::<Open>().next_state()
    }
}

/// The log is being synced and closed. No new work is accepted.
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
            // Dropping a write reports failure through its callback. The next start repeats any
            // indexing or maintenance that is dropped here.
            _ => Handled,
        }
    }
}

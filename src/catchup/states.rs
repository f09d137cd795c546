//! The state machine of the catch-up subsystem. It decides when to fetch sealed chunks (closed runs
//! of log entries) from peers, and when to scrub, which is to check this node's own chunks for
//! damage.
//!
//! A run goes from `Idle` through `Comparing`, `Fetching` and `Installing`. Its goal is to install
//! a Raft snapshot from the leader, or to repair damaged chunks. A `CatchUpIo` does the I/O, and
//! reports each result as a message.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::chunk_fetch::FetchMessage;
use super::queue::FetchQueue;
use super::{CatchUp, CatchUpGoal, CatchUpMessage};
use crate::model::{LogIndex, limits};

/// The timer that starts the check of the next chunk.
const SCRUB: &str = "scrub";
/// The timer that starts a repair which was postponed or has failed.
const REPAIR: &str = "repair";

type Cx<'a, 'b> = &'a mut Context<'b, CatchUp>;

impl Subsystem for CatchUp {
    const NAME: &'static str = "sync";
    type Message = CatchUpMessage;

    fn initial(&mut self) -> Target<Self> {
        Idle.into()
    }
}

/// The root state. It starts runs, and paces the scrub, which continues during a run.
#[derive(Debug, Default)]
pub(super) struct Running {
    /// How many runs in a row have left damage unrepaired. Each doubles the pause before the next.
    failures: u32,
    /// The scrub continues with the first chunk at or after this log index.
    scrub_from: LogIndex,
}

impl State<CatchUp> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.start_timer(SCRUB, limits::FIRST_SCRUB_DELAY);
    }

    fn handle(&mut self, event: Event<CatchUpMessage>, cx: Cx) -> Outcome<CatchUp> {
        match event {
            Message(CatchUpMessage::Begin(goal)) => return goto(Comparing(Some(goal))),
            Timer(REPAIR) => return goto(Comparing(Some(CatchUpGoal::Repair))),
            Timer(SCRUB) => cx.subsystem.io.scrub(self.scrub_from),
            Message(CatchUpMessage::Scrubbed(Some((first, bytes)))) => {
                self.scrub_from = first.next();
                cx.start_timer(
                    SCRUB,
                    Duration::from_millis(bytes * 1000 / limits::SCRUB_BYTES_PER_SECOND),
                );
            }
            Message(CatchUpMessage::Scrubbed(None)) => {
                self.scrub_from = LogIndex(0);
                cx.start_timer(SCRUB, limits::SCRUB_PERIOD);
            }
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Idle;

impl State<CatchUp> for Idle {
    type Parent = Running;
}

/// A run is in progress. A new snapshot replaces the run, and reuses the chunks that it has
/// downloaded. A request for a repair waits until the run has ended.
#[derive(Debug, Default)]
pub(super) struct Syncing {
    /// A repair was requested or interrupted, and starts when this run ends.
    repair_is_pending: bool,
    is_repair: bool,
}

impl State<CatchUp> for Syncing {
    type Parent = Running;

    fn exit(&mut self, cx: Cx) {
        cx.subsystem.io.report_progress(None);
    }

    fn handle(&mut self, event: Event<CatchUpMessage>, _: Cx) -> Outcome<CatchUp> {
        match event {
            Message(CatchUpMessage::Begin(CatchUpGoal::Repair)) | Timer(REPAIR) => {
                self.repair_is_pending = true
            }
            Message(CatchUpMessage::Begin(goal)) => {
                self.repair_is_pending |= self.is_repair;
                return goto(Comparing(Some(goal)));
            }
            other => return Parent(other),
        }
        Handled
    }
}

/// Waits to learn which chunks are needed, and which peers can serve them. `enter` takes the goal.
#[derive(Debug)]
pub(super) struct Comparing(Option<CatchUpGoal>);

impl State<CatchUp> for Comparing {
    type Parent = Syncing;

    fn enter(&mut self, cx: Cx) {
        let Some(goal) = self.0.take() else { return };
        cx.ancestors.get::<Syncing>().is_repair = matches!(goal, CatchUpGoal::Repair);
        let until = cx.cancel_token();
        cx.subsystem.io.compare(goal, until);
    }

    fn handle(&mut self, event: Event<CatchUpMessage>, cx: Cx) -> Outcome<CatchUp> {
        match event {
            Message(CatchUpMessage::Compared(result)) => match result {
                Ok(comparison) if comparison.requirements.is_empty() => goto(Installing(None)),
                Ok(comparison) => goto(Fetching {
                    queue: FetchQueue::new(comparison, cx.now()),
                    is_relisting: false,
                }),
                Err(why) => goto(Installing(Some(why))),
            },
            other => Parent(other),
        }
    }
}

/// Downloads the needed chunks. A periodic timeout drives the queue's timers and reports progress.
#[derive(Debug)]
pub(super) struct Fetching {
    queue: FetchQueue,
    /// A new list of the needed chunks has been requested, and has not arrived yet.
    is_relisting: bool,
}

impl State<CatchUp> for Fetching {
    type Parent = Syncing;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(Duration::ZERO);
    }

    fn exit(&mut self, cx: Cx) {
        self.queue.cancel_all(cx.subsystem);
    }

    fn handle(&mut self, event: Event<CatchUpMessage>, cx: Cx) -> Outcome<CatchUp> {
        let now = cx.now();

        let queue = &mut self.queue;
        let mut dispatched = Ok(());
        match event {
            Message(CatchUpMessage::BytesReceived(id, bytes)) => {
                dispatched = queue.dispatch(id, FetchMessage::BytesReceived(bytes), now)
            }
            Message(CatchUpMessage::Fetched(id, result)) => {
                dispatched = queue.dispatch(id, FetchMessage::Fetched(result), now)
            }
            Message(CatchUpMessage::Relisted(result)) => {
                self.is_relisting = false;
                match result {
                    Ok(requirements) => queue.relist(requirements, cx.subsystem),
                    Err(why) => return goto(Installing(Some(why))),
                }
            }
            Timeout => {
                if !self.is_relisting && std::mem::take(&mut queue.needs_relist) {
                    self.is_relisting = true;
                    let until = cx.cancel_token();
                    cx.subsystem.io.relist(until);
                }
                cx.subsystem.io.report_progress(Some(queue.progress(now)));
                cx.timeout(limits::CATCH_UP_TICK);
            }
            other => return Parent(other),
        }
        match dispatched.and_then(|()| queue.advance(cx.subsystem, now)) {
            Err(panic) => Panic(panic.to_string()),
            Ok(()) if queue.is_over(cx.ancestors.get::<Syncing>().is_repair) => {
                goto(Installing((queue.failed_chunks > 0).then(|| {
                    format!("no peer has a good copy of {} of the chunks", queue.failed_chunks)
                })))
            }
            Ok(()) => Handled,
        }
    }
}

/// Moves the downloaded chunks into the log. The field says why the run failed, if it did. A new
/// snapshot is postponed, because nothing else may touch the downloaded files during the install.
#[derive(Debug)]
pub(super) struct Installing(Option<String>);

impl State<CatchUp> for Installing {
    type Parent = Syncing;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.finish(self.0.take());
    }

    fn handle(&mut self, event: Event<CatchUpMessage>, cx: Cx) -> Outcome<CatchUp> {
        match event {
            Message(CatchUpMessage::Finished(is_undamaged)) => {
                let repair_now = cx.ancestors.get::<Syncing>().repair_is_pending;
                let running = cx.ancestors.get::<Running>();
                let pause = limits::MAX_REPAIR_RETRY_DELAY
                    .min(limits::MIN_REPAIR_RETRY_DELAY * (1 << running.failures.min(8)));
                running.failures = if is_undamaged { 0 } else { running.failures + 1 };
                if repair_now || !is_undamaged {
                    cx.start_timer(REPAIR, if repair_now { Duration::ZERO } else { pause });
                }
                goto(Idle)
            }
            Message(CatchUpMessage::Begin(CatchUpGoal::Snapshot(..))) => Postpone(event),
            other => Parent(other),
        }
    }
}

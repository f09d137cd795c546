//! When to sync and to scrub, and what comes of it.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::chunk_fetch::FetchMessage;
use super::queue::FetchQueue;
use super::{CatchUp, CatchUpGoal, CatchUpMessage};
use crate::model::{LogIndex, limits};

const SCRUB: &str = "scrub";
const MEND: &str = "mend";

type Cx<'a, 'b> = &'a mut Context<'b, CatchUp>;

impl Subsystem for CatchUp {
    const NAME: &'static str = "sync";
    type Message = CatchUpMessage;

    fn initial(&mut self) -> Target<Self> {
        Idle.into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Running {
    syncs: u64,
    failures: u32,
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
            Timer(MEND) => return goto(Comparing(Some(CatchUpGoal::Mend))),
            Timer(SCRUB) => cx.subsystem.history.scrub(self.scrub_from),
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
            // Of a sync that is over.
            Message(_) => {}
            other => return Parent(other),
        }
        Handled
    }
}

fn present(cx: Cx) -> u64 {
    cx.ancestors.get::<Running>().syncs
}

#[derive(Debug)]
pub(super) struct Idle;

impl State<CatchUp> for Idle {
    type Parent = Running;
}

/// A newer snapshot takes the place of whatever is under way, and keeps what that has staged.
/// Mending waits.
#[derive(Debug, Default)]
pub(super) struct Syncing {
    mend_after: bool,
    is_mending: bool,
}

impl State<CatchUp> for Syncing {
    type Parent = Running;

    fn exit(&mut self, cx: Cx) {
        cx.subsystem.history.report(None);
    }

    fn handle(&mut self, event: Event<CatchUpMessage>, _: Cx) -> Outcome<CatchUp> {
        match event {
            Message(CatchUpMessage::Begin(CatchUpGoal::Mend)) | Timer(MEND) => {
                self.mend_after = true
            }
            Message(CatchUpMessage::Begin(goal)) => {
                self.mend_after |= self.is_mending;
                return goto(Comparing(Some(goal)));
            }
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Comparing(Option<CatchUpGoal>);

impl State<CatchUp> for Comparing {
    type Parent = Syncing;

    fn enter(&mut self, cx: Cx) {
        let Some(goal) = self.0.take() else { return };
        cx.ancestors.get::<Syncing>().is_mending = matches!(goal, CatchUpGoal::Mend);
        cx.ancestors.get::<Running>().syncs += 1;
        let sync = present(cx);
        cx.subsystem.history.compare(sync, goal);
    }

    fn handle(&mut self, event: Event<CatchUpMessage>, cx: Cx) -> Outcome<CatchUp> {
        match event {
            Message(CatchUpMessage::Compared(sync, result)) if sync == present(cx) => {
                match result {
                    Ok(comparison) if comparison.needs.is_empty() => goto(Installing(None)),
                    Ok(comparison) => goto(Fetching {
                        queue: FetchQueue::new(sync, comparison, cx.now()),
                        relisting: false,
                    }),
                    Err(why) => goto(Installing(Some(why))),
                }
            }
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
pub(super) struct Fetching {
    queue: FetchQueue,
    relisting: bool,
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
        let (now, sync, queue) = (cx.now(), present(cx), &mut self.queue);
        let mut told = Ok(());
        match event {
            Message(CatchUpMessage::Arriving(ticket, bytes)) => {
                told = queue.tell(ticket, FetchMessage::Arriving(bytes), now)
            }
            Message(CatchUpMessage::Fetched(ticket, result)) => {
                told = queue.tell(ticket, FetchMessage::Fetched(result), now)
            }
            Message(CatchUpMessage::Relisted(number, result)) if number == sync => {
                self.relisting = false;
                match result {
                    Ok(needs) => queue.relist(needs, cx.subsystem),
                    Err(why) => return goto(Installing(Some(why))),
                }
            }
            Timeout => {
                if !self.relisting && std::mem::take(&mut queue.doubts) {
                    self.relisting = true;
                    cx.subsystem.history.relist(sync);
                }
                cx.subsystem.history.report(Some(queue.progress(now)));
                cx.timeout(limits::CATCH_UP_TICK);
            }
            other => return Parent(other),
        }
        match told.and_then(|()| queue.run(cx.subsystem, now)) {
            Err(panic) => Panic(panic.to_string()),
            Ok(()) if queue.is_over(cx.ancestors.get::<Syncing>().is_mending) => goto(Installing(
                (queue.lost > 0)
                    .then(|| format!("no peer has a good copy of {} of the chunks", queue.lost)),
            )),
            Ok(()) => Handled,
        }
    }
}

/// With why the sync fell short, if it did. Nothing else may touch the staged files meanwhile.
#[derive(Debug)]
pub(super) struct Installing(Option<String>);

impl State<CatchUp> for Installing {
    type Parent = Syncing;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.history.finish(self.0.take());
    }

    fn handle(&mut self, event: Event<CatchUpMessage>, cx: Cx) -> Outcome<CatchUp> {
        match event {
            Message(CatchUpMessage::Finished(whole)) => {
                let (again, running) =
                    (cx.ancestors.get::<Syncing>().mend_after, cx.ancestors.get::<Running>());
                let pause = limits::MAX_REPAIR_RETRY_DELAY
                    .min(limits::MIN_REPAIR_RETRY_DELAY * (1 << running.failures.min(8)));
                running.failures = if whole { 0 } else { running.failures + 1 };
                if again || !whole {
                    cx.start_timer(MEND, if again { Duration::ZERO } else { pause });
                }
                goto(Idle)
            }
            Message(CatchUpMessage::Begin(CatchUpGoal::Snapshot(..))) => Postpone(event),
            other => Parent(other),
        }
    }
}

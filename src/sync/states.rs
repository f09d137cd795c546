//! When to sync and to scrub, and what comes of it.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::queue::Queue;
use super::range::Step;
use super::{Goal, Request, Sync};
use crate::model::{LogIndex, limits};

const TICK: Duration = Duration::from_millis(100);
const SCRUB: &str = "scrub";
const MEND: &str = "mend";
const FIRST_SCRUB: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);

type Cx<'a, 'b> = &'a mut Context<'b, Sync>;

impl Subsystem for Sync {
    const NAME: &'static str = "sync";
    type Message = Request;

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

impl State<Sync> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.start_timer(SCRUB, FIRST_SCRUB);
    }

    fn handle(&mut self, event: Event<Request>, cx: Cx) -> Outcome<Sync> {
        match event {
            Message(Request::Begin(goal)) => return goto(Comparing(Some(goal))),
            Timer(MEND) => return goto(Comparing(Some(Goal::Mend))),
            Timer(SCRUB) => cx.subsystem.history.scrub(self.scrub_from),
            Message(Request::Scrubbed(Some((first, bytes)))) => {
                self.scrub_from = first.next();
                cx.start_timer(
                    SCRUB,
                    Duration::from_millis(bytes * 1000 / limits::SCRUB_BYTES_A_SECOND),
                );
            }
            Message(Request::Scrubbed(None)) => {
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

impl State<Sync> for Idle {
    type Parent = Running;
}

/// A newer snapshot takes the place of whatever is under way, and keeps what that has staged.
/// Mending waits.
#[derive(Debug, Default)]
pub(super) struct Syncing {
    mend_after: bool,
    is_mending: bool,
}

impl State<Sync> for Syncing {
    type Parent = Running;

    fn exit(&mut self, cx: Cx) {
        cx.subsystem.history.report(None);
    }

    fn handle(&mut self, event: Event<Request>, _: Cx) -> Outcome<Sync> {
        match event {
            Message(Request::Begin(Goal::Mend)) | Timer(MEND) => self.mend_after = true,
            Message(Request::Begin(goal)) => {
                self.mend_after |= self.is_mending;
                return goto(Comparing(Some(goal)));
            }
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Comparing(Option<Goal>);

impl State<Sync> for Comparing {
    type Parent = Syncing;

    fn enter(&mut self, cx: Cx) {
        let Some(goal) = self.0.take() else { return };
        cx.ancestors.get::<Syncing>().is_mending = matches!(goal, Goal::Mend);
        cx.ancestors.get::<Running>().syncs += 1;
        let sync = present(cx);
        cx.subsystem.history.compare(sync, goal);
    }

    fn handle(&mut self, event: Event<Request>, cx: Cx) -> Outcome<Sync> {
        match event {
            Message(Request::Compared(sync, result)) if sync == present(cx) => match result {
                Ok(comparison) if comparison.needs.is_empty() => goto(Installing(None)),
                Ok(comparison) => goto(Fetching {
                    queue: Queue::new(sync, comparison, cx.now()),
                    relisting: false,
                }),
                Err(why) => goto(Installing(Some(why))),
            },
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
pub(super) struct Fetching {
    queue: Queue,
    relisting: bool,
}

impl State<Sync> for Fetching {
    type Parent = Syncing;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(Duration::ZERO);
    }

    fn exit(&mut self, cx: Cx) {
        self.queue.cancel_all(cx.subsystem);
    }

    fn handle(&mut self, event: Event<Request>, cx: Cx) -> Outcome<Sync> {
        let (now, sync, queue) = (cx.now(), present(cx), &mut self.queue);
        let mut told = Ok(());
        match event {
            Message(Request::Arriving(ticket, bytes)) => {
                told = queue.tell(ticket, Step::Arriving(bytes), now)
            }
            Message(Request::Fetched(ticket, result)) => {
                told = queue.tell(ticket, Step::Fetched(result), now)
            }
            Message(Request::Relisted(number, result)) if number == sync => {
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
                cx.timeout(TICK);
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

impl State<Sync> for Installing {
    type Parent = Syncing;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.history.finish(self.0.take());
    }

    fn handle(&mut self, event: Event<Request>, cx: Cx) -> Outcome<Sync> {
        match event {
            Message(Request::Finished(whole)) => {
                let (again, running) =
                    (cx.ancestors.get::<Syncing>().mend_after, cx.ancestors.get::<Running>());
                let pause = SLOWEST_RETRY.min(FIRST_RETRY * (1 << running.failures.min(8)));
                running.failures = if whole { 0 } else { running.failures + 1 };
                if again || !whole {
                    cx.start_timer(MEND, if again { Duration::ZERO } else { pause });
                }
                goto(Idle)
            }
            Message(Request::Begin(Goal::Snapshot(..))) => Postpone(event),
            other => Parent(other),
        }
    }
}

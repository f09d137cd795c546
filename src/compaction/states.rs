//! The states of the compaction subsystem. `Running` is the parent of `Waiting`, `Sealing` and `Purging`.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Compaction, CompactionMessage};
use crate::model::{LogIndex, Timestamp, limits};

type Cx<'a, 'b> = &'a mut Context<'b, Compaction>;

/// A request, with the number of this node's downloads. A download may bring back what a purge has removed.
type PurgeCause = (LogIndex, u64);

impl Subsystem for Compaction {
    const NAME: &'static str = "compaction";
    type Message = CompactionMessage;

    fn initial(&mut self) -> Target<Self> {
        Waiting(limits::COMPACTION_CHECK_INTERVAL).into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Running {
    /// What the last purge has covered. It is not stored, so a node checks its files once after each start.
    purged: Option<PurgeCause>,
}

impl State<Compaction> for Running {
    type Parent = Top;
}

/// Waits this long, and then checks whether there is work.
#[derive(Debug)]
pub(super) struct Waiting(Duration);

impl State<Compaction> for Waiting {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.timeout(self.0);
    }

    fn handle(&mut self, event: Event<CompactionMessage>, cx: Cx) -> Outcome<Compaction> {
        let Timeout = event else { return Parent(event) };
        let (status, now) = (cx.subsystem.io.status(), Timestamp::from(cx.wall()));
        // A time far in the future comes from a clock that has been corrected since.
        let is_due = status
            .needed_since
            .is_some_and(|it| now.since(it).max(it.since(now)) >= limits::COMPACTION_INTERVAL);
        let cause = (status.requested, status.downloads);
        if (is_due || status.awaits_seal) && cx.subsystem.io.is_leader() {
            return goto(Sealing { is_request: is_due });
        }
        if status.is_ready && cx.ancestors.get::<Running>().purged != Some(cause) {
            return goto(Purging(cause));
        }
        cx.timeout(limits::COMPACTION_CHECK_INTERVAL);
        Handled
    }
}

/// The leader commits the seal that requests a compaction, or the one that must follow it.
#[derive(Debug)]
pub(super) struct Sealing {
    is_request: bool,
}

impl State<Compaction> for Sealing {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.seal(self.is_request);
    }

    fn handle(&mut self, event: Event<CompactionMessage>, _: Cx) -> Outcome<Compaction> {
        let Message(CompactionMessage::SealEnded) = event else { return Parent(event) };
        goto(Waiting(limits::COMPACTION_CHECK_INTERVAL))
    }
}

/// This node rewrites its chunks.
#[derive(Debug)]
pub(super) struct Purging(PurgeCause);

impl State<Compaction> for Purging {
    type Parent = Running;

    fn enter(&mut self, cx: Cx) {
        cx.subsystem.io.purge();
    }

    fn handle(&mut self, event: Event<CompactionMessage>, cx: Cx) -> Outcome<Compaction> {
        match event {
            Message(CompactionMessage::Purged) => {
                cx.ancestors.get::<Running>().purged = Some(self.0);
                goto(Waiting(limits::COMPACTION_CHECK_INTERVAL))
            }
            Message(CompactionMessage::PurgeFailed) => {
                goto(Waiting(limits::COMPACTION_RETRY_DELAY))
            }
            other => Parent(other),
        }
    }
}

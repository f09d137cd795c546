//! One chunk's way through the queue. It is a machine of its own, which the queue drives.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Miss, Source, Ticket};
use crate::model::{NodeId, limits};
use crate::storage::{Need, Part};

const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Range {
    pub(super) need: Need,
    /// `None` once it has looked at what this node has.
    pub(super) own: Option<Source>,
    /// The peers that have failed at it since all last had their turn.
    pub(super) failed: Vec<NodeId>,
    pub(super) tries: u32,
    /// Of the present try.
    pub(super) arrived: u64,
    /// A try that has ended, for the queue to take.
    pub(super) ended: Option<(Ticket, Source, Option<Miss>)>,
}

#[derive(Debug)]
pub(super) enum Step {
    Assign(Ticket, Source),
    Arriving(u64),
    /// Its peer has sent a piece of another chunk, so the link is slow and not silent.
    Queued,
    Fetched(Result<Vec<Part>, Miss>),
    HandOn,
}

impl Subsystem for Range {
    const NAME: &'static str = "range";
    type Message = Step;

    fn initial(&mut self) -> Target<Self> {
        New.into()
    }
}

#[derive(Debug)]
pub(super) struct New;

impl State<Range> for New {
    type Parent = Top;

    fn handle(&mut self, event: Event<Step>, _: &mut Context<Range>) -> Outcome<Range> {
        let Message(Step::Assign(ticket, source)) = event else { return Parent(event) };
        goto(Scheduled { ticket, source, checking: false })
    }
}

#[derive(Debug)]
pub(super) struct Scheduled {
    pub(super) ticket: Ticket,
    pub(super) source: Source,
    checking: bool,
}

impl State<Range> for Scheduled {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Range>) {
        cx.subsystem.arrived = 0;
        if let Source::Peer(_) = self.source {
            cx.timeout(limits::PIECE_SILENCE);
        }
    }

    fn handle(&mut self, event: Event<Step>, cx: &mut Context<Range>) -> Outcome<Range> {
        let result = match event {
            // The last piece is followed by a check of our own, which is no silence of the peer's.
            Message(Step::Arriving(0)) => {
                self.checking = true;
                cx.cancel_timeout();
                return Handled;
            }
            Message(Step::Queued) => {
                if !self.checking {
                    cx.timeout(limits::PIECE_SILENCE);
                }
                return Handled;
            }
            Message(Step::Arriving(bytes)) => {
                cx.subsystem.arrived += bytes;
                cx.timeout(limits::PIECE_SILENCE);
                return Handled;
            }
            Message(Step::Fetched(result)) => result,
            Timeout => Err(Miss::Silent),
            other => return Parent(other),
        };
        let range = &mut *cx.subsystem;
        (range.ended, range.own) =
            (Some((self.ticket, self.source, result.as_ref().err().copied())), None);
        match (result, self.source) {
            (Ok(parts), _) => goto(Parsed(parts)),
            (Err(_), Source::Own(_)) => goto(New),
            (Err(_), Source::Peer(peer)) => {
                range.failed.push(peer);
                range.tries += 1;
                goto(Skipped)
            }
        }
    }
}

/// Verified and durable, and waiting for those before it.
#[derive(Debug)]
pub(super) struct Parsed(pub(super) Vec<Part>);

impl State<Range> for Parsed {
    type Parent = Top;

    fn handle(&mut self, event: Event<Step>, _: &mut Context<Range>) -> Outcome<Range> {
        if let Message(Step::HandOn) = event { goto(Sent) } else { Parent(event) }
    }
}

#[derive(Debug)]
pub(super) struct Sent;

impl State<Range> for Sent {
    type Parent = Top;
}

/// It rests before it is reset, so that a chunk which nobody has cannot make the queue spin.
#[derive(Debug)]
pub(super) struct Skipped;

impl State<Range> for Skipped {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Range>) {
        cx.timeout(PAUSE);
    }

    fn handle(&mut self, event: Event<Step>, _: &mut Context<Range>) -> Outcome<Range> {
        if let Timeout = event { goto(New) } else { Parent(event) }
    }
}

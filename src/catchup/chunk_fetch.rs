//! One chunk's way through the queue. It is a machine of its own, which the queue drives.

use nightdesk_states::prelude::*;

use super::{FetchError, FetchId, Source};
use crate::model::{NodeId, limits};
use crate::storage::{ChunkFile, ChunkRequirement};

pub(super) struct ChunkFetch {
    pub(super) need: ChunkRequirement,
    /// `None` once it has looked at what this node has.
    pub(super) own: Option<Source>,
    /// The peers that have failed at it since all last had their turn.
    pub(super) failed: Vec<NodeId>,
    pub(super) tries: u32,
    /// Of the present try.
    pub(super) arrived: u64,
    /// A try that has ended, for the queue to take.
    pub(super) ended: Option<(FetchId, Source, Option<FetchError>)>,
}

#[derive(Debug)]
pub(super) enum FetchMessage {
    Assign(FetchId, Source),
    Arriving(u64),
    /// Its peer has sent a piece of another chunk, so the link is slow and not silent.
    Queued,
    Fetched(Result<Vec<ChunkFile>, FetchError>),
    HandOn,
}

impl Subsystem for ChunkFetch {
    const NAME: &'static str = "range";
    type Message = FetchMessage;

    fn initial(&mut self) -> Target<Self> {
        New.into()
    }
}

#[derive(Debug)]
pub(super) struct New;

impl State<ChunkFetch> for New {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<FetchMessage>,
        _: &mut Context<ChunkFetch>,
    ) -> Outcome<ChunkFetch> {
        let Message(FetchMessage::Assign(ticket, source)) = event else { return Parent(event) };
        goto(Scheduled { ticket, source, checking: false })
    }
}

#[derive(Debug)]
pub(super) struct Scheduled {
    pub(super) ticket: FetchId,
    pub(super) source: Source,
    checking: bool,
}

impl State<ChunkFetch> for Scheduled {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<ChunkFetch>) {
        cx.subsystem.arrived = 0;
        if let Source::Peer(_) = self.source {
            cx.timeout(limits::PIECE_TIMEOUT);
        }
    }

    fn handle(
        &mut self,
        event: Event<FetchMessage>,
        cx: &mut Context<ChunkFetch>,
    ) -> Outcome<ChunkFetch> {
        let result = match event {
            // The last piece is followed by a check of our own, which is no silence of the peer's.
            Message(FetchMessage::Arriving(0)) => {
                self.checking = true;
                cx.cancel_timeout();
                return Handled;
            }
            Message(FetchMessage::Queued) => {
                if !self.checking {
                    cx.timeout(limits::PIECE_TIMEOUT);
                }
                return Handled;
            }
            Message(FetchMessage::Arriving(bytes)) => {
                cx.subsystem.arrived += bytes;
                cx.timeout(limits::PIECE_TIMEOUT);
                return Handled;
            }
            Message(FetchMessage::Fetched(result)) => result,
            Timeout => Err(FetchError::Silent),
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
pub(super) struct Parsed(pub(super) Vec<ChunkFile>);

impl State<ChunkFetch> for Parsed {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<FetchMessage>,
        _: &mut Context<ChunkFetch>,
    ) -> Outcome<ChunkFetch> {
        if let Message(FetchMessage::HandOn) = event { goto(Sent) } else { Parent(event) }
    }
}

#[derive(Debug)]
pub(super) struct Sent;

impl State<ChunkFetch> for Sent {
    type Parent = Top;
}

/// It rests before it is reset, so that a chunk which nobody has cannot make the queue spin.
#[derive(Debug)]
pub(super) struct Skipped;

impl State<ChunkFetch> for Skipped {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<ChunkFetch>) {
        cx.timeout(limits::CHUNK_RETRY_DELAY);
    }

    fn handle(
        &mut self,
        event: Event<FetchMessage>,
        _: &mut Context<ChunkFetch>,
    ) -> Outcome<ChunkFetch> {
        if let Timeout = event { goto(New) } else { Parent(event) }
    }
}

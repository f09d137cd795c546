//! The state machine for fetching one chunk (a closed run of log entries) during a catch-up.
//! `FetchQueue` runs one such machine for each chunk in progress, and does all of the I/O.
//!
//! A successful fetch goes from `New` through `Scheduled` and `Parsed` to `Sent`. A failed attempt
//! returns to `New`, after a pause in `Skipped` if the source was a peer.

use nightdesk_states::prelude::*;

use super::{FetchError, FetchId, Source};
use crate::model::{NodeId, limits};
use crate::storage::{ChunkFile, ChunkRequirement};

pub(super) struct ChunkFetch {
    pub(super) requirement: ChunkRequirement,
    /// The local source to try before any peer. `None` once the first attempt has ended.
    pub(super) local_source: Option<Source>,
    /// The peers that have failed to supply this chunk. The queue clears it once all have failed.
    pub(super) failed_peers: Vec<NodeId>,
    /// The number of failed attempts at peers.
    pub(super) failed_attempts: u32,
    /// The bytes received in the current attempt.
    pub(super) received_bytes: u64,
    /// An attempt that has just ended, with its error if it failed. The queue takes it.
    pub(super) ended_attempt: Option<(FetchId, Source, Option<FetchError>)>,
}

#[derive(Debug)]
pub(super) enum FetchMessage {
    /// The queue has started an attempt at this source.
    Assign(FetchId, Source),
    /// This many more bytes have arrived. 0 means that the download is complete and is being
    /// verified.
    BytesReceived(u64),
    /// The same peer has sent a piece of some chunk. The peer is therefore responding, and this
    /// fetch may only be waiting for its turn on the connection.
    PeerIsResponding,
    Fetched(Result<Vec<ChunkFile>, FetchError>),
    /// The chunk has been queued for installation.
    QueuedForInstall,
}

impl Subsystem for ChunkFetch {
    const NAME: &'static str = "range";
    type Message = FetchMessage;

    fn initial(&mut self) -> Target<Self> {
        New.into()
    }
}

/// Waits for the queue to assign a source.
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
        goto(Scheduled { id: ticket, source, is_verifying: false })
    }
}

/// An attempt is running. It fails if a peer sends nothing for `PIECE_TIMEOUT`.
#[derive(Debug)]
pub(super) struct Scheduled {
    pub(super) id: FetchId,
    pub(super) source: Source,
    /// The download is complete, and this node is verifying it.
    is_verifying: bool,
}

impl State<ChunkFetch> for Scheduled {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<ChunkFetch>) {
        cx.subsystem.received_bytes = 0;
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
            // The peer has sent everything, so the time that verification takes must not count
            // against it.
            Message(FetchMessage::BytesReceived(0)) => {
                self.is_verifying = true;
                cx.cancel_timeout();
                return Handled;
            }
            Message(FetchMessage::PeerIsResponding) => {
                if !self.is_verifying {
                    cx.timeout(limits::PIECE_TIMEOUT);
                }
                return Handled;
            }
            Message(FetchMessage::BytesReceived(bytes)) => {
                cx.subsystem.received_bytes += bytes;
                cx.timeout(limits::PIECE_TIMEOUT);
                return Handled;
            }
            Message(FetchMessage::Fetched(result)) => result,
            Timeout => Err(FetchError::Unresponsive),
            other => return Parent(other),
        };
        let fetch = &mut *cx.subsystem;
        (fetch.ended_attempt, fetch.local_source) =
            (Some((self.id, self.source, result.as_ref().err().copied())), None);
        match (result, self.source) {
            (Ok(parts), _) => goto(Parsed(parts)),
            (Err(_), Source::Local(_)) => goto(New),
            (Err(_), Source::Peer(peer)) => {
                fetch.failed_peers.push(peer);
                fetch.failed_attempts += 1;
                goto(Skipped)
            }
        }
    }
}

/// The chunk's files are verified and synced. It waits for the chunks before it.
#[derive(Debug)]
pub(super) struct Parsed(pub(super) Vec<ChunkFile>);

impl State<ChunkFetch> for Parsed {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<FetchMessage>,
        _: &mut Context<ChunkFetch>,
    ) -> Outcome<ChunkFetch> {
        if let Message(FetchMessage::QueuedForInstall) = event { goto(Sent) } else { Parent(event) }
    }
}

/// The chunk has been queued for installation. This is the final state.
#[derive(Debug)]
pub(super) struct Sent;

impl State<ChunkFetch> for Sent {
    type Parent = Top;
}

/// Pauses after a failed attempt, so that a chunk which no peer has cannot cause a busy loop.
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

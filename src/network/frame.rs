//! Reads and writes the frames on a connection between nodes. Calls travel in one direction, and
//! their answers in the other.
//!
//! A frame has a little-endian header, and then its payload. The header holds the payload's length
//! (4 bytes), the number of the call (8 bytes), and the "route", which is a [`CallKind`] (1 byte).

use std::io;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const HEADER_BYTES: usize = 13;

/// What a frame carries. The numbers are part of the protocol, and must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CallKind {
    /// The first frame in each direction, which identifies the sender.
    Hello = 1,
    /// The answer to a call that succeeded.
    Answer = 2,
    /// The answer to a call that failed. The payload is the error's text.
    Failure = 3,
    Ping = 4,
    /// Raft's AppendEntries.
    Append = 5,
    Vote = 6,
    PreVote = 7,
    /// A transfer of Raft leadership.
    HandOver = 8,
    /// The leader's checkpoint and list of chunks, for a node that is far behind.
    Snapshot = 9,
    /// A log entry that a follower forwards to the leader.
    Propose = 10,
    /// Asks the leader for the log index that a linearizable read must wait for.
    ReadIndex = 11,
    /// Downloads a piece of a chunk's file.
    FetchChunk = 12,
    /// A membership request, such as one to join. It is the only call that a non-member may make.
    Membership = 13,
    /// Asks which sealed chunks the peer has.
    ListChunks = 14,
    /// Asks where the peer's log ends.
    LastEntry = 15,
    /// An operation on the fleet tip's register, in the leader's memory.
    Fleet = 16,
    /// Waits until the peer has applied a given log index.
    AwaitApplied = 17,
    /// Copies the market's in-memory records to the peer.
    Market = 18,
    /// Asks for the time on the peer's machine.
    Clock = 19,
    /// A message from the program that embeds the node.
    Host = 20,
    /// Has the peer compact its files, and waits for that.
    Compact = 21,
    /// A worker's call, which a follower forwards to the leader. It may wait there for minutes.
    Work = 22,
}

impl CallKind {
    fn from_number(number: u8) -> Option<Self> {
        use CallKind::*;
        let all = [
            Hello,
            Answer,
            Failure,
            Ping,
            Append,
            Vote,
            PreVote,
            HandOver,
            Snapshot,
            Propose,
            ReadIndex,
            FetchChunk,
            Membership,
            ListChunks,
            LastEntry,
            Fleet,
            AwaitApplied,
            Market,
            Clock,
            Host,
            Compact,
            Work,
        ];
        all.into_iter().find(|route| *route as u8 == number)
    }
}

pub(super) struct PeerFrame {
    /// An answer has the number of its call.
    pub(super) number: u64,
    /// `None` for a kind that this release does not know, which a later release may send.
    pub(super) route: Option<CallKind>,
    pub(super) payload: Bytes,
}

/// Reads one frame. An oversized frame is an error, and no memory is allocated for it.
pub(super) async fn read(
    reader: &mut (impl AsyncRead + Unpin),
    max_payload_bytes: usize,
) -> io::Result<PeerFrame> {
    let mut header = [0; HEADER_BYTES];
    reader.read_exact(&mut header).await?;
    let mut header = &header[..];
    let len = header.get_u32_le() as usize;
    let number = header.get_u64_le();
    let route = CallKind::from_number(header.get_u8());
    if len > max_payload_bytes {
        return Err(io::Error::other(format!(
            "a frame of {len} bytes is larger than {max_payload_bytes}"
        )));
    }
    let mut payload = Vec::with_capacity(len);
    while payload.len() < len {
        let missing = len - payload.len();
        if reader.read_buf(&mut (&mut payload).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(PeerFrame { number, route, payload: payload.into() })
}

/// Writes one frame, and does not flush. The payload is given in parts, so that log entries need
/// not be copied into one buffer.
pub(super) async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    number: u64,
    route: CallKind,
    parts: &[Bytes],
) -> io::Result<()> {
    let mut header = [0; HEADER_BYTES];
    let mut fields = &mut header[..];
    fields.put_u32_le(parts.iter().map(Bytes::len).sum::<usize>() as u32);
    fields.put_u64_le(number);
    fields.put_u8(route as u8);
    writer.write_all(&header).await?;
    for part in parts {
        writer.write_all(part).await?;
    }
    Ok(())
}

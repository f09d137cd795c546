//! What a connection carries: calls one way, and their answers back.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const HEADER_BYTES: usize = 13;

/// What a frame is. The numbers are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CallKind {
    Hello = 1,
    Answer = 2,
    /// An answer that is an error's text.
    Failure = 3,
    Ping = 4,
    Append = 5,
    Vote = 6,
    PreVote = 7,
    HandOver = 8,
    Snapshot = 9,
    Propose = 10,
    ReadIndex = 11,
    Fetch = 12,
    Petition = 13,
    Offer = 14,
    LastEntry = 15,
    Fleet = 16,
    Reach = 17,
    Market = 18,
    Clock = 19,
    /// A message from the program that a node runs in.
    Host = 20,
}

impl CallKind {
    fn from_number(number: u8) -> Option<Self> {
        use CallKind::*;
        let all = [
            Hello, Answer, Failure, Ping, Append, Vote, PreVote, HandOver, Snapshot, Propose,
            ReadIndex, Fetch, Petition, Offer, LastEntry, Fleet, Reach, Market, Clock, Host,
        ];
        all.into_iter().find(|route| *route as u8 == number)
    }
}

pub(super) struct PeerFrame {
    /// An answer has the number of its call.
    pub(super) number: u64,
    /// `None` is one of a later release.
    pub(super) route: Option<CallKind>,
    pub(super) payload: Bytes,
}

pub(super) async fn read(
    from: &mut (impl AsyncRead + Unpin),
    most: usize,
) -> io::Result<PeerFrame> {
    let mut header = [0; HEADER_BYTES];
    from.read_exact(&mut header).await?;
    let mut header = &header[..];
    let (len, number, route) =
        (header.get_u32_le() as usize, header.get_u64_le(), CallKind::from_number(header.get_u8()));
    if len > most {
        return Err(io::Error::other(format!("a frame of {len} bytes is larger than {most}")));
    }
    let mut payload = Vec::with_capacity(len);
    while payload.len() < len {
        let missing = len - payload.len();
        if from.read_buf(&mut (&mut payload).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(PeerFrame { number, route, payload: payload.into() })
}

/// The payload is in parts, so that entries need not be copied into one.
pub(super) async fn write(
    to: &mut (impl AsyncWrite + Unpin),
    number: u64,
    route: CallKind,
    parts: &[Bytes],
) -> io::Result<()> {
    let mut header = [0; HEADER_BYTES];
    let mut fields = &mut header[..];
    fields.put_u32_le(parts.iter().map(Bytes::len).sum::<usize>() as u32);
    fields.put_u64_le(number);
    fields.put_u8(route as u8);
    to.write_all(&header).await?;
    for part in parts {
        to.write_all(part).await?;
    }
    Ok(())
}

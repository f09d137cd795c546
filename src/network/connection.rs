//! The calling end of one connection to a peer. Callers queue calls on a [`PeerConnection`]. Its
//! [`CallQueue`] writes them to the stream, and matches each answer to its call by number.
//! `inbound.rs` is the answering end.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{mpsc, oneshot};

use super::frame::{self, CallKind};
use super::transport::Stream;
use crate::model::limits;

/// The size of a connection's read buffer, and of its write buffer.
pub(super) const BUFFER_BYTES: usize = 16 << 10;

/// Why a call to a peer has no answer.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum CallError {
    /// The call was never queued, so the peer has not acted on it.
    #[error("there is no connection")]
    NotSent,
    /// The connection ended after the call was queued. The peer may have acted on the call.
    #[error("the connection was lost")]
    Lost,
    /// The peer answered with this error.
    #[error("{0}")]
    Failed(String),
}

type CallReply = oneshot::Sender<Result<Bytes, CallError>>;

pub(super) struct QueuedCall {
    route: CallKind,
    parts: Vec<Bytes>,
    reply: CallReply,
}

/// The sending side of a connection's queue. The queue is unbounded, because each caller limits how
/// many calls it has in flight, and an unanswered ping closes a connection that is stuck.
#[derive(Clone)]
pub(super) struct PeerConnection(mpsc::UnboundedSender<QueuedCall>);

pub(super) struct CallQueue(mpsc::UnboundedReceiver<QueuedCall>);

impl PeerConnection {
    pub(super) fn new() -> (PeerConnection, CallQueue) {
        let (sender, calls) = mpsc::unbounded_channel();
        (PeerConnection(sender), CallQueue(calls))
    }

    /// Queues a call at once, whether or not its answer is awaited. The payload is the
    /// concatenation of `parts`. Without a connection, the call fails with `NotSent`.
    pub(super) fn call(
        connection: Option<&PeerConnection>,
        route: CallKind,
        parts: Vec<Bytes>,
    ) -> impl Future<Output = Result<Bytes, CallError>> + use<> {
        let (reply, answer) = oneshot::channel();
        let queued = connection.is_some_and(|connection| {
            connection.0.send(QueuedCall { route, parts, reply }).is_ok()
        });
        async move {
            if queued {
                answer.await.unwrap_or(Err(CallError::Lost))
            } else {
                Err(CallError::NotSent)
            }
        }
    }
}

impl CallQueue {
    /// Sends the queued calls over `stream` and delivers their answers. Returns when the stream
    /// fails, or when every [`PeerConnection`] has been dropped.
    pub(super) async fn run(mut self, stream: Stream) -> io::Error {
        let (reader, writer) = tokio::io::split(stream);
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
        let unanswered = Mutex::new(BTreeMap::<u64, CallReply>::new());
        let send = async {
            for number in 0.. {
                let Some(QueuedCall { route, parts, reply }) = self.0.recv().await else { break };
                unanswered.lock().insert(number, reply);
                frame::write(&mut writer, number, route, &parts).await?;
                if self.0.is_empty() {
                    writer.flush().await?;
                }
            }
            io::Result::Ok(())
        };
        let receive = async {
            loop {
                let frame = frame::read(&mut reader, limits::FRAME_BYTES).await?;
                let answer = match frame.route {
                    Some(CallKind::Answer) => Ok(frame.payload),
                    _ => Err(CallError::Failed(
                        String::from_utf8_lossy(&frame.payload).escape_debug().to_string(),
                    )),
                };
                let _ = unanswered.lock().remove(&frame.number).map(|reply| reply.send(answer));
            }
        };
        let result: io::Result<()> = tokio::select! {
            biased;
            result = receive => result,
            result = send => result,
        };
        result.err().unwrap_or(io::ErrorKind::NotConnected.into())
    }
}

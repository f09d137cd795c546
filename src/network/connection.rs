//! The calling end of one connection.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{mpsc, oneshot};

use super::frame::{self, CallKind};
use super::transport::Stream;
use crate::model::limits;

pub(super) const BUFFER_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum CallError {
    #[error("there is no connection")]
    NotSent,
    /// The peer may have acted on it.
    #[error("the connection was lost")]
    Lost,
    #[error("{0}")]
    Failed(String),
}

type CallReply = oneshot::Sender<Result<Bytes, CallError>>;

pub(super) struct QueuedCall {
    route: CallKind,
    parts: Vec<Bytes>,
    reply: CallReply,
}

/// Unbounded: each caller bounds what it has under way, and a ping ends a connection that is stuck.
#[derive(Clone)]
pub(super) struct PeerConnection(mpsc::UnboundedSender<QueuedCall>);

pub(super) struct CallQueue(mpsc::UnboundedReceiver<QueuedCall>);

impl PeerConnection {
    pub(super) fn new() -> (PeerConnection, CallQueue) {
        let (session, calls) = mpsc::unbounded_channel();
        (PeerConnection(session), CallQueue(calls))
    }

    /// The call is queued at once, whether or not its answer is awaited.
    pub(super) fn call(
        session: Option<&PeerConnection>,
        route: CallKind,
        parts: Vec<Bytes>,
    ) -> impl Future<Output = Result<Bytes, CallError>> + use<> {
        let (reply, answer) = oneshot::channel();
        let queued = session
            .is_some_and(|session| session.0.send(QueuedCall { route, parts, reply }).is_ok());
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
    /// Carries calls until the connection fails.
    pub(super) async fn carry(mut self, stream: Stream) -> io::Error {
        let (from, to) = tokio::io::split(stream);
        let (mut from, mut to) = (
            BufReader::with_capacity(BUFFER_BYTES, from),
            BufWriter::with_capacity(BUFFER_BYTES, to),
        );
        let waiting = Mutex::new(BTreeMap::<u64, CallReply>::new());
        let send = async {
            for number in 0.. {
                let Some(QueuedCall { route, parts, reply }) = self.0.recv().await else { break };
                waiting.lock().insert(number, reply);
                frame::write(&mut to, number, route, &parts).await?;
                if self.0.is_empty() {
                    to.flush().await?;
                }
            }
            io::Result::Ok(())
        };
        let receive = async {
            loop {
                let frame = frame::read(&mut from, limits::FRAME_BYTES).await?;
                let answer = match frame.route {
                    Some(CallKind::Answer) => Ok(frame.payload),
                    _ => Err(CallError::Failed(
                        String::from_utf8_lossy(&frame.payload).escape_debug().to_string(),
                    )),
                };
                let _ = waiting.lock().remove(&frame.number).map(|reply| reply.send(answer));
            }
        };
        let ended: io::Result<()> = tokio::select! {
            biased;
            ended = receive => ended,
            ended = send => ended,
        };
        ended.err().unwrap_or(io::ErrorKind::NotConnected.into())
    }
}

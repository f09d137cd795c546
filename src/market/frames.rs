//! The JSON frames of the WebSocket protocol: parses those that a client sends, and formats those
//! that the node sends. docs/market.md describes the protocol.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::record::{MarketRecord, RecordDraft, Side};
use super::{Feed, MarketCommand};
use crate::model::subject::{Pattern, is_label, is_subject};
use crate::model::{Name, Offset, Period, Secret, Timestamp, limits};

/// A frame's optional `ref`. The client may choose any JSON value, and the node's answer repeats it
/// unchanged.
pub(crate) type FrameRef = Option<Box<RawValue>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ErrorCode {
    Malformed,
    UnknownOp,
    UnknownChannel,
    Unauthorized,
    Forbidden,
    NotFound,
    Conflict,
    Limit,
    Unavailable,
}

/// The content of an `error` frame.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct FrameError {
    pub(crate) code: ErrorCode,
    pub(crate) detail: Cow<'static, str>,
    /// Set if the error ends the client's subscription to this channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) channel: Option<String>,
}

/// A valid frame from a client.
#[derive(Debug)]
pub(crate) enum ClientCommand {
    /// Without a token, the client asks to be anonymous.
    Auth(Option<Secret>),
    Market(MarketCommand),
    /// Subscribes to a topic's stored events. Without `from`, it starts at the next event. `raw`
    /// asks for headers without masking.
    Follow {
        topic: Name,
        from: Option<Offset>,
        raw: bool,
    },
    Unfollow(Name),
}

/// Something to send to a client. Records are formatted only when they are written, so that all
/// recipients share one copy until then.
#[derive(Debug)]
pub(crate) enum Outgoing {
    Text(String),
    /// A request or an offer, and its `cached` flag: true if it was not just published.
    Record(Arc<MarketRecord>, bool),
    /// A replay of stored records. The references are weak, so that a slow reader does not keep
    /// expired records in memory.
    Cached(VecDeque<Weak<MarketRecord>>),
    Ping,
    /// A WebSocket close code, and the reason.
    Close(u16, &'static str),
}

/// Every field that a client's frame may have. `op` decides which of them are used.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Incoming<'a> {
    #[serde(borrow)]
    op: Cow<'a, str>,
    r#ref: FrameRef,
    #[serde(borrow, default)]
    channel: Cow<'a, str>,
    #[serde(borrow, default)]
    id: Cow<'a, str>,
    ttl: Option<Period>,
    data: Option<Box<RawValue>>,
    to: Option<String>,
    token: Option<Secret>,
    from: Option<Offset>,
    #[serde(default)]
    raw: bool,
}

impl FrameError {
    /// An error with a fixed text.
    pub(crate) const fn from_static(code: ErrorCode, detail: &'static str) -> Self {
        FrameError { code, detail: Cow::Borrowed(detail), channel: None }
    }

    /// Truncates `detail` to 500 characters, because it may quote the client's input.
    pub(crate) fn new(code: ErrorCode, detail: impl ToString) -> Self {
        FrameError { code, detail: detail.to_string().chars().take(500).collect(), channel: None }
    }

    pub(crate) fn too_large() -> Self {
        FrameError::new(
            ErrorCode::Limit,
            format!("a frame has at most {} bytes", limits::SOCKET_FRAME_BYTES),
        )
    }
}

/// Parses a client's frame. Returns its `ref` even if the frame is invalid, if possible, so that
/// the client can match the error to the frame.
pub(crate) fn parse(text: &str) -> (FrameRef, Result<ClientCommand, FrameError>) {
    #[derive(Deserialize)]
    struct OnlyRef {
        r#ref: FrameRef,
    }

    let parsed = match text.len() {
        ..=limits::SOCKET_FRAME_BYTES => serde_json::from_str::<Incoming>(text)
            .map_err(|error| FrameError::new(ErrorCode::Malformed, error)),
        _ => Err(FrameError::too_large()),
    };
    let (reference, command) = match parsed {
        Ok(mut frame) => (frame.r#ref.take(), frame.command()),
        Err(error) => {
            (serde_json::from_str::<OnlyRef>(text).ok().and_then(|it| it.r#ref), Err(error))
        }
    };
    match reference {
        Some(it) if it.get().len() > limits::LABEL_BYTES => (
            None,
            Err(FrameError::new(
                ErrorCode::Limit,
                format!("a ref has at most {} bytes", limits::LABEL_BYTES),
            )),
        ),
        reference => (reference, command),
    }
}

impl Incoming<'_> {
    /// Validates the fields for the frame's `op`.
    fn command(self) -> Result<ClientCommand, FrameError> {
        const UNKNOWN_CHANNEL: FrameError = FrameError::from_static(
            ErrorCode::UnknownChannel,
            "a channel is request/SUBJECT, offer/ID or topic/NAME; only a subscription to requests may end in /*, and a topic takes its events at /in/",
        );
        let (kind, rest) = self.channel.split_once('/').unwrap_or_default();
        let channel = || match kind {
            "request" => Pattern::parse(rest).map(Feed::Requests).ok_or(UNKNOWN_CHANNEL),
            "offer" if is_label(rest) => Ok(Feed::Offers(rest.into())),
            _ => Err(UNKNOWN_CHANNEL),
        };
        let (request, side) = match (&*self.op, kind) {
            ("auth", _) => return Ok(ClientCommand::Auth(self.token)),
            ("subscribe", "topic") => {
                return Ok(ClientCommand::Follow {
                    topic: rest.parse().map_err(|_| UNKNOWN_CHANNEL)?,
                    from: self.from,
                    raw: self.raw,
                });
            }
            ("unsubscribe", "topic") => {
                return rest.parse().map(ClientCommand::Unfollow).map_err(|_| UNKNOWN_CHANNEL);
            }
            ("subscribe", _) => {
                return channel().map(MarketCommand::Subscribe).map(ClientCommand::Market);
            }
            ("unsubscribe", _) => {
                return channel().map(MarketCommand::Unsubscribe).map(ClientCommand::Market);
            }
            ("publish", "request") if is_subject(rest) => {
                (&*self.id, Side::Request { subject: rest.into() })
            }
            ("publish", "offer") if is_label(rest) => {
                (rest, Side::Offer { id: (*self.id).into(), to: self.to })
            }
            ("publish", _) => return Err(UNKNOWN_CHANNEL),
            _ => {
                return Err(FrameError::from_static(
                    ErrorCode::UnknownOp,
                    "an op is auth, subscribe, unsubscribe or publish",
                ));
            }
        };
        if !is_label(&self.id) {
            return Err(FrameError::new(
                ErrorCode::Malformed,
                format!(
                    "an id has 1 to {} bytes, with no * and no control character",
                    limits::LABEL_BYTES
                ),
            ));
        }
        let ttl = self.ttl.map_or(limits::DEFAULT_TTL, |it| it.length());
        if ttl.as_millis() == 0 || ttl > limits::LONGEST_TTL {
            return Err(FrameError::new(
                ErrorCode::Limit,
                format!("a ttl is 1ms to {}", Period::from(limits::LONGEST_TTL)),
            ));
        }
        let data = self.data.unwrap_or_else(|| RawValue::NULL.to_owned());
        Ok(ClientCommand::Market(MarketCommand::Publish(RecordDraft {
            request: request.into(),
            side,
            ttl,
            data,
        })))
    }
}

/// The fields of a `message` frame, which carries a request, an offer or a topic's event.
#[derive(Serialize)]
pub(crate) struct MessageFrame<'a, D> {
    pub(crate) channel: std::fmt::Arguments<'a>,
    pub(crate) id: &'a str,
    /// The publisher's identity. Like `expires_at`, it is `None` for a topic's event.
    pub(crate) sender: Option<&'a str>,
    pub(crate) expires_at: Option<std::fmt::Arguments<'a>>,
    /// True if the message is a replay, and was not just published.
    pub(crate) cached: bool,
    pub(crate) data: D,
}

/// Formats a frame that has `op` and the fields of `rest`.
pub(crate) fn format_frame(op: &str, rest: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Frame<'a, T> {
        op: &'a str,
        #[serde(flatten)]
        rest: T,
    }
    serde_json::to_string(&Frame { op, rest }).expect("our own frames have only text for keys")
}

impl MarketRecord {
    /// Formats this record as a `message` frame. Returns `None` if the record has expired.
    pub(crate) fn to_frame(&self, cached: bool, now: Timestamp) -> Option<String> {
        let (kind, rest, id) = match &self.offer {
            Some(id) => ("offer", &self.request, &**id),
            None => ("request", &self.subject, &*self.request),
        };
        let sender = Some(self.sender.name());
        let data = &self.data;
        self.is_live(now).then(|| {
            format_frame(
                "message",
                MessageFrame {
                    channel: format_args!("{kind}/{rest}"),
                    id,
                    sender,
                    expires_at: Some(format_args!("{}", self.expires)),
                    cached,
                    data,
                },
            )
        })
    }
}

impl Outgoing {
    /// The `ok` or `error` frame that answers a client's frame. A success is confirmed only if that
    /// frame had a `ref`, and gives `None` otherwise.
    pub(crate) fn answer(reference: FrameRef, result: Result<(), FrameError>) -> Option<Self> {
        #[derive(Serialize)]
        struct Answer {
            #[serde(skip_serializing_if = "Option::is_none")]
            r#ref: FrameRef,
            #[serde(flatten)]
            error: Option<FrameError>,
        }
        let op = if result.is_ok() { reference.as_ref().map(|_| "ok")? } else { "error" };
        Some(Outgoing::Text(format_frame(op, Answer { r#ref: reference, error: result.err() })))
    }

    /// Roughly how many bytes of memory this holds while it is queued.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Outgoing::Text(text) => text.len(),
                Outgoing::Record(record, _) => record.size(),
                Outgoing::Cached(records) => records.capacity() * size_of::<usize>(),
                Outgoing::Ping | Outgoing::Close(..) => 0,
            }
    }
}

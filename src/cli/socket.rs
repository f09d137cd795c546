//! A client for a node's WebSocket at `/ws`, where every frame is a JSON object. `listen` uses it
//! to receive a topic's events, and `bench market` to exchange requests and offers.

use futures_util::{SinkExt, StreamExt};
use http::Method;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::client::ApiClient;
use super::{CliError, Result};
use crate::cli::limits;

pub(super) struct SocketClient(WebSocketStream<TokioIo<Upgraded>>);

/// The fields of a node's frame that the commands use. A field that the frame lacks is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ServerFrame {
    /// The kind of frame, such as `ok` or `error`.
    op: String,
    /// In an error frame, the kind of error.
    code: String,
    /// In an error frame, the message for the user.
    detail: String,
    pub(super) channel: String,
    pub(super) id: String,
    pub(super) data: Option<Box<RawValue>>,
}

fn connection_lost(why: impl std::fmt::Display) -> CliError {
    CliError::Unavailable(format!("the socket has ended: {why}"))
}

impl SocketClient {
    /// Connects with the client's token, or anonymously if it has none. Returns once the node has
    /// accepted the connection with its first frame.
    pub(super) async fn open(client: &ApiClient) -> Result<Self> {
        let request = client
            .request(Method::GET, "/ws")
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", 13)
            .header("sec-websocket-key", generate_key());
        let request = client.token.iter().fold(request, |request, token| {
            request.header("authorization", format!("Bearer {token}"))
        });
        let stream = hyper::upgrade::on(client.send_streaming(request, Default::default()).await?)
            .await
            .map_err(connection_lost)?;
        let config = WebSocketConfig::default()
            .read_buffer_size(4096)
            .max_message_size(None)
            .max_frame_size(None);
        let mut socket = SocketClient(
            WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Client, Some(config))
                .await,
        );
        if client.token.is_none() {
            socket.send(r#"{"op":"auth"}"#.into()).await?;
        }
        socket.next().await.map(|_| socket)
    }

    pub(super) async fn send(&mut self, frame: String) -> Result {
        self.0.send(Message::text(frame)).await.map_err(connection_lost)
    }

    /// Sends `frame` as a `subscribe` operation, and waits for the node's `ok`.
    pub(super) async fn subscribe(&mut self, mut frame: serde_json::Value) -> Result {
        (frame["op"], frame["ref"]) = ("subscribe".into(), 0.into());
        self.send(frame.to_string()).await?;
        self.next().await.map(drop)
    }

    /// Waits for the next text frame. An `error` frame is returned as `Err`.
    pub(super) async fn next(&mut self) -> Result<ServerFrame> {
        loop {
            let frame: ServerFrame =
                match tokio::time::timeout(limits::SOCKET_IDLE_TIMEOUT, self.0.next())
                    .await
                    .map_err(connection_lost)?
                    .ok_or_else(|| connection_lost("it was closed"))?
                    .map_err(connection_lost)?
                {
                    Message::Text(text) => serde_json::from_str(&text).map_err(connection_lost)?,
                    Message::Close(Some(frame)) => {
                        return Err(connection_lost(frame.reason.escape_debug()));
                    }
                    _ => continue,
                };
            return match (&*frame.op, &*frame.code) {
                ("error", "unavailable") => Err(CliError::Unavailable(frame.detail)),
                ("error", _) => Err(CliError::Other(frame.detail)),
                _ => Ok(frame),
            };
        }
    }
}

//! A test client for a node's WebSocket endpoint, `/ws`, whose frames are JSON objects.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::{Api, with_timeout};

pub struct Socket(pub WebSocketStream<TcpStream>);

impl Api {
    /// Opens a WebSocket with these handshake headers. The error is the HTTP status of a refusal.
    pub async fn open_socket(self, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
        let mut request = format!("ws://{}/ws", self.0).into_client_request().unwrap();
        headers.iter().for_each(|(name, value)| {
            _ = request.headers_mut().insert(*name, value.parse().unwrap())
        });
        match tokio_tungstenite::client_async(request, TcpStream::connect(self.0).await.unwrap())
            .await
        {
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            other => Ok(Socket(other.unwrap().0)),
        }
    }

    /// Opens a WebSocket with a bearer token, and consumes its `ready` frame.
    pub async fn logged_in_socket(self, token: &str) -> Socket {
        let mut socket =
            self.open_socket(&[("authorization", &format!("Bearer {token}"))]).await.unwrap();
        assert_eq!(socket.next().await["op"], "ready");
        socket
    }
}

impl Socket {
    /// The next text frame. A close frame is returned as `{"closed": reason}`.
    pub async fn text(&mut self) -> String {
        loop {
            match with_timeout(self.0.next()).await.unwrap().unwrap() {
                Message::Text(text) => return text.to_string(),
                Message::Close(frame) => {
                    return json!({ "closed": *frame.unwrap().reason }).to_string();
                }
                _ => {}
            }
        }
    }

    pub async fn next(&mut self) -> Value {
        serde_json::from_str(&self.text().await).unwrap()
    }

    /// Sends a frame, and returns the next frame that arrives.
    pub async fn send_and_receive(&mut self, frame: impl ToString) -> Value {
        self.0.send(Message::text(frame.to_string())).await.unwrap();
        self.next().await
    }

    /// Sends a frame, and returns `ok` or the error's code. It asserts that the reply is the very
    /// next frame, which also proves that no other frame arrived before it.
    pub async fn send_for_status(&mut self, mut frame: Value) -> String {
        frame["ref"] = json!("q");
        let answer = self.send_and_receive(frame).await;
        assert_eq!(answer["ref"], "q", "{answer}");
        answer.get("code").unwrap_or(&answer["op"]).as_str().unwrap().into()
    }

    pub async fn subscribe(&mut self, channel: &str) -> String {
        self.send_for_status(json!({ "op": "subscribe", "channel": channel })).await
    }

    /// Publishes a message whose data is the text of `ttl`, so that a test can tell versions apart.
    pub async fn publish(&mut self, channel: &str, id: &str, ttl: &str) -> String {
        self.send_for_status(
            json!({ "op": "publish", "channel": channel, "id": id, "ttl": ttl, "data": ttl }),
        )
        .await
    }

    /// Reads the next message, and returns `"{id} from {sender}"`.
    pub async fn next_id_and_sender(&mut self) -> String {
        let frame = self.next().await;
        format!("{} from {}", frame["id"], frame["sender"]).replace('"', "")
    }
}

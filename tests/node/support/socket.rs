//! A client of `/ws`.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::{Api, soon};

pub struct Socket(pub WebSocketStream<TcpStream>);

impl Api {
    /// The error is the status of a handshake that was refused.
    pub async fn dial(self, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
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

    pub async fn socket(self, token: &str) -> Socket {
        let mut socket = self.dial(&[("authorization", &format!("Bearer {token}"))]).await.unwrap();
        assert_eq!(socket.next().await["op"], "ready");
        socket
    }
}

impl Socket {
    /// A close reads as `{"closed": reason}`.
    pub async fn text(&mut self) -> String {
        loop {
            match soon(self.0.next()).await.unwrap().unwrap() {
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

    /// Gives the next frame.
    pub async fn say(&mut self, frame: impl ToString) -> Value {
        self.0.send(Message::text(frame.to_string())).await.unwrap();
        self.next().await
    }

    /// `ok`, or the error's code. Its answer must be the next frame, so nothing else has come before.
    pub async fn ask(&mut self, mut frame: Value) -> String {
        frame["ref"] = json!("q");
        let answer = self.say(frame).await;
        assert_eq!(answer["ref"], "q", "{answer}");
        answer.get("code").unwrap_or(&answer["op"]).as_str().unwrap().into()
    }

    pub async fn subscribe(&mut self, channel: &str) -> String {
        self.ask(json!({ "op": "subscribe", "channel": channel })).await
    }

    pub async fn publish(&mut self, channel: &str, id: &str, ttl: &str) -> String {
        self.ask(json!({ "op": "publish", "channel": channel, "id": id, "ttl": ttl, "data": ttl }))
            .await
    }

    /// The next message's id and sender.
    pub async fn hears(&mut self) -> String {
        let frame = self.next().await;
        format!("{} from {}", frame["id"], frame["sender"]).replace('"', "")
    }
}

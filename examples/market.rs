//! Shows the market, in which WebSocket clients exchange short-lived requests and offers. A buyer
//! asks for a hotel room, and a supplier answers with a price. The example starts its own node:
//! `cargo run --example market`.

use std::error::Error;
use std::net::SocketAddr;

use futures_util::{SinkExt, StreamExt};
use nightdesk::{Config, Node};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    async fn open(node: SocketAddr) -> Result<Self> {
        let (stream, _) = tokio_tungstenite::client_async(
            format!("ws://{node}/ws"),
            TcpStream::connect(node).await?,
        )
        .await?;
        let mut socket = Socket(stream);
        // An `auth` frame without a "token" makes the client anonymous.
        socket.send(json!({ "op": "auth" })).await?;
        Ok(socket)
    }

    async fn send(&mut self, frame: Value) -> Result {
        Ok(self.0.send(frame.to_string().into()).await?)
    }

    /// Waits for the next request or offer, and skips other frames. An `error` frame is an error.
    async fn next_message(&mut self) -> Result<Value> {
        loop {
            let frame: Value =
                serde_json::from_slice(&self.0.next().await.ok_or("closed")??.into_data())
                    .unwrap_or_default();
            match frame["op"].as_str() {
                Some("message") => return Ok(frame),
                Some("error") => return Err(frame["detail"].to_string().into()),
                _ => {}
            }
        }
    }
}

/// Answers every request for a hotel with an offer. Returns only if it fails.
async fn supplier(mut socket: Socket) -> Result {
    socket.send(json!({ "op": "subscribe", "channel": "request/hotels/*" })).await?;
    loop {
        let request = socket.next_message().await?;
        let id = request["id"].as_str().unwrap_or_default();
        let nights = request["data"]["nights"].as_f64().unwrap_or(1.0);
        socket.send(json!({ "op": "publish", "channel": format!("offer/{id}"), "id": "double", "ttl": "5m", "data": { "price": nights * 90.0 } })).await?;
    }
}

/// Publishes the same request twice, and prints the offer that it gets each time.
async fn buyer(mut socket: Socket) -> Result {
    let id = format!("{:032x}", rand::random::<u128>());
    // The second request has the same id, so the node answers it with the cached offer.
    for cached in [false, true] {
        socket.send(json!({ "op": "publish", "channel": "request/hotels/paris", "id": id, "ttl": "60s", "data": { "nights": 2 } })).await?;
        let offer = socket.next_message().await?;
        println!("{} from {}, cached: {}", offer["data"], offer["sender"], offer["cached"]);
        assert_eq!(offer["cached"], cached);
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let node =
        Node::start(Config::in_memory().listen("127.0.0.1:0".parse()?).allow_anonymous()).await?;
    let address = node.address().ok_or("the node has no HTTP port")?;
    tokio::select! {
        failed = supplier(Socket::open(address).await?) => failed?,
        done = buyer(Socket::open(address).await?) => done?,
    }
    Ok(node.stop().await?)
}

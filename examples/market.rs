//! A buyer and a supplier: `cargo run --example market`. It starts a node of its own for them.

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
        // With a "token" here, it would not be anonymous.
        socket.send(json!({ "op": "auth" })).await?;
        Ok(socket)
    }

    async fn send(&mut self, frame: Value) -> Result {
        Ok(self.0.send(frame.to_string().into()).await?)
    }

    async fn message(&mut self) -> Result<Value> {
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

async fn supplier(mut socket: Socket) -> Result {
    socket.send(json!({ "op": "subscribe", "channel": "request/hotels/*" })).await?;
    loop {
        let request = socket.message().await?;
        let (id, nights) = (
            request["id"].as_str().unwrap_or_default(),
            request["data"]["nights"].as_f64().unwrap_or(1.0),
        );
        socket.send(json!({ "op": "publish", "channel": format!("offer/{id}"), "id": "double", "ttl": "5m", "data": { "price": nights * 90.0 } })).await?;
    }
}

async fn buyer(mut socket: Socket) -> Result {
    let id = format!("{:032x}", rand::random::<u128>());
    // The second time it is answered from the cache.
    for cached in [false, true] {
        socket.send(json!({ "op": "publish", "channel": "request/hotels/paris", "id": id, "ttl": "60s", "data": { "nights": 2 } })).await?;
        let offer = socket.message().await?;
        println!("{} from {}, cached: {}", offer["data"], offer["sender"], offer["cached"]);
        assert_eq!(offer["cached"], cached);
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let node =
        Node::start(Config::in_memory().listen("127.0.0.1:0".parse()?).allow_anonymous()).await?;
    let address = node.address().ok_or("it does not listen")?;
    tokio::select! {
        failed = supplier(Socket::open(address).await?) => failed?,
        done = buyer(Socket::open(address).await?) => done?,
    }
    Ok(node.stop().await?)
}

//! Times a request and its reply over WebSocket.
//!
//! The client is minimal: it sends frames of up to 125 bytes, and reads frames of under 64 KiB.

use std::time::Instant;

use crate::{Connection, NATS_CONNECT, Recorder, Result};

/// A WebSocket connection, and the first byte of each frame it sends: binary for NATS, else text.
struct Socket(Connection, u8);

impl Socket {
    async fn open(is_nats: bool, port: u16) -> Result<Self> {
        let mut connection = Connection::open(port).await?;
        let upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
        connection
            .send(format!(
                "GET /ws HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer bench\r\n{upgrade}\r\n\r\n"
            ))
            .await?;
        connection.http("HTTP/1.1 101").await?;
        Ok(Socket(connection, if is_nats { 0x82 } else { 0x81 }))
    }

    async fn send(&mut self, text: &str) -> Result {
        assert!(text.len() < 126);
        self.0
            .send([&[self.1, 0x80 | text.len() as u8, 0, 0, 0, 0], text.as_bytes()].concat())
            .await
    }

    /// Reads frames until one contains `mark`, and returns the text that follows `mark`.
    async fn until(&mut self, mark: &str) -> Result<String> {
        loop {
            let len = match self.0.bytes(2).await?[1] {
                126 => u16::from_be_bytes(self.0.bytes(2).await?.try_into()?),
                len => len.into(),
            };
            match str::from_utf8(self.0.bytes(len.into()).await?)? {
                "PING\r\n" => self.send("PONG\r\n").await?,
                text if text.contains("\"error\"") => return Err(text.into()),
                text if text.contains(mark) => {
                    return Ok(text.split_once(mark).unwrap_or_default().1.into());
                }
                _ => {}
            }
        }
    }
}

/// Repeats a round trip: a buyer publishes a request, and a supplier replies with an offer.
pub async fn round_trips(is_nats: bool, port: u16, recorder: Recorder) -> Result {
    let (mut buyer, mut supplier) =
        (Socket::open(is_nats, port).await?, Socket::open(is_nats, port).await?);
    let run = std::process::id();
    if is_nats {
        for (socket, subject) in [(&mut buyer, "offer.*"), (&mut supplier, "request")] {
            socket.send(&format!("{NATS_CONNECT}SUB {subject} 1\r\nPING\r\n")).await?;
            socket.until("PONG").await?;
        }
    } else {
        supplier
            .send(&format!(r#"{{"op":"subscribe","channel":"request/{run}","ref":1}}"#))
            .await?;
        supplier.until("\"ok\"").await?;
    }
    for id in 0.. {
        let began = Instant::now();
        if is_nats {
            buyer.send(&format!("PUB request offer.{id} 12\r\n{{\"nights\":2}}\r\n")).await?;
            supplier.until("MSG").await?;
            supplier.send(&format!("PUB offer.{id} 12\r\n{{\"price\":90}}\r\n")).await?;
            buyer.until("MSG").await?;
        } else {
            buyer.send(&format!(r#"{{"op":"publish","channel":"request/{run}","id":"{run}.{id}","ttl":"1s","data":{{"nights":2}}}}"#)).await?;
            supplier.until("nights").await?;
            supplier.send(&format!(r#"{{"op":"publish","channel":"offer/{run}.{id}","id":"o","ttl":"1s","data":{{"price":90}}}}"#)).await?;
            buyer.until("price").await?;
        }
        if !recorder.record(began) {
            break;
        }
    }
    Ok(())
}

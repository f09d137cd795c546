//! A minimal HTTP/1.1 writer and reader, so that a test controls every byte that it sends and sees
//! every byte that it receives.

use std::net::SocketAddr;

use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// An HTTP request or response. Its start line and headers are decoded as Latin-1.
#[derive(Clone, Debug)]
pub struct Message {
    /// The request line or status line.
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    /// Reads one message, or returns `None` if the connection ends first. Only a body with a
    /// `Content-Length` is read.
    pub async fn read(from: &mut (impl AsyncBufRead + Unpin)) -> Option<Message> {
        let mut lines = Vec::new();
        loop {
            let mut line = Vec::new();
            from.read_until(b'\n', &mut line).await.ok()?;
            match line.strip_suffix(b"\r\n")? {
                [] => break,
                line => lines.push(line.iter().copied().map(char::from).collect::<String>()),
            }
        }
        let header = |line: &String| {
            line.split_once(':').map(|(name, value)| (name.into(), value.trim().into()))
        };
        let mut message = Message {
            line: lines.remove(0),
            headers: lines.iter().filter_map(header).collect(),
            body: Vec::new(),
        };
        message.body =
            vec![0; message.header("content-length").map_or(0, |len| len.parse().unwrap())];
        from.read_exact(&mut message.body).await.ok()?;
        Some(message)
    }

    /// Every value of the header `name`, in order.
    pub fn header_values(&self, name: &str) -> Vec<&str> {
        self.headers
            .iter()
            .filter(|(it, _)| it.eq_ignore_ascii_case(name))
            .map(|(_, value)| &**value)
            .collect()
    }

    /// The last value of the header `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.header_values(name).pop()
    }

    pub fn status(&self) -> u16 {
        self.line[9..12].parse().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// Asserts that the response has this status, and parses its body.
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status(), status, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// Encodes a request, with its head in Latin-1. `line` is the method and the target. It adds
/// `Host`, and also `Content-Length` unless `headers` has that or `Transfer-Encoding`.
pub fn request(line: &str, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let mut head = format!("{line} HTTP/1.1\r\nHost: front.example\r\n");
    head.extend(headers.iter().flat_map(|header| [header, "\r\n"]));
    if !head.contains("Content-Length") && !head.contains("Transfer-Encoding") {
        head += &format!("Content-Length: {}\r\n", body.len());
    }
    (head + "\r\n").chars().map(|c| c as u8).chain(body.iter().copied()).collect()
}

/// Sends `request` on a new connection, and reads one response.
pub async fn exchange(address: SocketAddr, request: &[u8]) -> Message {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request).await.unwrap();
    super::with_timeout(Message::read(&mut BufReader::new(stream))).await.expect("no answer")
}

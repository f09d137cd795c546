//! One client for every server that benches/peers compares, so that each has the same load.
//!
//! `load PROTOCOL PORT SECONDS CONNECTIONS [TOPICS]`. It sends to loopback only. Each connection
//! sends 1 KiB and waits for the answer.

mod sockets;

use std::cell::RefCell;
use std::error::Error;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, LocalSet};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const WARM_UP: Duration = Duration::from_millis(500);
const HELLO: &str = "CONNECT {\"verbose\":false}\r\n";

struct Wire {
    stream: BufReader<TcpStream>,
    line: String,
    body: Vec<u8>,
}

impl Wire {
    async fn open(port: u16) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        Ok(Wire {
            stream: BufReader::with_capacity(1 << 16, stream),
            line: String::new(),
            body: Vec::new(),
        })
    }

    async fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result {
        Ok(self.stream.write_all(bytes.as_ref()).await?)
    }

    async fn line(&mut self) -> Result<&str> {
        self.line.clear();
        if self.stream.read_line(&mut self.line).await? == 0 {
            Err("it hung up".into())
        } else {
            Ok(self.line.trim_end())
        }
    }

    async fn bytes(&mut self, len: usize) -> Result<&[u8]> {
        self.body.resize(len, 0);
        self.stream.read_exact(&mut self.body).await?;
        Ok(&self.body)
    }

    /// The head of a request or a response, and its body.
    async fn http(&mut self, start: &str) -> Result {
        if !self.line().await?.starts_with(start) {
            return Err(self.line.clone().into());
        }
        let mut len = 0;
        while let Some((name, value)) = self.line().await?.split_once(": ") {
            if name.eq_ignore_ascii_case("content-length") {
                len = value.parse()?;
            }
        }
        self.bytes(len).await.map(drop)
    }

    /// The next message's body. Its own line stays in `line`.
    async fn nats(&mut self) -> Result<&[u8]> {
        loop {
            match self.line().await? {
                "PING" => self.send("PONG\r\n").await?,
                line if line.starts_with("MSG") => {
                    let len: usize = line.rsplit(' ').next().unwrap_or_default().parse()?;
                    return self.bytes(len + 2).await;
                }
                line if line.starts_with("-ERR") => return Err(line.into()),
                _ => {}
            }
        }
    }
}

#[derive(Clone)]
struct Tally {
    from: Instant,
    until: Instant,
    waits: Rc<RefCell<Vec<Duration>>>,
}

impl Tally {
    /// Whether there is time for another.
    fn note(&self, began: Instant) -> bool {
        let now = Instant::now();
        self.waits.borrow_mut().extend((self.from..self.until).contains(&now).then(|| now - began));
        now < self.until
    }
}

async fn produce(
    protocol: String,
    port: u16,
    number: usize,
    topics: usize,
    tally: Tally,
) -> Result {
    let (mut wire, body) = (Wire::open(port).await?, "x".repeat(1024));
    let request = |topic| match &*protocol {
        "nats" => format!("PUB t{topic} r{number} 1024\r\n{body}\r\n"),
        "redis" => {
            format!("*5\r\n$4\r\nXADD\r\n$1\r\nt\r\n$1\r\n*\r\n$1\r\nb\r\n$1024\r\n{body}\r\n")
        }
        _ => format!("POST /in/t{topic} HTTP/1.1\r\nHost: h\r\nContent-Length: 1024\r\n\r\n{body}"),
    };
    // All together they cover every topic.
    let requests =
        Vec::from_iter((0..topics.min(8)).map(|turn| request((number * 8 + turn) % topics)));
    if protocol == "nats" {
        wire.send(format!("{HELLO}SUB r{number} 1\r\n")).await?;
    }
    for request in requests.iter().cycle() {
        let began = Instant::now();
        wire.send(request).await?;
        match &*protocol {
            "nats" if wire.nats().await?.starts_with(b"{\"stream\"") => {}
            "redis" if wire.line().await?.starts_with('$') => _ = wire.line().await?,
            "http" => wire.http("HTTP/1.1 202").await?,
            _ => {
                return Err(format!(
                    "refused: {} {}",
                    wire.line,
                    String::from_utf8_lossy(&wire.body)
                )
                .into());
            }
        }
        if !tally.note(began) {
            break;
        }
    }
    Ok(())
}

/// A consumer of JetStream's that is pushed to, and acknowledges each message.
async fn consume(port: u16, tally: Tally) -> Result {
    let (mut wire, mut acks) = (Wire::open(port).await?, String::new());
    wire.send(format!("{HELLO}SUB pushed 1\r\n")).await?;
    loop {
        wire.nats().await?;
        acks +=
            &format!("PUB {} 0\r\n\r\n", wire.line.split(' ').nth(3).ok_or("no reply subject")?);
        tally.note(Instant::now());
        if wire.stream.buffer().is_empty() || acks.len() > 16_384 {
            wire.send(std::mem::take(&mut acks)).await?;
        }
    }
}

/// A subscriber.
async fn subscribe(port: u16, tally: Tally) -> Result {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (mut wire, tally) = (
            Wire {
                stream: BufReader::new(listener.accept().await?.0),
                line: String::new(),
                body: Vec::new(),
            },
            tally.clone(),
        );
        tokio::task::spawn_local(async move {
            while wire.http("POST").await.is_ok()
                && wire.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.is_ok()
            {
                tally.note(Instant::now());
            }
        });
    }
}

async fn run(arguments: Vec<String>) -> Result {
    let [protocol, port, seconds, connections, rest @ ..] = &arguments[..] else {
        return Err("see the top of main.rs".into());
    };
    let (port, length, from) =
        (port.parse()?, Duration::from_secs(seconds.parse()?), Instant::now() + WARM_UP);
    let (tally, mut tasks) =
        (Tally { from, until: from + length, waits: Rc::default() }, JoinSet::new());
    for number in 0..connections.parse()? {
        match &**protocol {
            "consumer" => tasks.spawn_local(consume(port, tally.clone())),
            "subscriber" => tasks.spawn_local(subscribe(port, tally.clone())),
            "nats-socket" | "socket" => {
                tasks.spawn_local(sockets::trade(protocol == "nats-socket", port, tally.clone()))
            }
            _ => tasks.spawn_local(produce(
                protocol.clone(),
                port,
                number,
                rest.first().map_or(Ok(1), |it| it.parse())?,
                tally.clone(),
            )),
        };
    }
    while let Ok(Some(ended)) =
        tokio::time::timeout_at((tally.until + WARM_UP).into(), tasks.join_next()).await
    {
        ended??;
    }
    let mut waits = tally.waits.take();
    waits.sort();
    let ms = |wait: Option<Duration>| wait.unwrap_or_default().as_secs_f64() * 1000.0;
    let [p50, p99] = [50, 99].map(|percent| ms(waits.get(waits.len() * percent / 100).copied()));
    let (rate, mean) = (
        waits.len() as u64 / length.as_secs(),
        ms(waits.iter().sum::<Duration>().checked_div(waits.len() as u32)),
    );
    println!(r#"{{"rate": {rate}, "mean": {mean:.3}, "p50": {p50:.2}, "p99": {p99:.2}}}"#);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    LocalSet::new().run_until(run(std::env::args().skip(1).collect())).await
}

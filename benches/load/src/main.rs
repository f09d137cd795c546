//! The load generator for benches/peers. One client measures every server, so all get the same load.
//!
//! Usage: `load PROTOCOL PORT SECONDS CONNECTIONS [TOPICS]`. It uses loopback only, and prints the
//! rate per second and the latencies in milliseconds as JSON.
//!
//! | PROTOCOL | What it does |
//! |---|---|
//! | `http`, `nats`, `redis` | Each connection sends 1 KiB, waits for the response, and repeats. |
//! | `subscriber`, `consumer` | Receives and counts deliveries from Nightdesk, or from NATS. |
//! | `handler` | Like `subscriber`, and answers as a machine's step: a state, a timer and an event. |
//! | `worker`, `nats-worker` | Pulls batches of 100 and acknowledges them. |
//! | `socket`, `nats-socket` | Times WebSocket round trips through Nightdesk, or through NATS. |
//!
//! | Variable | Effect on `http` and `nats` |
//! |---|---|
//! | `BODY` | The size of each body in bytes. |
//! | `COUNT` | Each connection stops after this many events. |
//! | `HEADERS` | A file with one header on each line. Each event gets one of them, chosen at random. A `#` in it becomes a number that no other event has. |

mod sockets;
mod workers;

use std::cell::RefCell;
use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, LocalSet};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Results from this initial period are not counted.
const WARM_UP: Duration = Duration::from_millis(500);
/// The command that starts a NATS connection.
const NATS_CONNECT: &str = "CONNECT {\"verbose\":false}\r\n";

static HEADERS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let text = std::env::var("HEADERS")
        .map(|it| std::fs::read_to_string(it).expect("HEADERS names a file"));
    text.unwrap_or_default().lines().map(|it| format!("{it}\r\n")).collect()
});

/// A TCP connection, with the last line and the last body that were read from it.
struct Connection {
    stream: BufReader<TcpStream>,
    line: String,
    body: Vec<u8>,
}

impl Connection {
    async fn open(port: u16) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        Ok(Connection {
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

    /// Reads an HTTP request or response. Fails unless its first line begins with `start`.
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

    /// Reads the next NATS message and returns its body. Its `MSG` line stays in `self.line`.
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

/// The latencies of the operations that finish between `from` and `until`. All tasks share them.
#[derive(Clone)]
struct Recorder {
    from: Instant,
    until: Instant,
    latencies: Rc<RefCell<Vec<Duration>>>,
}

impl Recorder {
    /// Records an operation that has just finished. Returns whether the run should continue.
    fn record(&self, began: Instant) -> bool {
        let now = Instant::now();
        self.latencies
            .borrow_mut()
            .extend((self.from..self.until).contains(&now).then(|| now - began));
        now < self.until
    }
}

/// Sends events on one connection, one at a time. `number` is the index of the connection.
async fn produce(
    protocol: String,
    port: u16,
    number: usize,
    topics: usize,
    recorder: Recorder,
) -> Result {
    let variable =
        |name, default| std::env::var(name).map_or(Ok(default), |it| it.parse::<usize>());
    let (mut connection, len) = (Connection::open(port).await?, variable("BODY", 1024)?);
    let body = "x".repeat(len);
    let request = |topic, turn, header: &str| match &*protocol {
        "nats" if header.is_empty() => format!("PUB t{topic} r{number} {len}\r\n{body}\r\n"),
        // NATS keeps one schedule for each subject.
        "nats" => {
            let head = format!("NATS/1.0\r\n{header}Nats-Schedule-Target: t0\r\n\r\n");
            format!(
                "HPUB later.{number}.{turn} r{number} {} {}\r\n{head}{body}\r\n",
                head.len(),
                head.len() + len
            )
        }
        "redis" => {
            format!("*5\r\n$4\r\nXADD\r\n$1\r\nt\r\n$1\r\n*\r\n$1\r\nb\r\n${len}\r\n{body}\r\n")
        }
        _ => format!(
            "POST /in/t{topic} HTTP/1.1\r\nHost: h\r\n{header}Content-Length: {len}\r\n\r\n{body}"
        ),
    };
    // Each connection cycles through up to 8 topics, so 125 connections cover 1,000 topics.
    let requests =
        Vec::from_iter((0..topics.min(8)).map(|turn| request((number * 8 + turn) % topics, 0, "")));
    let random = RandomState::new();
    if protocol == "nats" {
        let connect = NATS_CONNECT.replace('}', &format!(",\"headers\":{}}}", !HEADERS.is_empty()));
        connection.send(format!("{connect}SUB r{number} 1\r\n")).await?;
    }
    for (turn, plain) in requests.iter().cycle().take(variable("COUNT", usize::MAX)?).enumerate() {
        let began = Instant::now();
        match HEADERS.len() {
            0 => connection.send(plain).await?,
            count => {
                connection
                    .send(request(
                        0,
                        turn,
                        &HEADERS[random.hash_one(turn) as usize % count]
                            .replace('#', &format!("{turn}.{number}")),
                    ))
                    .await?
            }
        }
        match &*protocol {
            "nats" if connection.nats().await?.starts_with(b"{\"stream\"") => {}
            "redis" if connection.line().await?.starts_with('$') => _ = connection.line().await?,
            "http" => connection.http("HTTP/1.1 202").await?,
            _ => {
                return Err(format!(
                    "refused: {} {}",
                    connection.line,
                    String::from_utf8_lossy(&connection.body)
                )
                .into());
            }
        }
        if !recorder.record(began) {
            break;
        }
    }
    Ok(())
}

/// Acts as a JetStream push consumer: counts and acknowledges each message.
async fn consume(port: u16, recorder: Recorder) -> Result {
    let (mut connection, mut acks) = (Connection::open(port).await?, String::new());
    connection.send(format!("{NATS_CONNECT}SUB pushed 1\r\n")).await?;
    loop {
        connection.nats().await?;
        acks += &format!(
            "PUB {} 0\r\n\r\n",
            connection.line.split(' ').nth(3).ok_or("no reply subject")?
        );
        recorder.record(Instant::now());
        if connection.stream.buffer().is_empty() || acks.len() > 16_384 {
            connection.send(std::mem::take(&mut acks)).await?;
        }
    }
}

/// Acts as an HTTP subscriber: counts each delivery and responds with 200.
async fn subscribe(port: u16, is_handler: bool, recorder: Recorder) -> Result {
    let step = format!(
        r#"{{"state":"{}","label":"Counting","timers":{{"t":"1d"}},"publish":[{{"topic":"t","body":"{}"}}]}}"#,
        "x".repeat(200),
        "x".repeat(100)
    );
    let body = if is_handler { &*step } else { "" };
    let response: &str =
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).leak();
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (mut connection, recorder) = (
            Connection {
                stream: BufReader::new(listener.accept().await?.0),
                line: String::new(),
                body: Vec::new(),
            },
            recorder.clone(),
        );
        tokio::task::spawn_local(async move {
            while connection.http("POST").await.is_ok() && connection.send(response).await.is_ok() {
                recorder.record(Instant::now());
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
    let (recorder, mut tasks) =
        (Recorder { from, until: from + length, latencies: Rc::default() }, JoinSet::new());
    for number in 0..connections.parse()? {
        match &**protocol {
            "consumer" => tasks.spawn_local(consume(port, recorder.clone())),
            "worker" => tasks.spawn_local(workers::pull(port, recorder.clone())),
            "nats-worker" => {
                tasks.spawn_local(workers::pull_from_nats(port, number, recorder.clone()))
            }
            "subscriber" | "handler" => {
                tasks.spawn_local(subscribe(port, protocol == "handler", recorder.clone()))
            }
            "nats-socket" | "socket" => tasks.spawn_local(sockets::round_trips(
                protocol == "nats-socket",
                port,
                recorder.clone(),
            )),
            _ => tasks.spawn_local(produce(
                protocol.clone(),
                port,
                number,
                rest.first().map_or(Ok(1), |it| it.parse())?,
                recorder.clone(),
            )),
        };
    }
    while let Ok(Some(ended)) =
        tokio::time::timeout_at((recorder.until + WARM_UP).into(), tasks.join_next()).await
    {
        ended??;
    }
    let mut latencies = recorder.latencies.take();
    latencies.sort();
    let ms = |wait: Option<Duration>| wait.unwrap_or_default().as_secs_f64() * 1000.0;
    let [p50, p99] =
        [50, 99].map(|percent| ms(latencies.get(latencies.len() * percent / 100).copied()));
    let (rate, mean) = (
        latencies.len() as u64 / length.as_secs(),
        ms(latencies.iter().sum::<Duration>().checked_div(latencies.len() as u32)),
    );
    println!(r#"{{"rate": {rate}, "mean": {mean:.3}, "p50": {p50:.2}, "p99": {p99:.2}}}"#);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    LocalSet::new().run_until(run(std::env::args().skip(1).collect())).await
}

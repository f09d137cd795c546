mod browser;
mod process;
mod socket;
mod subscriber;
mod wire;

use std::net::SocketAddr;
use std::time::Duration;

use nightdesk::{Config, Node};
use serde_json::{Value, json};

pub use self::browser::Browser;
pub use self::process::{Process, files, nightdesk, run};
pub use self::subscriber::{Port, Subscriber};
pub use self::wire::{Message, exchange, request};

pub const TOKEN: &str = "test-token";
/// Only so that a failure is not a hang.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// A client of one node.
#[derive(Clone, Copy)]
pub struct Api(pub SocketAddr);

/// A node in this process, with the open topic `t`.
pub async fn node() -> (Node, Api) {
    node_with(Config::in_memory()).await
}

pub async fn node_with(config: Config) -> (Node, Api) {
    let node =
        Node::start(config.listen(([127, 0, 0, 1], 0).into()).admin_token(TOKEN)).await.unwrap();
    let api = Api(node.address().unwrap());
    api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    (node, api)
}

impl Api {
    pub async fn call(self, method: &str, path: &str, body: Value) -> Message {
        self.call_as(TOKEN, method, path, body).await
    }

    /// Makes a member whose password is its name twice over, and gives its session.
    pub async fn member(self, name: &str) -> String {
        self.create("/users", json!({ "name": name, "password": name.repeat(2) })).await;
        self.log_in(json!({ "user": name, "password": name.repeat(2) })).await.json(201)["token"]
            .as_str()
            .unwrap()
            .into()
    }

    pub async fn log_in(self, proof: Value) -> Message {
        self.send("POST /api/v1/sessions", &[], proof.to_string()).await
    }

    pub async fn call_as(self, token: &str, method: &str, path: &str, body: Value) -> Message {
        let (authorization, body) = (format!("Authorization: Bearer {token}"), body.to_string());
        let body = if body == "null" { "" } else { &body };
        self.send(&format!("{method} /api/v1{path}"), &[&authorization], body).await
    }

    pub async fn send(self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
        exchange(self.0, &request(line, headers, body.as_ref())).await
    }

    pub async fn get(self, path: &str) -> Value {
        self.call("GET", path, Value::Null).await.json(200)
    }

    pub async fn create(self, path: &str, body: Value) -> Value {
        self.call("POST", path, body).await.json(201)
    }

    /// Makes the subscription `s` of the topic `t`.
    pub async fn subscribe(self, url: String, mut settings: Value) {
        (settings["name"], settings["url"]) = (json!("s"), json!(url));
        self.create("/topics/t/subscriptions", settings).await;
    }

    pub async fn until(self, path: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(async || self.get(path).await[field] == value).await;
    }

    /// The value of one series of `/metrics`, named without its prefix.
    pub async fn metric(self, series: &str) -> u64 {
        let text = self
            .send("GET /metrics", &[&format!("Authorization: Bearer {TOKEN}")], "")
            .await
            .text();
        let value = text
            .lines()
            .find_map(|it| it.strip_prefix("nightdesk_")?.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    }

    pub async fn used(self, budget: &str) -> u64 {
        self.metric(&format!("budget_used{{budget=\"{budget}\"}}")).await
    }

    /// How many panics each subsystem has had, for those that have had any.
    pub async fn panics(self) -> Value {
        let node = self.get("/node").await;
        let all = node["subsystems"].as_array().unwrap().iter().filter(|it| it["panics"] != 0);
        all.map(|it| (it["name"].as_str().unwrap(), it["panics"].clone())).collect()
    }

    /// The alerts of this type so far.
    pub async fn alerts(self, kind: &str) -> usize {
        let page = self
            .get(&format!("/topics/_alerts/events?consistency=strong&contains=%22{kind}%22"))
            .await;
        page["events"].as_array().unwrap().len()
    }

    /// By HTTP/1.0, so that the body is not chunked.
    pub async fn backup(self) -> Vec<u8> {
        use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
        let mut stream =
            tokio::io::BufReader::new(tokio::net::TcpStream::connect(self.0).await.unwrap());
        let request =
            format!("GET /api/v1/backup HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        while stream.read_line(&mut String::new()).await.unwrap() > 2 {}
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).await.unwrap();
        bytes
    }

    pub async fn stored(self) -> u64 {
        self.get("/topics/t?consistency=strong").await["next"].as_u64().unwrap()
    }
}

/// Real payloads, by the names of their files.
pub fn webhooks() -> std::collections::BTreeMap<String, Vec<u8>> {
    let all = files(std::env::var("WEBHOOKS").expect("WEBHOOKS is not set").as_ref());
    assert!(!all.is_empty());
    all.into_iter()
        .map(|(path, bytes)| (path.file_name().unwrap().to_str().unwrap().into(), bytes))
        .collect()
}

/// So many arrays, each inside the last.
pub fn nested(depth: usize) -> Value {
    (1..depth).fold(json!([]), |inner, _| json!([inner]))
}

//! Helpers for the integration tests: starting a node, calling its HTTP API, and waiting for a
//! condition. The submodules add child processes, raw HTTP, a WebSocket client, a mock subscriber
//! and a browser.

mod browser;
mod cluster;
mod process;
mod raw_http;
mod socket;
mod subscriber;

use std::net::SocketAddr;
use std::time::Duration;

use nightdesk::{Config, Node};
use serde_json::{Value, json};

pub use self::browser::Browser;
pub use self::cluster::*;
pub use self::process::{ANY_PORT, Process, nightdesk, read_files, reserve_port, run};
pub use self::raw_http::{Message, exchange, request};
pub use self::subscriber::{Port, Subscriber};

/// The admin token of the nodes that the tests start.
pub const TOKEN: &str = "test-token";
/// The limit on any wait. It is generous, since it exists only so that a failing test does not
/// hang.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Awaits `future`, and panics after `TIMEOUT`.
pub async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("the wait timed out")
}

/// Polls `condition` until it is true, and panics after `TIMEOUT`.
pub async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    with_timeout(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// An HTTP client of the node at this address. It opens a connection for each request.
#[derive(Clone, Copy)]
pub struct Api(pub SocketAddr);

/// Starts an in-memory node in this process, with a topic `t` that accepts events without a token.
pub async fn start_node() -> (Node, Api) {
    start_node_with(Config::in_memory()).await
}

/// Like [`start_node`], with the given settings.
pub async fn start_node_with(config: Config) -> (Node, Api) {
    let node =
        Node::start(config.listen(([127, 0, 0, 1], 0).into()).admin_token(TOKEN)).await.unwrap();
    let api = Api(node.address().unwrap());
    api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    (node, api)
}

impl Api {
    /// Calls `/api/v1{path}` as the admin. A null `body` sends no body.
    pub async fn call(self, method: &str, path: &str, body: Value) -> Message {
        self.call_as(TOKEN, method, path, body).await
    }

    /// Creates a member user whose password is its name twice over, and returns a session token.
    pub async fn create_member(self, name: &str) -> String {
        self.create("/users", json!({ "name": name, "password": name.repeat(2) })).await;
        self.log_in(json!({ "user": name, "password": name.repeat(2) })).await.json(201)["token"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Creates a user who may own no topic, hands them a new subscription of their name on `t` that takes the events
    /// whose body is `{"to": name}`, and returns their token.
    pub async fn create_customer(self, name: &str, url: &str) -> String {
        self.create("/users", json!({ "name": name, "quota": { "topics": 0 } })).await;
        let settings = json!({ "name": name, "url": url, "owner": name, "filter": { "json": { "/to": [name] } } });
        self.create("/topics/t/subscriptions", settings).await;
        self.create("/tokens", json!({ "name": name, "user": name })).await["token"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Runs a command as the admin, with `input` on its standard input.
    pub async fn command(self, line: &str, input: &str) -> (i32, String) {
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut file, input.as_bytes()).unwrap();
        std::io::Seek::rewind(&mut file).unwrap();
        let mut command = nightdesk(&std::env::temp_dir(), &Vec::from_iter(line.split(' ')));
        let variables = [
            ("NIGHTDESK_URL", &*format!("http://{}", self.0)),
            ("NIGHTDESK_TOKEN", TOKEN),
            ("SEVEN", "7"),
        ];
        run(command.envs(variables).stdin(file)).await
    }

    pub async fn log_in(self, credentials: Value) -> Message {
        self.send("POST /api/v1/sessions", &[], credentials.to_string()).await
    }

    pub async fn call_as(self, token: &str, method: &str, path: &str, body: Value) -> Message {
        let authorization = format!("Authorization: Bearer {token}");
        let body = body.to_string();
        let body = if body == "null" { "" } else { &body };
        self.send(&format!("{method} /api/v1{path}"), &[&authorization], body).await
    }

    /// Sends a request with no credential added. `line` is the method and the target.
    pub async fn send(self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
        exchange(self.0, &request(line, headers, body.as_ref())).await
    }

    pub async fn get(self, path: &str) -> Value {
        self.call("GET", path, Value::Null).await.json(200)
    }

    pub async fn create(self, path: &str, body: Value) -> Value {
        self.call("POST", path, body).await.json(201)
    }

    /// Creates the subscription `s` on the topic `t`.
    pub async fn subscribe(self, url: String, mut settings: Value) {
        (settings["name"], settings["url"]) = (json!("s"), json!(url));
        self.create("/topics/t/subscriptions", settings).await;
    }

    /// Polls the API's `path` until `field` of the response equals `value`.
    pub async fn wait_for_field(self, path: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_until(async || self.get(path).await[field] == value).await;
    }

    /// The value of one series of `/metrics`, named without its `nightdesk_` prefix.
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

    /// How much of the named node-wide budget is in use.
    pub async fn budget_used(self, budget: &str) -> u64 {
        self.metric(&format!("budget_used{{budget=\"{budget}\"}}")).await
    }

    /// A JSON object with the number of panics in each subsystem that has had any.
    pub async fn panics(self) -> Value {
        let node = self.get("/node").await;
        let all = node["subsystems"].as_array().unwrap().iter().filter(|it| it["panics"] != 0);
        all.map(|it| (it["name"].as_str().unwrap(), it["panics"].clone())).collect()
    }

    /// How many alerts of this type have been raised.
    pub async fn alert_count(self, kind: &str) -> usize {
        let page = self
            .get(&format!("/topics/_alerts/events?consistency=strong&contains=%22{kind}%22"))
            .await;
        page["events"].as_array().unwrap().len()
    }

    /// Downloads a backup. It uses HTTP/1.0, so that the body is not chunked.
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

    /// How many events the topic `t` has ever stored, read with strong consistency.
    pub async fn stored_count(self) -> u64 {
        self.get("/topics/t?consistency=strong").await["next"].as_u64().unwrap()
    }
}

/// Real webhook payloads by file name, from the folder that the variable `WEBHOOKS` names.
pub fn real_webhooks() -> std::collections::BTreeMap<String, Vec<u8>> {
    let all = read_files(std::env::var("WEBHOOKS").expect("WEBHOOKS is not set").as_ref());
    assert!(!all.is_empty());
    all.into_iter()
        .map(|(path, bytes)| (path.file_name().unwrap().to_str().unwrap().into(), bytes))
        .collect()
}

/// `depth` JSON arrays, each inside the previous one.
pub fn nested_arrays(depth: usize) -> Value {
    (1..depth).fold(json!([]), |inner, _| json!([inner]))
}

/// The value of `field` in each object of the array `list`.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

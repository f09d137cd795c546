//! `listen`: a topic's events, relayed to a service that the node cannot reach.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::client::{ApiClient, ConnectionFlags, connector};
use super::identity::{BodyDecryptor, IdentityFlags};
use super::socket::SocketClient;
use super::{CliError, Result, login, output, topic};

const AGAIN: Duration = Duration::from_millis(500);
/// Someone may be stepping through the service in a debugger.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub(super) struct ListenCommand {
    topic: String,
    /// The service's URL, such as http://localhost:3000/hooks
    #[arg(long, value_name = "URL")]
    forward_to: String,
    /// The first offset [default: where it stopped, or else the next event]
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// Where to note how far it has come [default: under ~/.local/state/nightdesk]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

struct Relay {
    client: ApiClient,
    opener: BodyDecryptor,
    service: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: Uri,
    topic: String,
    state: Option<PathBuf>,
    /// The last that was said, so that it is not said again and again.
    trouble: Option<String>,
}

/// How far it has come.
struct SavedPosition {
    file: PathBuf,
    /// A name can be used again, and a cluster has many URLs.
    topic_made: Value,
}

impl SavedPosition {
    fn read(&self) -> Result<Option<u64>> {
        let unusable = |error: &dyn std::fmt::Display| {
            CliError::Usage(format!("{}: {error}; remove it, or give --from", self.file.display()))
        };
        let saved: Value = match std::fs::read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => serde_json::from_slice(&bytes.map_err(|it| unusable(&it))?)
                .map_err(|it| unusable(&it))?,
        };
        Ok(saved["next"].as_u64().filter(|_| saved["topic_created_at"] == self.topic_made))
    }

    fn write(&self, next: u64) -> Result {
        let draft = self.file.with_added_extension("new");
        let written = std::fs::write(
            &draft,
            json!({ "topic_created_at": self.topic_made, "next": next }).to_string(),
        )
        .and_then(|()| std::fs::rename(draft, &self.file));
        written.map_err(|error| CliError::Other(format!("{}: {error}", self.file.display())))
    }
}

impl ListenCommand {
    pub(super) async fn run(self) -> Result {
        let url = self
            .forward_to
            .parse::<Uri>()
            .ok()
            .filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        let url = url.ok_or_else(|| {
            CliError::Usage(
                "--forward-to must be a URL that starts with http:// or https://".into(),
            )
        })?;
        // A connection that the service is just closing would make a repeat.
        let service = legacy::Client::builder(TokioExecutor::new())
            .http1_title_case_headers(true)
            .pool_idle_timeout(AGAIN)
            .build(connector(None, &self.forward_to)?);
        let (client, opener, mut from) =
            (ApiClient::new(self.connection)?, self.identity.load()?, self.from);
        let mut relay = Relay {
            client,
            opener,
            service,
            url,
            topic: self.topic,
            state: self.state,
            trouble: None,
        };
        loop {
            match relay.follow(&mut from).await {
                Err(CliError::Away(why)) => relay.wait(why).await?,
                ended => return ended,
            }
        }
    }
}

impl Relay {
    async fn wait(&mut self, why: String) -> Result {
        if self.trouble.as_ref() != Some(&why) {
            writeln!(io::stderr(), "{}; trying again", self.trouble.insert(why))?;
        }
        sleep(AGAIN).await;
        Ok(())
    }

    async fn follow(&mut self, from: &mut Option<u64>) -> Result {
        let topic =
            self.client.get(&format!("{}?consistency=strong", topic::path(&self.topic))).await?;
        let file = match &self.state {
            Some(file) => file.clone(),
            None => {
                let key = ring::digest::digest(
                    &ring::digest::SHA256,
                    format!("{} {} {}", self.topic, topic["created_at"], self.url).as_bytes(),
                );
                login::made_folder()?.join(format!("listen-{}", hex::encode(&key.as_ref()[..12])))
            }
        };
        let mark = SavedPosition { file, topic_made: topic["created_at"].clone() };
        let mut next = from
            .take()
            .map_or_else(|| mark.read(), |given| Ok(Some(given)))?
            .or(topic["next"].as_u64())
            .unwrap_or(0);
        mark.write(next)?;
        let mut socket = SocketClient::open(&self.client).await?;
        socket
            .subscribe(
                json!({ "channel": format!("topic/{}", self.topic), "from": next, "raw": true }),
            )
            .await?;
        self.trouble = None;
        writeln!(io::stderr(), "listening to {} from offset {next}", self.topic)?;
        loop {
            let data = socket.next().await?.data.unwrap_or_default();
            let mut event: Value = serde_json::from_str(data.get()).map_err(io::Error::other)?;
            let (offset, body) = (
                event["offset"].as_u64().unwrap_or(next),
                Bytes::from(self.opener.open(&mut event)?),
            );
            if offset > next {
                writeln!(io::stderr(), "{} events had expired", offset - next)?;
            }
            let status = self.deliver(&event, body).await?;
            next = offset + 1;
            mark.write(next)?;
            let line = json!({ "offset": offset, "method": event["method"], "path": event["path"], "status": status });
            let text =
                ["offset", "status", "method", "path"].map(|it| output::text(&line[it])).join(" ");
            writeln!(io::stdout(), "{}", if self.client.json { line.to_string() } else { text })?;
        }
    }

    /// It waits while the service is down. Any other answer is the last word.
    async fn deliver(&mut self, event: &Value, body: Bytes) -> Result<u16> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let request = self.request(event, body.clone(), attempt).map_err(|error| {
                CliError::Other(format!(
                    "no request can be made of event {}: {error}",
                    event["offset"]
                ))
            })?;
            let why = match timeout(PATIENCE, self.service.request(request)).await {
                Ok(Ok(response)) if matches!(response.status().as_u16(), 429 | 502..=504) => {
                    format!("the service answers {}", response.status())
                }
                Ok(Ok(response)) => {
                    let status = response.status().as_u16();
                    let _ =
                        timeout(AGAIN, Limited::new(response.into_body(), 1 << 16).collect()).await;
                    return Ok(status);
                }
                _ => "the service does not answer".into(),
            };
            self.wait(why).await?;
        }
    }

    fn request(
        &self,
        event: &Value,
        body: Bytes,
        attempt: u32,
    ) -> http::Result<Request<Full<Bytes>>> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (host, path, own) = (
            self.url.authority().map_or("", |it| it.as_str()),
            text(&event["path"]),
            self.url.path(),
        );
        let own = if path.is_empty() { own } else { own.strip_suffix('/').unwrap_or(own) };
        let queries = Vec::from_iter(self.url.query().into_iter().chain(event["query"].as_str()));
        let query =
            if queries.is_empty() { String::new() } else { format!("?{}", queries.join("&")) };
        let target =
            format!("{}://{host}{own}{path}{query}", self.url.scheme_str().unwrap_or_default());
        let mut request =
            Request::builder().method(&*text(&event["method"])).uri(target).header("host", host);
        let mut hops = 0u32;
        for header in event["headers"].as_array().into_iter().flatten() {
            if header[0] == "nightdesk-hops" {
                hops = text(&header[1]).parse().unwrap_or(0);
                continue;
            }
            // The API gives each byte as a character.
            request = request.header(
                text(&header[0]),
                Vec::from_iter(text(&header[1]).chars().map(|it| it as u8)),
            );
        }
        request
            .header("content-length", body.len())
            .header("nightdesk-id", text(&event["id"]))
            .header("nightdesk-topic", &self.topic)
            .header("nightdesk-offset", event["offset"].to_string())
            .header("nightdesk-attempt", attempt)
            .header("nightdesk-hops", hops.saturating_add(1))
            .header("nightdesk-received-at", text(&event["received_at"]))
            .body(Full::new(body))
    }
}

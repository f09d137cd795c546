//! The `nightdesk listen` command, which relays a topic's events to a service that the node cannot
//! reach, such as one on a developer's laptop. It receives the events over the node's WebSocket,
//! and sends them to the service one at a time, in order. It saves its position in a file after
//! each event, so that a later run continues from there. With `--subscription`, it is a worker of that pull
//! subscription instead, and the node keeps the position.

use std::io::{self, Write};
use std::path::PathBuf;

use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::client::{ApiClient, ConnectionFlags, connector};
use super::identity::{BodyDecryptor, IdentityFlags};
use super::leasing::{JobResult, LeaseLoop, until_signal};
use super::socket::SocketClient;
use super::subscription::SubscriptionRef;
use super::{CliError, Result, output, topic};
use crate::cli::limits;

#[derive(clap::Args)]
pub(super) struct ListenCommand {
    topic: String,
    /// The service's URL, such as http://localhost:3000/hooks
    #[arg(long, value_name = "URL")]
    forward_to: String,
    /// Take the events from this pull subscription, which then records and retries failures
    #[arg(long, value_name = "NAME", conflicts_with_all = ["from", "state"])]
    subscription: Option<String>,
    /// The first offset [default: the saved position, or else the next event]
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// The file in which to save the position [default: under ~/.local/state/nightdesk]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

struct Relay {
    client: ApiClient,
    decryptor: BodyDecryptor,
    service: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// The service's URL, from `--forward-to`.
    url: Uri,
    topic: String,
    /// The file for the saved position. `None` selects a default in the user's state folder.
    state_file: Option<PathBuf>,
    /// The last error that was printed, so that retries do not print it again.
    last_error: Option<String>,
}

/// The file that stores the offset of the next event to relay.
struct SavedPosition {
    file: PathBuf,
    /// The topic's creation time, which identifies the topic. Its name does not, since a name can
    /// be reused. The node's URL does not either, since a cluster has many URLs.
    topic_created_at: Value,
}

impl SavedPosition {
    /// The saved offset. `None` if the file is missing or belongs to another topic.
    fn read(&self) -> Result<Option<u64>> {
        let file_error = |error: &dyn std::fmt::Display| {
            CliError::Usage(format!("{}: {error}; remove it, or give --from", self.file.display()))
        };
        let saved: Value = match std::fs::read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => serde_json::from_slice(&bytes.map_err(|it| file_error(&it))?)
                .map_err(|it| file_error(&it))?,
        };
        Ok(saved["next"].as_u64().filter(|_| saved["topic_created_at"] == self.topic_created_at))
    }

    /// Replaces the file atomically.
    fn write(&self, next: u64) -> Result {
        let temp_path = self.file.with_added_extension("new");
        let written = std::fs::write(
            &temp_path,
            json!({ "topic_created_at": self.topic_created_at, "next": next }).to_string(),
        )
        .and_then(|()| std::fs::rename(temp_path, &self.file));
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
        // Drop idle connections early. A request on a connection that the service is just closing
        // would fail, and its retry could deliver the event twice.
        let service = legacy::Client::builder(TokioExecutor::new())
            .http1_title_case_headers(true)
            .pool_idle_timeout(limits::LISTEN_RETRY_DELAY)
            .build(connector(None, &self.forward_to)?);
        let client = ApiClient::new(self.connection)?;
        let decryptor = self.identity.load()?;
        let mut from = self.from;
        let mut relay = Relay {
            client,
            decryptor,
            service,
            url,
            topic: self.topic,
            state_file: self.state,
            last_error: None,
        };
        if let Some(name) = self.subscription {
            let subscription = SubscriptionRef { topic: relay.topic.clone(), name };
            let leases = LeaseLoop {
                client: relay.client.clone(),
                subscription,
                lease: limits::LISTEN_LEASE,
            };
            return until_signal(async |stop| {
                leases.run(stop, async |event| relay.relay_leased(event).await).await
            })
            .await;
        }
        loop {
            match relay.follow(&mut from).await {
                Err(CliError::Unavailable(why)) => relay.pause_before_retry(why).await?,
                ended => return ended,
            }
        }
    }
}

impl Relay {
    /// Prints `why` unless it repeats the last error, and sleeps before the caller's retry.
    async fn pause_before_retry(&mut self, why: String) -> Result {
        if self.last_error.as_ref() != Some(&why) {
            writeln!(io::stderr(), "{}; trying again", self.last_error.insert(why))?;
        }
        sleep(limits::LISTEN_RETRY_DELAY).await;
        Ok(())
    }

    /// Subscribes to the topic and relays its events until an error occurs. It takes the value out
    /// of `from`, so that the call after a reconnect continues from the saved position.
    async fn follow(&mut self, from: &mut Option<u64>) -> Result {
        let topic =
            self.client.get(&format!("{}?consistency=strong", topic::path(&self.topic))).await?;
        let file = match &self.state_file {
            Some(file) => file.clone(),
            None => {
                let key = ring::digest::digest(
                    &ring::digest::SHA256,
                    format!("{} {} {}", self.topic, topic["created_at"], self.url).as_bytes(),
                );
                super::state_folder::create_state_folder()?
                    .join(format!("listen-{}", hex::encode(&key.as_ref()[..12])))
            }
        };
        let position = SavedPosition { file, topic_created_at: topic["created_at"].clone() };
        let mut next = from
            .take()
            .map_or_else(|| position.read(), |given| Ok(Some(given)))?
            .or(topic["next"].as_u64())
            .unwrap_or(0);
        position.write(next)?;
        let mut socket = SocketClient::open(&self.client).await?;
        socket
            .subscribe(
                json!({ "channel": format!("topic/{}", self.topic), "from": next, "raw": true }),
            )
            .await?;
        self.last_error = None;
        writeln!(io::stderr(), "listening to {} from offset {next}", self.topic)?;
        loop {
            let data = socket.next().await?.data.unwrap_or_default();
            let mut event: Value = serde_json::from_str(data.get()).map_err(io::Error::other)?;
            let offset = event["offset"].as_u64().unwrap_or(next);
            let body = Bytes::from(self.decryptor.decrypt_event(&mut event)?);
            if offset > next {
                writeln!(io::stderr(), "{} events had expired or been erased", offset - next)?;
            }
            let status = self.deliver(&event, body).await?;
            next = offset + 1;
            position.write(next)?;
            self.print(&event, status)?;
        }
    }

    async fn relay_leased(&mut self, event: &mut Value) -> Result<JobResult> {
        let body = self.decryptor.decrypt_event(event)?.into();
        let status = self.deliver(event, body).await?;
        self.print(event, status)?;
        Ok(if (200..300).contains(&status) {
            Ok(())
        } else {
            Err(format!("the answer was {status}"))
        })
    }

    fn print(&self, event: &Value, status: u16) -> Result {
        let line = json!({ "offset": event["offset"], "method": event["method"], "path": event["path"], "status": status });
        let text =
            ["offset", "status", "method", "path"].map(|it| output::text(&line[it])).join(" ");
        Ok(writeln!(io::stdout(), "{}", if self.client.json { line.to_string() } else { text })?)
    }

    /// Sends an event to the service, and returns the response's status. It retries while the
    /// service is down, which means no answer, 429, or 502 to 504. Any other status is final.
    async fn deliver(&mut self, event: &Value, body: Bytes) -> Result<u16> {
        let mut attempt = event["attempt"].as_u64().map_or(0, |it| it as u32 - 1);
        loop {
            attempt += 1;
            let request = self.request(event, body.clone(), attempt).map_err(|error| {
                CliError::Other(format!(
                    "no request can be made of event {}: {error}",
                    event["offset"]
                ))
            })?;
            let why = match timeout(limits::SERVICE_TIMEOUT, self.service.request(request)).await {
                Ok(Ok(response)) if matches!(response.status().as_u16(), 429 | 502..=504) => {
                    format!("the service answers {}", response.status())
                }
                Ok(Ok(response)) => {
                    let status = response.status().as_u16();
                    let _ = timeout(
                        limits::LISTEN_RETRY_DELAY,
                        Limited::new(response.into_body(), 1 << 16).collect(),
                    )
                    .await;
                    return Ok(status);
                }
                _ => "the service does not answer".into(),
            };
            self.pause_before_retry(why).await?;
        }
    }

    /// Rebuilds the event's original request for the service's URL, and adds the `nightdesk-*`
    /// headers of a delivery. The event's path and query are appended to those of the URL.
    fn request(
        &self,
        event: &Value,
        body: Bytes,
        attempt: u32,
    ) -> http::Result<Request<Full<Bytes>>> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let host = self.url.authority().map_or("", |it| it.as_str());
        let path = text(&event["path"]);
        let base_path = self.url.path();
        let base_path = if path.is_empty() {
            base_path
        } else {
            base_path.strip_suffix('/').unwrap_or(base_path)
        };
        let queries = Vec::from_iter(self.url.query().into_iter().chain(event["query"].as_str()));
        let query =
            if queries.is_empty() { String::new() } else { format!("?{}", queries.join("&")) };
        let target = format!(
            "{}://{host}{base_path}{path}{query}",
            self.url.scheme_str().unwrap_or_default()
        );
        let mut request =
            Request::builder().method(&*text(&event["method"])).uri(target).header("host", host);
        let mut hops = 0u32;
        for header in event["headers"].as_array().into_iter().flatten() {
            if header[0] == "nightdesk-hops" {
                hops = text(&header[1]).parse().unwrap_or(0);
                continue;
            }
            // The API encodes each byte of a header value as one character (Latin-1).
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

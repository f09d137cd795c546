//! The `nightdesk event` commands, which send events to a topic and read them through a node's API.
//! An event is one stored HTTP request, and its offset is its position in the topic. With
//! `--identity`, encrypted bodies are decrypted locally.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use http::Method;
use serde_json::Value;

use super::client::ApiClient;
use super::identity::BodyDecryptor;
use super::url::url_encode;
use super::{CliError, Result, export, output, topic};

#[derive(clap::Subcommand)]
pub(super) enum EventCommand {
    /// List or search a page of a topic's events
    #[command(visible_alias = "search")]
    List(EventListing),
    /// Print a topic's events as they arrive, one per line
    Tail {
        topic: String,
        /// The first offset [default: the next event]
        #[arg(long, value_name = "OFFSET")]
        from: Option<u64>,
        /// Stop after this many events
        #[arg(long, value_name = "N")]
        count: Option<usize>,
    },
    /// Show an event's delivery state at each subscription, with every attempt
    Deliveries(EventRef),
    /// Show an event, with its headers
    #[command(visible_alias = "show")]
    Get(EventRef),
    /// Write an event's body to standard output, byte for byte
    Body(EventRef),
    /// Send an event
    #[command(visible_alias = "publish")]
    Send(SendFlags),
    /// List a page of a topic's delayed events, by due time
    Delayed {
        topic: String,
        /// The id of the first event
        #[arg(long, value_name = "ID")]
        from: Option<String>,
        /// How many events to list, at most 500
        #[arg(long, default_value_t = 100, value_name = "N")]
        limit: u64,
    },
    /// Cancel a delayed event
    Cancel {
        topic: String,
        /// The event's id, or its --timer
        event: String,
    },
    /// Erase an event; it leaves the disks within an hour, or at `nightdesk compact`
    Erase(EventRef),
    /// Write a topic's events to standard output, as JSON lines
    Export(export::ExportFlags),
    /// Add the events that `event export` wrote to a topic
    Import(export::ImportFlags),
}

// The flags of `event list`. They are serialized as the query string of the API call.
#[derive(clap::Args, serde::Serialize)]
pub(super) struct EventListing {
    #[serde(skip)]
    topic: String,
    /// The first offset
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// How many events to list, at most 500 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// How long to wait for an event, if there is none
    #[arg(long, value_name = "DURATION")]
    wait: Option<String>,
    /// The read consistency: fleet, strong or local [default: fleet]
    #[arg(long)]
    consistency: Option<String>,
    /// Only events received on this date (in UTC) or at this RFC 3339 time, or later
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only events received on this date or at this time, or earlier
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only events with this text in their path, query, headers or body
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    /// Match --contains in upper and lower case
    #[arg(long, short = 'I')]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ignore_case: bool,
    /// Only events with this id, path, Idempotency-Key or provider's id
    #[arg(long)]
    key: Option<String>,
    /// The order of offsets: asc or desc [default: asc]
    #[arg(long)]
    order: Option<String>,
}

const COLUMNS: [&str; 6] = ["offset", "id", "received_at", "method", "path", "query"];

/// Long-polls `topic` and prints `remaining` events, starting at `from` or else at the next new
/// event. Once polling has begun, it retries for as long as the node is unavailable.
async fn tail(
    client: &ApiClient,
    decryptor: &BodyDecryptor,
    topic: &str,
    from: Option<u64>,
    mut remaining: usize,
) -> Result {
    let path = topic::path(topic);
    let mut from = from.map_or(
        client.get(&format!("{path}?consistency=strong")).await?["next"].take(),
        Value::from,
    );
    while remaining > 0 {
        let mut page = match client.get(&format!("{path}/events?from={from}&wait=30s")).await {
            Err(CliError::Unavailable(why)) => {
                writeln!(io::stderr(), "{why}; trying again")?;
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                continue;
            }
            page => decryptor.decrypt_page(page?)?,
        };
        for event in page["events"].as_array().into_iter().flatten().take(remaining) {
            let line = if client.json {
                event.to_string()
            } else {
                COLUMNS.map(|it| output::text(&event[it])).join("  ")
            };
            writeln!(io::stdout(), "{}", line.trim_end())?;
            remaining -= 1;
        }
        from = page["next"].take();
    }
    Ok(())
}

/// Words what a pending delivery waits for.
fn waiting_for(wait: &Value) -> String {
    match wait["reason"].as_str() {
        Some("retry") => format!("its retry at {}", output::text(&wait["until"])),
        Some("order") => format!("the event at offset {}", wait["offset"]),
        Some("subscriber") => "the subscriber, which is down".into(),
        Some("pause") => "the subscription to be resumed".into(),
        Some("turn") => "its turn".into(),
        other => other.unwrap_or_default().into(),
    }
}

/// Prints a row for each delivery attempt, and one for each subscription without attempts.
async fn print_deliveries(client: &ApiClient, event_ref: EventRef) -> Result {
    let answer = client.get(&(event_ref.path() + "/deliveries")).await?;
    if client.json {
        return output::json(&answer);
    }
    let mut rows = Vec::new();
    for delivery in answer["deliveries"].as_array().into_iter().flatten() {
        let attempts = delivery["attempts"].as_array().filter(|all| !all.is_empty()).cloned();
        for mut row in attempts.unwrap_or(vec![Value::Null]) {
            (row["subscription"], row["state"]) =
                (delivery["subscription"].clone(), delivery["state"].clone());
            row["waiting_for"] = waiting_for(&delivery["waiting_for"]).into();
            row["response"] =
                output::text(&row["response"]).chars().take(60).collect::<String>().into();
            rows.push(row);
        }
    }
    output::table(
        &[
            "subscription",
            "state",
            "at",
            "status",
            "duration_ms",
            "error",
            "response",
            "waiting_for",
        ],
        &rows,
    )
}

#[derive(clap::Args)]
pub(super) struct EventRef {
    topic: String,
    /// The event's offset or id
    event: String,
}

#[derive(clap::Args)]
pub(super) struct SendFlags {
    topic: String,
    /// The body [default: standard input]
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    data: Option<String>,
    /// A file that holds the body
    #[arg(long, conflicts_with = "data")]
    file: Option<PathBuf>,
    /// POST, PUT, PATCH or DELETE
    #[arg(long, short = 'X', default_value = "POST")]
    method: Method,
    /// The path and query after the topic's name, such as /orders/7?dry=1
    #[arg(long)]
    path: Option<String>,
    /// A header, as 'Name: value'; repeat the flag for more
    #[arg(long, short = 'H', value_parser = super::fields::header)]
    header: Vec<(String, String)>,
    /// Let the event join the topic only after this long, such as 30m
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
    /// Let the event join the topic only at this RFC 3339 time
    #[arg(long, value_name = "TIME", conflicts_with = "delay")]
    not_before: Option<String>,
    /// Name the delayed event, and replace any of that name
    #[arg(long, value_name = "NAME")]
    timer: Option<String>,
}

impl EventRef {
    fn path(&self) -> String {
        format!("{}/events/{}", topic::path(&self.topic), url_encode(&self.event))
    }
}

impl SendFlags {
    async fn run(self, client: &ApiClient) -> Result {
        let path = self.path.unwrap_or_default();
        let slash = if path.is_empty() || path.starts_with(['/', '?']) { "" } else { "/" };
        let mut request =
            client.request(self.method, &format!("/in/{}{slash}{path}", url_encode(&self.topic)));
        for (name, value) in &self.header {
            request = request.header(name, value);
        }
        for (name, value) in [
            ("nightdesk-delay", &self.delay),
            ("nightdesk-not-before", &self.not_before),
            ("nightdesk-timer", &self.timer),
        ] {
            request = value.iter().fold(request, |request, value| request.header(name, value));
        }
        if let Some(token) = &client.token {
            request = request.header("nightdesk-token", token);
        }
        let mut body = self.data.clone().unwrap_or_default().into_bytes();
        match self.file {
            Some(file) => {
                body = std::fs::read(&file)
                    .map_err(|error| CliError::Usage(format!("{}: {error}", file.display())))?
            }
            None if self.data.is_none() => _ = io::stdin().read_to_end(&mut body)?,
            None => {}
        }
        let answer = client.send(request, body.into()).await?;
        // The usual answer is a JSON receipt with the event's id and offset, but a topic can be
        // configured to send any other body.
        let receipt = serde_json::from_slice(&answer).ok().filter(Value::is_object);
        let receipt = receipt
            .unwrap_or_else(|| serde_json::json!({ "reply": String::from_utf8_lossy(&answer) }));
        output::record(&receipt, client.json)
    }
}

impl EventCommand {
    pub(super) async fn run(self, client: &ApiClient, decryptor: &BodyDecryptor) -> Result {
        match self {
            EventCommand::List(listing) => {
                let query = serde_urlencoded::to_string(&listing)
                    .map_err(|error| CliError::Usage(error.to_string()))?;
                let page =
                    client.get(&format!("{}/events?{query}", topic::path(&listing.topic))).await?;
                output::page(&decryptor.decrypt_page(page)?, "events", &COLUMNS, client.json)
            }
            EventCommand::Tail { topic, from, count } => {
                tail(client, decryptor, &topic, from, count.unwrap_or(usize::MAX)).await
            }
            EventCommand::Deliveries(event_ref) => print_deliveries(client, event_ref).await,
            EventCommand::Get(event_ref) => {
                let mut event = client.get(&event_ref.path()).await?;
                decryptor.decrypt_event(&mut event)?;
                output::record(&event, client.json)
            }
            EventCommand::Body(event_ref) => {
                let body = decryptor.decrypt_event(&mut client.get(&event_ref.path()).await?)?;
                Ok(io::stdout().write_all(&body).and_then(|()| io::stdout().flush())?)
            }
            EventCommand::Send(flags) => flags.run(client).await,
            EventCommand::Delayed { topic, from, limit } => {
                let from = from.map_or(String::new(), |it| format!("&from={}", url_encode(&it)));
                let page = client
                    .get(&format!("{}/delayed?limit={limit}{from}", topic::path(&topic)))
                    .await?;
                output::page(
                    &page,
                    "delayed",
                    &["due_at", "id", "name", "method", "path"],
                    client.json,
                )
            }
            EventCommand::Cancel { topic, event } => client
                .call_raw(
                    Method::DELETE,
                    &format!("{}/delayed/{}", topic::path(&topic), url_encode(&event)),
                    None,
                )
                .await
                .map(drop),
            EventCommand::Erase(event_ref) => {
                client.call_raw(Method::DELETE, &event_ref.path(), None).await.map(drop)
            }
            EventCommand::Export(flags) => flags.run(client, decryptor).await,
            EventCommand::Import(flags) => flags.run(client).await,
        }
    }
}

use std::io::{self, Read, Write};
use std::path::PathBuf;

use http::Method;
use serde_json::Value;

use super::client::{ApiClient, escaped};
use super::identity::BodyDecryptor;
use super::{CliError, Result, output, topic};

#[derive(clap::Subcommand)]
pub(super) enum EventCommand {
    /// List or search a page of a topic's events
    #[command(visible_alias = "search")]
    List(EventListing),
    /// Print a topic's events as they come, a line each
    Tail {
        topic: String,
        /// The first offset [default: the next event]
        #[arg(long, value_name = "OFFSET")]
        from: Option<u64>,
        /// Stop after so many
        #[arg(long, value_name = "N")]
        count: Option<usize>,
    },
    /// Show what has become of an event at each subscription, with every attempt
    Deliveries(EventRef),
    /// Show an event, with its headers
    #[command(visible_alias = "show")]
    Get(EventRef),
    /// Write an event's body, byte for byte
    Body(EventRef),
    /// Send an event
    #[command(visible_alias = "publish")]
    Send(SendFlags),
}

#[derive(clap::Args, serde::Serialize)]
pub(super) struct EventListing {
    #[serde(skip)]
    topic: String,
    /// The first offset
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// At most 500 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// How long to wait for an event, if there is none
    #[arg(long, value_name = "DURATION")]
    wait: Option<String>,
    /// fleet, strong or local [default: fleet]
    #[arg(long)]
    consistency: Option<String>,
    /// Only those received at this RFC 3339 time or later
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only those received at this time or earlier
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only those with this text in their path, query, headers or body
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    /// Only those with this path, Idempotency-Key or provider's id
    #[arg(long)]
    key: Option<String>,
    /// asc or desc [default: asc]
    #[arg(long)]
    order: Option<String>,
}

const COLUMNS: [&str; 6] = ["offset", "id", "received_at", "method", "path", "query"];

async fn tail(
    client: &ApiClient,
    opener: &BodyDecryptor,
    topic: &str,
    from: Option<u64>,
    mut left: usize,
) -> Result {
    let path = topic::path(topic);
    let mut from = from.map_or(
        client.get(&format!("{path}?consistency=strong")).await?["next"].take(),
        Value::from,
    );
    while left > 0 {
        let mut page = match client.get(&format!("{path}/events?from={from}&wait=30s")).await {
            Err(CliError::Away(why)) => {
                writeln!(io::stderr(), "{why}; trying again")?;
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                continue;
            }
            page => opener.open_page(page?)?,
        };
        for event in page["events"].as_array().into_iter().flatten().take(left) {
            let line = if client.json {
                event.to_string()
            } else {
                COLUMNS.map(|it| output::text(&event[it])).join("  ")
            };
            writeln!(io::stdout(), "{}", line.trim_end())?;
            left -= 1;
        }
        from = page["next"].take();
    }
    Ok(())
}

async fn deliveries(client: &ApiClient, which: EventRef) -> Result {
    let answer = client.get(&(which.path() + "/deliveries")).await?;
    if client.json {
        return output::json(&answer);
    }
    let mut rows = Vec::new();
    for delivery in answer["deliveries"].as_array().into_iter().flatten() {
        let attempts = delivery["attempts"].as_array().filter(|all| !all.is_empty()).cloned();
        for mut row in attempts.unwrap_or(vec![Value::Null]) {
            (row["subscription"], row["state"]) =
                (delivery["subscription"].clone(), delivery["state"].clone());
            row["response"] =
                output::text(&row["response"]).chars().take(60).collect::<String>().into();
            rows.push(row);
        }
    }
    output::table(
        &["subscription", "state", "at", "status", "duration_ms", "error", "response"],
        &rows,
    )
}

#[derive(clap::Args)]
pub(super) struct EventRef {
    topic: String,
    /// Its offset or its id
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
    /// What follows the topic's name, such as /orders/7?dry=1
    #[arg(long)]
    path: Option<String>,
    /// A header, as 'Name: value'; give it once for each
    #[arg(long, short = 'H', value_parser = super::fields::header)]
    header: Vec<(String, String)>,
}

impl EventRef {
    fn path(&self) -> String {
        format!("{}/events/{}", topic::path(&self.topic), escaped(&self.event))
    }
}

impl SendFlags {
    async fn run(self, client: &ApiClient) -> Result {
        let path = self.path.unwrap_or_default();
        let slash = if path.is_empty() || path.starts_with(['/', '?']) { "" } else { "/" };
        let mut request =
            client.request(self.method, &format!("/in/{}{slash}{path}", escaped(&self.topic)));
        for (name, value) in &self.header {
            request = request.header(name, value);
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
        // A topic may have a reply of its own in place of the receipt.
        let receipt = serde_json::from_slice(&answer).ok().filter(Value::is_object);
        let receipt = receipt
            .unwrap_or_else(|| serde_json::json!({ "reply": String::from_utf8_lossy(&answer) }));
        output::record(&receipt, client.json)
    }
}

impl EventCommand {
    pub(super) async fn run(self, client: &ApiClient, opener: &BodyDecryptor) -> Result {
        match self {
            EventCommand::List(listing) => {
                let query = serde_urlencoded::to_string(&listing)
                    .map_err(|error| CliError::Usage(error.to_string()))?;
                let page =
                    client.get(&format!("{}/events?{query}", topic::path(&listing.topic))).await?;
                output::page(&opener.open_page(page)?, "events", &COLUMNS, client.json)
            }
            EventCommand::Tail { topic, from, count } => {
                tail(client, opener, &topic, from, count.unwrap_or(usize::MAX)).await
            }
            EventCommand::Deliveries(which) => deliveries(client, which).await,
            EventCommand::Get(which) => {
                let mut event = client.get(&which.path()).await?;
                opener.open(&mut event)?;
                output::record(&event, client.json)
            }
            EventCommand::Body(which) => {
                let body = opener.open(&mut client.get(&which.path()).await?)?;
                Ok(io::stdout().write_all(&body).and_then(|()| io::stdout().flush())?)
            }
            EventCommand::Send(sending) => sending.run(client).await,
        }
    }
}

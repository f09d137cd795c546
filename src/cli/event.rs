use std::io::{self, Read, Write};
use std::path::PathBuf;

use http::Method;
use serde_json::Value;

use super::client::{Client, escaped};
use super::{Failure, Result, output, topic};

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// List a page of a topic's events
    List {
        topic: String,
        /// The first offset
        #[arg(long, default_value_t = 0, value_name = "OFFSET")]
        from: u64,
        /// At most 500
        #[arg(long, default_value_t = 100, value_name = "N")]
        limit: u64,
        /// How long to wait for an event, if there is none
        #[arg(long, default_value = "0s", value_name = "DURATION")]
        wait: String,
        /// fleet, strong or local
        #[arg(long, default_value = "fleet")]
        consistency: String,
    },
    /// Show an event, with its headers
    #[command(visible_alias = "show")]
    Get(Which),
    /// Write an event's body, byte for byte
    Body(Which),
    /// Send an event
    #[command(visible_alias = "publish")]
    Send(Sending),
}

#[derive(clap::Args)]
pub(super) struct Which {
    topic: String,
    /// Its offset or its id
    event: String,
}

#[derive(clap::Args)]
pub(super) struct Sending {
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
    #[arg(long, short = 'H', value_name = "HEADER")]
    header: Vec<String>,
}

impl Which {
    fn path(&self) -> String {
        format!("{}/events/{}", topic::path(&self.topic), escaped(&self.event))
    }
}

impl Sending {
    async fn run(self, client: &Client) -> Result {
        let path = self.path.unwrap_or_default();
        let slash = if path.is_empty() || path.starts_with(['/', '?']) { "" } else { "/" };
        let mut request =
            client.request(self.method, &format!("/in/{}{slash}{path}", escaped(&self.topic)));
        for header in &self.header {
            let unclear = || {
                Failure::Usage(format!("the header {header:?} is not of the form 'Name: value'"))
            };
            let (name, value) = header.split_once(':').ok_or_else(unclear)?;
            request = request.header(name.trim(), value.trim());
        }
        if let Some(token) = &client.token {
            request = request.header("nightdesk-token", token);
        }
        let mut body = self.data.clone().unwrap_or_default().into_bytes();
        match self.file {
            Some(file) => {
                body = std::fs::read(&file)
                    .map_err(|error| Failure::Usage(format!("{}: {error}", file.display())))?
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

impl Verb {
    pub(super) async fn run(self, client: &Client) -> Result {
        match self {
            Verb::List { topic, from, limit, wait, consistency } => {
                let (topic, wait, consistency) =
                    (topic::path(&topic), escaped(&wait), escaped(&consistency));
                let page = client.get(&format!("{topic}/events?from={from}&limit={limit}&wait={wait}&consistency={consistency}")).await?;
                if client.json {
                    return output::json(&page);
                }
                let columns = ["offset", "id", "received_at", "method", "path", "query"];
                output::table(&columns, page["events"].as_array().map_or(&[], Vec::as_slice))
            }
            Verb::Get(which) => output::record(&client.get(&which.path()).await?, client.json),
            Verb::Body(which) => {
                let body = client.bytes(Method::GET, &(which.path() + "/body"), None).await?;
                Ok(io::stdout().write_all(&body).and_then(|()| io::stdout().flush())?)
            }
            Verb::Send(sending) => sending.run(client).await,
        }
    }
}

use http::Method;
use serde_json::{Value, json};

use super::client::{Client, escaped};
use super::{Result, fields, output, topic};

pub(super) const COLUMNS: [&str; 8] =
    ["topic", "name", "state", "backlog", "delivered", "dead", "expired", "url"];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// List the subscriptions of one topic, or of all
    List { topic: Option<String> },
    /// Make a subscription
    #[command(mut_arg("url", |url| url.required(true)))]
    Create {
        #[command(flatten)]
        which: Which,
        /// latest, earliest, an offset or an RFC 3339 time [default: latest]
        #[arg(long)]
        start: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a subscription's settings and progress
    #[command(visible_alias = "show")]
    Get(Which),
    /// Change some of a subscription's settings; it keeps its progress
    Update {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        settings: Settings,
    },
    /// Remove a subscription
    Delete(Which),
}

#[derive(clap::Args)]
pub(super) struct Which {
    topic: String,
    name: String,
}

#[derive(clap::Args)]
pub(super) struct Settings {
    /// Where to deliver
    #[arg(long)]
    url: Option<String>,
    /// How many requests may be under way at once [default: 32]
    #[arg(long, value_name = "N")]
    concurrency: Option<u32>,
    /// How long the subscriber may take to answer [default: 30s]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// The waits before each retry of a refused event [default: 5s,5m,30m,2h,5h,10h,14h,20h,24h]
    #[arg(long, value_name = "DURATIONS", value_delimiter = ',')]
    retry_waits: Option<Vec<String>>,
    /// The statuses that make a dead letter at once [default: 410]
    #[arg(long, value_name = "STATUSES", value_delimiter = ',')]
    give_up_on: Option<Vec<u16>>,
}

impl Which {
    fn path(&self) -> String {
        format!("{}/{}", collection(&self.topic), escaped(&self.name))
    }
}

impl Settings {
    fn body(self, name: &str, start: Option<String>) -> Option<Value> {
        Some(fields::given(json!({
            "name": name,
            "url": self.url,
            "start": start.map(|start| start.parse::<u64>().map_or(json!(start), Value::from)),
            "concurrency": self.concurrency,
            "timeout": self.timeout,
            "retry": { "waits": self.retry_waits, "give_up_on": self.give_up_on },
        })))
    }
}

fn collection(topic: &str) -> String {
    topic::path(topic) + "/subscriptions"
}

pub(super) async fn all(client: &Client) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for topic in client.list("/topics", "topics").await? {
        all.extend(client.list(&collection(&output::text(&topic["name"])), "subscriptions").await?);
    }
    Ok(all)
}

impl Verb {
    pub(super) async fn run(self, client: &Client) -> Result {
        let subscription = match self {
            Verb::List { topic } => {
                let rows = match topic {
                    Some(topic) => client.list(&collection(&topic), "subscriptions").await?,
                    None => all(client).await?,
                };
                return output::list("subscriptions", &COLUMNS, rows, client.json);
            }
            Verb::Create { which, start, settings } => {
                client
                    .call(
                        Method::POST,
                        &collection(&which.topic),
                        settings.body(&which.name, start),
                    )
                    .await?
            }
            Verb::Get(which) => client.get(&which.path()).await?,
            Verb::Update { which, settings } => {
                client.call(Method::PATCH, &which.path(), settings.body(&which.name, None)).await?
            }
            Verb::Delete(which) => {
                return client.bytes(Method::DELETE, &which.path(), None).await.map(drop);
            }
        };
        output::record(&subscription, client.json)
    }
}

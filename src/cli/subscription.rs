//! The `nightdesk subscription` commands, which manage subscriptions through a node's API. A
//! subscription delivers one topic's events to one URL. A dead letter is an event that a
//! subscription has stopped retrying.

use std::collections::BTreeSet;
use std::io::{self, Write};

use http::Method;
use serde_json::{Value, json};

use super::client::ApiClient;
use super::url::url_encode;
use super::{Result, fields, output, topic};

/// The columns of a table of subscriptions, here and in `nightdesk status`.
pub(super) const COLUMNS: [&str; 8] =
    ["topic", "name", "state", "backlog", "delivered", "dead", "expired", "url"];

#[derive(clap::Subcommand)]
pub(super) enum SubscriptionCommand {
    /// List the subscriptions of one topic, or of all
    List { topic: Option<String> },
    /// Create a subscription
    #[command(mut_arg("url", |url| url.required_unless_present("kind")))]
    Create {
        #[command(flatten)]
        which: SubscriptionRef,
        /// Where to start: latest, earliest, an offset or an RFC 3339 time [default: latest]
        #[arg(long)]
        start: Option<String>,
        /// push sends events to --url, pull keeps them for workers, and machine makes them inputs of instances [default: push]
        #[arg(long)]
        kind: Option<String>,
        #[command(flatten)]
        settings: SubscriptionFlags,
    },
    /// Show a subscription's settings and progress
    #[command(visible_alias = "show")]
    Get(SubscriptionRef),
    /// Change some of a subscription's settings; it keeps its progress
    Update {
        #[command(flatten)]
        which: SubscriptionRef,
        #[command(flatten)]
        settings: SubscriptionFlags,
    },
    /// Remove a subscription
    Delete(SubscriptionRef),
    /// Stop deliveries until the subscription is resumed; its events wait
    Pause(SubscriptionRef),
    /// Continue deliveries of a paused or disabled subscription
    Resume(SubscriptionRef),
    /// Retry waiting events now, or probe a subscriber that is down
    RetryNow(SubscriptionRef),
    /// Deliver events again
    Replay(Selection),
    /// Give up pending deliveries or dead letters
    Cancel(Selection),
    /// Sign deliveries with a new secret, and for a while with the old one too
    RotateSecret {
        #[command(flatten)]
        which: SubscriptionRef,
        /// The new secret [default: a random one]
        #[arg(long)]
        secret: Option<String>,
        /// How long deliveries are also signed with the old secret [default: 24h]
        #[arg(long, value_name = "DURATION")]
        overlap: Option<String>,
    },
    /// List a page of a subscription's dead letters
    DeadLetters(EventPage),
    /// List a page of the pending events that have failed, and say which of them block others
    Retries(EventPage),
    /// List a page of the events that a pull subscription's workers hold
    Leases(EventPage),
}

#[derive(clap::Args)]
pub(super) struct EventPage {
    #[command(flatten)]
    which: SubscriptionRef,
    /// The first offset
    #[arg(long, default_value_t = 0, value_name = "OFFSET")]
    from: u64,
    /// How many events to list, at most 500
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u64,
}

// The flags of `replay` and `cancel`. They are serialized as the body of the API call.
#[derive(clap::Args, serde::Serialize)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub(super) struct Selection {
    #[command(flatten)]
    #[serde(skip)]
    which: SubscriptionRef,
    /// The first offset of a range
    #[arg(long, value_name = "OFFSET", group = "what")]
    from: Option<u64>,
    /// The last offset of the range [default: the newest]
    #[arg(long, value_name = "OFFSET", requires = "from")]
    to: Option<u64>,
    /// The events received on this date (in UTC) or at this RFC 3339 time, or later
    #[arg(long, value_name = "TIME", group = "what")]
    since: Option<String>,
    /// The events received on this date or at this time, or earlier
    #[arg(long, value_name = "TIME", group = "what")]
    until: Option<String>,
    /// The ids of individual events
    #[arg(long, alias = "event", value_name = "IDS", value_delimiter = ',', group = "what")]
    events: Option<Vec<String>>,
    /// All of the subscription's dead letters
    #[arg(long, group = "what")]
    dead_letters: bool,
    /// Only say how many events this would touch
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct SubscriptionRef {
    pub(super) topic: String,
    pub(super) name: String,
}

#[derive(clap::Args)]
pub(super) struct SubscriptionFlags {
    /// The URL to deliver to
    #[arg(long)]
    url: Option<String>,
    /// How many deliveries may be in flight at once [default: 32]
    #[arg(long, value_name = "N")]
    concurrency: Option<u32>,
    /// How long the subscriber may take to answer [default: 30s]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// The waits before each retry of a refused event [default: 5s,5m,30m,2h,5h,10h,14h,20h,24h]
    #[arg(long, value_name = "DURATIONS", value_delimiter = ',')]
    retry_waits: Option<Vec<String>>,
    /// The statuses that make an event a dead letter without retries [default: 410]
    #[arg(long, value_name = "STATUSES", value_delimiter = ',', value_parser = fields::number_or_text)]
    give_up_on: Option<Vec<Value>>,
    /// The statuses, such as 422 or 4xx, that are the service's final answer: the event is not retried, and is no dead letter
    #[arg(long, value_name = "STATUSES", value_delimiter = ',', value_parser = fields::number_or_text)]
    reject_on: Option<Vec<Value>>,
    /// The statuses that disable the subscription until it is resumed
    #[arg(long, value_name = "STATUSES", value_delimiter = ',', value_parser = fields::number_or_text)]
    disable_on: Option<Vec<Value>>,
    /// The statuses that count as a successful delivery [default: any 2xx]
    #[arg(long, value_name = "STATUSES", value_delimiter = ',', value_parser = fields::number_or_text)]
    success: Option<Vec<Value>>,
    /// Which events are delivered in order: resource, strict, none, path:SEGMENTS, header:NAME or json:POINTER
    /// [default: resource]
    #[arg(long)]
    order: Option<String>,
    /// The most requests a second
    #[arg(long, value_name = "N")]
    rate: Option<serde_json::Number>,
    /// A header to add to deliveries, as 'Name: value'; repeat the flag for more
    #[arg(long, short = 'H', value_parser = fields::header)]
    header: Vec<(String, String)>,
    /// How to sign deliveries: standard-webhooks, ed25519, provider or none [default: provider on a
    /// provider's topic, else standard-webhooks]
    #[arg(long, value_name = "KIND")]
    sign: Option<String>,
    /// The secret to sign with [default: a random one]
    #[arg(long)]
    secret: Option<String>,
    /// Trust the certificate authorities in this PEM file for the subscriber, instead of the
    /// system's
    #[arg(long, value_name = "FILE", value_parser = fields::file_text)]
    subscriber_ca: Option<String>,
    /// A certificate chain in PEM, for a subscriber that demands mutual TLS
    #[arg(long, value_name = "FILE", value_parser = fields::file_text)]
    client_cert: Option<String>,
    /// The private key for --client-cert
    #[arg(long, value_name = "FILE", value_parser = fields::file_text)]
    client_key: Option<String>,
    /// Only events with one of these methods
    #[arg(long, value_name = "METHODS", value_delimiter = ',')]
    filter_methods: Option<Vec<String>>,
    /// Only events whose path starts with this prefix
    #[arg(long, value_name = "PATH")]
    filter_path_prefix: Option<String>,
    /// Only events with this header, as 'Name: value'; repeat a name to allow another value
    #[arg(long, value_name = "HEADER", value_parser = fields::header)]
    filter_header: Vec<(String, String)>,
    /// Only events with this value in their JSON body, as /pointer=value; repeat a pointer to allow
    /// another value
    #[arg(long, value_name = "MATCH", value_parser = fields::parse_json_match)]
    filter_json: Vec<(String, Value)>,
    /// Hand the subscription to this user; that clears its headers, unless --header sets them
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// Reset these fields to their defaults, such as filter,rate
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    unset: Vec<String>,
}

impl SubscriptionRef {
    /// Runs an action on the subscription, such as `pause`.
    async fn post_action(&self, client: &ApiClient, action: &str, body: Value) -> Result<Value> {
        client
            .call(
                Method::POST,
                &format!("{}/{action}", self.path()),
                Some(fields::without_unset(body)),
            )
            .await
    }

    pub(super) fn path(&self) -> String {
        format!("{}/{}", collection_path(&self.topic), url_encode(&self.name))
    }
}

impl EventPage {
    /// `key` is the field of the response that holds the events.
    async fn print(self, client: &ApiClient, key: &str, more_columns: &[&str]) -> Result {
        let EventPage { which, from, limit } = self;
        let page = client
            .get(&format!("{}/{}?from={from}&limit={limit}", which.path(), key.replace('_', "-")))
            .await?;
        let columns =
            [&["offset", "id", "method", "path", "attempts", "at"], more_columns, &["error"]]
                .concat();
        output::page(&page, key, &columns, client.json)
    }
}

impl Selection {
    /// Runs `action`, which is `replay` or `cancel`, and says how many events it has touched.
    async fn run(self, client: &ApiClient, action: &str) -> Result {
        let answer = self.which.post_action(client, action, json!(self)).await?;
        if client.json {
            return output::json(&answer);
        }
        let bound = if answer["count_is_exact"] == false { "at most " } else { "" };
        if self.dry_run {
            return Ok(writeln!(
                io::stdout(),
                "Events that this would {action}: {bound}{}",
                answer["count"]
            )?);
        }
        writeln!(io::stderr(), "Events to {action}: {bound}{}", answer["count"])?;
        output::record(&answer, false)
    }
}

impl SubscriptionFlags {
    /// The JSON body that creates or updates the subscription. An update is a merge patch, in which
    /// a null resets a field to its default.
    fn body(self, name: &str, start: Option<String>, kind: Option<String>) -> Option<Value> {
        let order = self.order.map(|order| match order.split_once(':') {
            Some(("json", pointer)) => json!({ "kind": "json", "pointer": pointer }),
            Some(("path", count)) => {
                json!({ "kind": "path", "segments": fields::number_or_text(count).ok() })
            }
            Some((kind, name)) => json!({ "kind": kind, "name": name }),
            None => json!({ "kind": order }),
        });
        let mut body = fields::without_unset(json!({
            "name": name,
            "url": self.url,
            "kind": kind,
            "start": start.map(|start| start.parse::<u64>().map_or(json!(start), Value::from)),
            "concurrency": self.concurrency,
            "timeout": self.timeout,
            "retry": { "waits": self.retry_waits, "give_up_on": self.give_up_on, "disable_on": self.disable_on, "reject_on": self.reject_on },
            "owner": self.owner,
            "order": order,
            "rate": self.rate,
            "success": self.success,
            "headers": serde_json::Map::from_iter(self.header.into_iter().map(|(name, value)| (name, value.into()))),
            "sign": { "kind": self.sign },
            "secret": self.secret,
            "ca": self.subscriber_ca,
            "client_cert": self.client_cert,
            "client_key": self.client_key,
            "filter": {
                "methods": self.filter_methods, "path_prefix": self.filter_path_prefix,
                "headers": fields::group_by_name(self.filter_header), "json": fields::group_by_name(self.filter_json),
            },
        }));
        self.unset.into_iter().for_each(|field| body[field] = Value::Null);
        Some(body)
    }
}

/// The API path of a topic's subscriptions.
fn collection_path(topic: &str) -> String {
    topic::path(topic) + "/subscriptions"
}

/// Fetches every subscription that the caller may see, those in most trouble first.
pub(super) async fn list_all(client: &ApiClient) -> Result<Vec<Value>> {
    let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
    // A subscription whose state changes can move to a page that was already read. Another pass finds it.
    for _ in 0..3 {
        let mut page = json!({ "next": 0 });
        while !page["next"].is_null() {
            page = client.get(&format!("/subscriptions?limit=500&from={}", page["next"])).await?;
            let rows = page["subscriptions"].as_array().into_iter().flatten();
            all.extend(rows.filter(|it| seen.insert(full_name(it))).cloned());
        }
        if page["total"].as_u64() <= Some(all.len() as u64) {
            break;
        }
    }
    Ok(all)
}

fn full_name(subscription: &Value) -> [String; 2] {
    [&subscription["topic"], &subscription["name"]].map(output::text)
}

impl SubscriptionCommand {
    pub(super) async fn run(self, client: &ApiClient) -> Result {
        let subscription = match self {
            SubscriptionCommand::List { topic } => {
                let mut rows = match topic {
                    Some(topic) => client.list(&collection_path(&topic), "subscriptions").await?,
                    None => list_all(client).await?,
                };
                rows.sort_by_cached_key(full_name);
                return output::list("subscriptions", &COLUMNS, rows, client.json);
            }
            SubscriptionCommand::Create { which, start, kind, settings } => {
                client
                    .call(
                        Method::POST,
                        &collection_path(&which.topic),
                        settings.body(&which.name, start, kind),
                    )
                    .await?
            }
            SubscriptionCommand::Pause(which) => {
                which.post_action(client, "pause", json!({})).await?
            }
            SubscriptionCommand::Resume(which) => {
                which.post_action(client, "resume", json!({})).await?
            }
            SubscriptionCommand::RetryNow(which) => {
                which.post_action(client, "retry-now", json!({})).await?
            }
            SubscriptionCommand::Replay(selection) => return selection.run(client, "replay").await,
            SubscriptionCommand::Cancel(selection) => return selection.run(client, "cancel").await,
            SubscriptionCommand::RotateSecret { which, secret, overlap } => {
                which
                    .post_action(
                        client,
                        "rotate-secret",
                        json!({ "secret": secret, "overlap": overlap }),
                    )
                    .await?
            }
            SubscriptionCommand::DeadLetters(page) => {
                return page.print(client, "dead_letters", &[]).await;
            }
            SubscriptionCommand::Retries(page) => {
                return page.print(client, "retries", &["until", "blocks_key"]).await;
            }
            SubscriptionCommand::Leases(page) => {
                return page.print(client, "leases", &["leased_at", "until"]).await;
            }
            SubscriptionCommand::Get(which) => client.get(&which.path()).await?,
            SubscriptionCommand::Update { which, settings } => {
                client
                    .call(Method::PATCH, &which.path(), settings.body(&which.name, None, None))
                    .await?
            }
            SubscriptionCommand::Delete(which) => {
                return client.call_raw(Method::DELETE, &which.path(), None).await.map(drop);
            }
        };
        output::record(&subscription, client.json)
    }
}

//! The `nightdesk topic` commands, which manage topics through a node's API. A topic is a named,
//! ordered list of stored HTTP requests, which are called events.

use std::io::{self, Write};

use http::Method;
use serde_json::{Value, json};

use super::client::ApiClient;
use super::url::url_encode;
use super::values::ByteSize;
use super::{Result, fields, output};

#[derive(clap::Subcommand)]
pub(super) enum TopicCommand {
    /// List the topics
    List,
    /// Create a topic
    Create(TopicFlags),
    /// Show a topic's settings and statistics
    #[command(visible_alias = "show")]
    Get { name: String },
    /// Change some of a topic's settings
    Update {
        #[command(flatten)]
        settings: TopicFlags,
        /// Show what would change, and how many events would expire, without changing anything
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove a topic, with its events and subscriptions
    Delete { name: String },
}

#[derive(clap::Args)]
pub(super) struct TopicFlags {
    name: String,
    /// How senders authenticate: token, open, basic, header, github, stripe, slack, shopify, twilio, zoom, meta,
    /// standard-webhooks or hmac [default: token]
    #[arg(long, value_name = "KIND")]
    accept: Option<String>,
    /// A secret for --accept; repeat the flag for more, with the one to sign with first
    #[arg(long, value_name = "TEXT")]
    secret: Option<Vec<String>>,
    /// Another setting for --accept, such as header=X-Signature; repeat the flag for more
    #[arg(long, value_name = "FIELD=VALUE", value_parser = fields::parse_pair)]
    accept_option: Vec<(String, String)>,
    /// Take requests only from these addresses or blocks
    #[arg(long, value_name = "CIDR,CIDR", value_delimiter = ',')]
    accept_from: Option<Vec<String>>,
    /// Give callers this subscription's answers
    #[arg(long, value_name = "SUBSCRIPTION")]
    respond: Option<String>,
    /// How long a caller waits for the answer, at most 60s [default: 5s]
    #[arg(long, value_name = "DURATION")]
    respond_wait: Option<String>,
    /// Pass GET, HEAD and OPTIONS to that subscription's URL [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    respond_reads: Option<bool>,
    /// Take every request to these hosts for this topic; it needs an admin
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',')]
    hosts: Option<Vec<String>>,
    /// Let pages of these origins, or of *, call the topic
    #[arg(long, value_name = "ORIGIN,ORIGIN", value_delimiter = ',')]
    cors_origins: Option<Vec<String>>,
    /// Let those pages send cookies [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    cors_credentials: Option<bool>,
    /// Extra handshakes to answer: microsoft-graph, cloudevents, probe
    #[arg(long, value_delimiter = ',')]
    handshakes: Option<Vec<String>>,
    /// The most events a second that each node accepts
    #[arg(long, value_name = "N")]
    rate: Option<serde_json::Number>,
    /// An age or OpenSSH public key to encrypt bodies to; repeat the flag for more
    #[arg(long, value_name = "KEY")]
    encrypt_to: Option<Vec<String>>,
    /// The user who owns the topic [default: its creator]
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// Grant rights to a user, as in ann=publish,subscribe, or revoke them with ann=; repeat the
    /// flag for each user
    #[arg(long, value_name = "USER=RIGHTS", value_parser = fields::parse_pair)]
    grant: Vec<(String, String)>,
    /// Pass senders' Authorization and Cookie headers to every subscription, not only to an admin's
    /// or the owner's [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    share_credentials: Option<bool>,
    /// Reset these fields to their defaults, such as rate,encrypt_to
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    unset: Vec<String>,
    /// How long the delivery history is retained [default: 7d]
    #[arg(long, value_name = "DURATION")]
    delivery_retention: Option<String>,
    /// When an event is acknowledged to its sender: quorum, fleet or received [default: quorum]
    #[arg(long)]
    ack: Option<String>,
    /// How long events are retained [default: 7d]
    #[arg(long, value_name = "DURATION")]
    retention: Option<String>,
    /// The longest that a sender may delay an event [default: 365d; the retention if the topic is open; 0s for a provider]
    #[arg(long, value_name = "DURATION")]
    max_delay: Option<String>,
    /// The largest body that the topic accepts [default: 25MiB]
    #[arg(long, value_name = "SIZE")]
    max_body: Option<ByteSize>,
    /// How long an Idempotency-Key is remembered [default: 24h]
    #[arg(long, value_name = "DURATION")]
    dedupe_window: Option<String>,
    /// The status that a sender gets [default: 202]
    #[arg(long, value_name = "STATUS")]
    reply_status: Option<u16>,
    /// The body that a sender gets, in place of the event's id and offset
    #[arg(long, value_name = "TEXT")]
    reply_body: Option<String>,
    /// The Content-Type of --reply-body
    #[arg(long, value_name = "TYPE")]
    reply_content_type: Option<String>,
}

impl TopicFlags {
    /// The JSON body that creates or updates the topic. An update is a merge patch, in which a null
    /// resets a field to its default or removes a user's grant.
    fn body(&self) -> Option<Value> {
        let mut accept =
            json!({ "kind": self.accept, "secrets": self.secret, "from": self.accept_from });
        self.accept_option.iter().for_each(|(field, value)| accept[field] = json!(value));
        let mut body = fields::without_unset(json!({
            "name": self.name,
            "rate": self.rate,
            "encrypt_to": self.encrypt_to,
            "owner": self.owner,
            "share_credentials": self.share_credentials,
            "accept": accept,
            "respond": { "subscription": self.respond, "wait": self.respond_wait, "reads": self.respond_reads },
            "hosts": self.hosts,
            "cors": { "origins": self.cors_origins, "credentials": self.cors_credentials },
            "handshakes": self.handshakes,
            "delivery_retention": self.delivery_retention,
            "ack": self.ack,
            "retention": self.retention,
            "max_delay": self.max_delay,
            "max_body": self.max_body.map(|it| it.0),
            "dedupe_window": self.dedupe_window,
            "reply": { "status": self.reply_status, "body": self.reply_body, "content_type": self.reply_content_type },
        }));
        for (user, rights) in &self.grant {
            body["grants"][user] =
                json!((!rights.is_empty()).then(|| Vec::from_iter(rights.split(','))));
        }
        self.unset.iter().for_each(|field| body[field] = Value::Null);
        Some(body)
    }
}

/// The topic's API path, relative to `/api/v1`.
pub(super) fn path(topic: &str) -> String {
    format!("/topics/{}", url_encode(topic))
}

/// One line for each effect in `preview`, which is the answer to a dry run or one change of `apply`.
pub(super) fn effects(preview: &Value) -> Vec<String> {
    let items = |key| preview[key].as_array().into_iter().flatten();
    let shown = |value: &Value| if value.is_null() { "(none)".into() } else { output::text(value) };
    let fields = items("fields").map(|it| {
        format!("{}: {} -> {}", shown(&it["field"]), shown(&it["old"]), shown(&it["new"]))
    });
    let expiring = preview["expiring"]
        .as_u64()
        .filter(|it| *it > 0)
        .map(|it| format!("stored events that this removes: {it}"));
    fields
        .chain(expiring)
        .chain(items("warnings").map(|it| format!("warning: {}", output::text(it))))
        .collect()
}

impl TopicCommand {
    pub(super) async fn run(self, client: &ApiClient) -> Result {
        let topic = match self {
            TopicCommand::List => {
                let columns = ["name", "events", "bytes", "first", "next", "retention"];
                return output::list(
                    "topics",
                    &columns,
                    client.list("/topics", "topics").await?,
                    client.json,
                );
            }
            TopicCommand::Create(settings) => {
                client.call(Method::POST, "/topics", settings.body()).await?
            }
            TopicCommand::Get { name } => client.get(&path(&name)).await?,
            TopicCommand::Update { settings, dry_run } => {
                let path = path(&settings.name);
                let preview = client
                    .call(Method::PATCH, &format!("{path}?dry_run=true"), settings.body())
                    .await?;
                let effects = String::from_iter(effects(&preview).into_iter().map(|it| it + "\n"));
                match (dry_run, client.json) {
                    (true, true) => return output::json(&preview),
                    (true, false) if effects.is_empty() => {
                        return Ok(writeln!(io::stdout(), "Nothing would change.")?);
                    }
                    (true, false) => return Ok(write!(io::stdout(), "{effects}")?),
                    (false, true) => {}
                    (false, false) => write!(io::stderr(), "{effects}")?,
                }
                client.call(Method::PATCH, &path, settings.body()).await?
            }
            TopicCommand::Delete { name } => {
                return client.call_raw(Method::DELETE, &path(&name), None).await.map(drop);
            }
        };
        output::record(&topic, client.json)
    }
}

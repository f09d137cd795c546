//! The `nightdesk schedule` commands, which manage schedules through a node's API. A schedule stores an event in its
//! topic at set times.

use http::Method;
use serde_json::{Value, json};

use super::client::ApiClient;
use super::url::url_encode;
use super::{Result, fields, output, topic};

#[derive(clap::Subcommand)]
pub(super) enum ScheduleCommand {
    /// List a topic's schedules
    List { topic: String },
    /// Create a schedule
    Create(ScheduleFlags),
    /// Show a schedule's settings, and its last and next runs
    #[command(visible_alias = "show")]
    Get {
        #[command(flatten)]
        which: ScheduleRef,
        /// Show the runs after this RFC 3339 time
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
    },
    /// Change some of a schedule's settings
    Update(ScheduleFlags),
    /// Remove a schedule
    Delete(ScheduleRef),
    /// Make no runs until the schedule is resumed; they are not made up for
    Pause(ScheduleRef),
    /// Continue a paused schedule
    Resume(ScheduleRef),
    /// Send the schedule's event once now
    RunNow(ScheduleRef),
}

#[derive(clap::Args)]
pub(super) struct ScheduleRef {
    topic: String,
    name: String,
}

#[derive(clap::Args)]
pub(super) struct ScheduleFlags {
    #[command(flatten)]
    which: ScheduleRef,
    /// Five fields as in crontab, such as '0 3 * * MON', or a name such as @daily
    #[arg(long, value_name = "EXPRESSION", conflicts_with = "every")]
    cron: Option<String>,
    /// The time between two runs, at least 1s
    #[arg(long, value_name = "DURATION")]
    every: Option<String>,
    /// The time zone of --cron, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// POST, PUT, PATCH or DELETE [default: POST]
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// The event's path and query, such as /reports?kind=daily
    #[arg(long)]
    path: Option<String>,
    /// A header, as 'Name: value'; repeat the flag for more
    #[arg(long, short = 'H', value_parser = fields::header)]
    header: Vec<(String, String)>,
    /// The event's body
    #[arg(
        long,
        short = 'd',
        visible_alias = "data",
        value_name = "TEXT",
        allow_hyphen_values = true
    )]
    body: Option<String>,
    /// Which runs to make after the cluster was down: once, skip or all [default: once]
    #[arg(long)]
    missed: Option<String>,
    /// Reset these fields to their defaults, such as headers,body
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    unset: Vec<String>,
}

fn collection_path(topic: &str) -> String {
    topic::path(topic) + "/schedules"
}

impl ScheduleRef {
    fn path(&self) -> String {
        format!("{}/{}", collection_path(&self.topic), url_encode(&self.name))
    }
}

impl ScheduleFlags {
    fn body(&self) -> Option<Value> {
        let mut body = fields::without_unset(json!({
            "name": self.which.name,
            "cron": self.cron,
            "every": self.every,
            "time_zone": self.time_zone,
            "method": self.method,
            "path": self.path,
            "headers": Value::from_iter(self.header.clone()),
            "body": self.body,
            "missed": self.missed,
        }));
        self.unset.iter().for_each(|field| body[field] = Value::Null);
        Some(body)
    }
}

impl ScheduleCommand {
    pub(super) async fn run(self, client: &ApiClient) -> Result {
        let (method, path, body) = match self {
            ScheduleCommand::List { topic } => {
                let mut rows = client.list(&collection_path(&topic), "schedules").await?;
                for row in rows.iter_mut().filter(|_| !client.json) {
                    row["next_run"] = row["next_runs"][0].clone();
                }
                let columns =
                    ["name", "state", "cron", "every", "time_zone", "last_run", "next_run"];
                return output::list("schedules", &columns, rows, client.json);
            }
            ScheduleCommand::Delete(which) => {
                return client.call_raw(Method::DELETE, &which.path(), None).await.map(drop);
            }
            ScheduleCommand::Create(flags) => {
                (Method::POST, collection_path(&flags.which.topic), flags.body())
            }
            ScheduleCommand::Update(flags) => (Method::PATCH, flags.which.path(), flags.body()),
            ScheduleCommand::Get { which, after } => (
                Method::GET,
                which.path()
                    + &after.map_or(String::new(), |it| format!("?after={}", url_encode(&it))),
                None,
            ),
            ScheduleCommand::Pause(which) => (Method::POST, which.path() + "/pause", None),
            ScheduleCommand::Resume(which) => (Method::POST, which.path() + "/resume", None),
            ScheduleCommand::RunNow(which) => (Method::POST, which.path() + "/run-now", None),
        };
        output::record(&client.call(method, &path, body).await?, client.json)
    }
}

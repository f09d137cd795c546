//! The `nightdesk alerts` command. An admin sees all alerts, and a member those about their own subscriptions.

use super::client::{ApiClient, ConnectionFlags};
use super::{Result, output};

#[derive(clap::Args)]
pub(super) struct AlertsCommand {
    /// The offset to go back from [default: the newest]
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// How many alerts to list, at most 500
    #[arg(long, default_value_t = 25, value_name = "N")]
    limit: u64,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl AlertsCommand {
    pub(super) async fn run(self) -> Result {
        let client = ApiClient::new(self.connection)?;
        let from = self.from.map_or(String::new(), |it| format!("&from={it}"));
        let page = client.get(&format!("/alerts?limit={}{from}", self.limit)).await?;
        output::page(&page, "alerts", &["timestamp", "type", "text"], client.json)
    }
}

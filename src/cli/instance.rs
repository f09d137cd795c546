//! The `nightdesk instance` commands, which list, show and repair a durable machine's instances through a node's API.

use http::Method;

use super::client::ApiClient;
use super::subscription::SubscriptionRef;
use super::url::url_encode;
use super::{Result, output};

#[derive(clap::Subcommand)]
pub(super) enum InstanceCommand {
    /// List a page of instances, those that have had their label longest first
    List {
        #[command(flatten)]
        machine: SubscriptionRef,
        /// Only those with this label, or one below it
        #[arg(long)]
        label: Option<String>,
        /// Only those that have had their label for this long
        #[arg(long, value_name = "DURATION")]
        older_than: Option<String>,
        /// Only those that are parked
        #[arg(long)]
        parked: bool,
        /// Where the page starts, as the previous one says
        #[arg(long, value_name = "NEXT")]
        from: Option<String>,
    },
    /// Show an instance's state, timers and latest steps
    #[command(visible_alias = "show")]
    Get(InstanceRef),
    /// Remove an instance and its timers
    Delete(InstanceRef),
    /// Try an instance's failed input again now
    Retry(InstanceRef),
    /// Give up an instance's failed input, and go on with the next
    Skip(InstanceRef),
}

#[derive(clap::Args)]
pub(super) struct InstanceRef {
    #[command(flatten)]
    machine: SubscriptionRef,
    key: String,
}

impl InstanceRef {
    fn path(&self) -> String {
        format!("{}/instances/{}", self.machine.path(), url_encode(&self.key))
    }
}

impl InstanceCommand {
    pub(super) async fn run(self, client: &ApiClient) -> Result {
        let (method, path) = match self {
            InstanceCommand::List { machine, label, older_than, parked, from } => {
                let mut path = format!("{}/instances?parked={parked}", machine.path());
                for (name, value) in [("label", label), ("older_than", older_than), ("from", from)]
                {
                    path.extend(value.map(|it| format!("&{name}={}", url_encode(&it))));
                }
                let page = client.call(Method::GET, &path, None).await?;
                return output::page(
                    &page,
                    "instances",
                    &["key", "label", "label_since", "parked", "failing_at"],
                    client.json,
                );
            }
            InstanceCommand::Delete(which) => {
                return client.call_raw(Method::DELETE, &which.path(), None).await.map(drop);
            }
            InstanceCommand::Get(which) => (Method::GET, which.path()),
            InstanceCommand::Retry(which) => (Method::POST, which.path() + "/retry"),
            InstanceCommand::Skip(which) => (Method::POST, which.path() + "/skip"),
        };
        output::record(&client.call(method, &path, None).await?, client.json)
    }
}

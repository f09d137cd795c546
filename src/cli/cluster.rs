//! The `nightdesk cluster` commands, which show and change a cluster's members and reset its log
//! time, and `nightdesk compact`. All of them call a running node's API, except `recover`, which works on the data folder of
//! a stopped node.

use std::io::{self, Write};
use std::path::PathBuf;

use http::Method;
use nightdesk::{Config, Node};

use super::client::ApiClient;
use super::output::{self, text};
use super::secrets_key::SecretsKeyFlags;
use super::settings::DEFAULT_DATA;
use super::url::url_encode;
use super::{CliError, Result};

/// What `recover` prints, instead of running, when `--accept-loss` is missing.
const DATA_LOSS_WARNING: &str = "this makes the node the only member of a new cluster.
  - Events and changes that the old cluster acknowledged, and this node had not received, are lost.
    Their offsets will be given to other events.
  - Events that were delivered lately may be delivered again.
  - If the end of its log is damaged, what follows the damage is set aside and lost too.
  - Other nodes set their logs aside when they next start, and join it.
Do it only if a majority is gone for good, and on the node whose log goes furthest.";

#[derive(clap::Subcommand)]
pub(super) enum ClusterSubcommand {
    /// Show the nodes, and which one is the leader
    Status,
    /// Print a token that lets one node join within an hour
    Invite,
    /// Remove a node from the cluster
    Remove {
        /// The node's id or name
        #[arg(id = "member", value_name = "NODE")]
        node: String,
    },
    /// Replace the key of the cluster's certificate authority, so that removed nodes can no longer connect
    RotateAuthority {
        /// The new secret for nodes that use --peers [default: a random key, so that nodes need a join token]
        #[arg(
            long,
            env = "NIGHTDESK_NEW_CLUSTER_SECRET",
            value_name = "SECRET",
            hide_env_values = true
        )]
        new_cluster_secret: Option<String>,
    },
    /// Set the log time to the leader's clock, after a wrong clock has been corrected
    ResetClock,
    /// Turn a stopped node into a single-node cluster, after a majority is permanently lost
    Recover {
        /// The stopped node's data folder
        #[arg(long, env = "NIGHTDESK_DATA", value_name = "DIR", default_value = DEFAULT_DATA)]
        data: PathBuf,
        /// The node's name [default: its id]
        #[arg(long, env = "NIGHTDESK_NAME")]
        name: Option<String>,
        #[command(flatten)]
        key: SecretsKeyFlags,
        /// Run the recovery. Without this flag, the command only explains what may be lost
        #[arg(long)]
        accept_loss: bool,
    },
}

/// `nightdesk compact`.
pub(super) async fn compact(client: &ApiClient) -> Result {
    let answer = client.call(Method::POST, "/compactions", None).await?;
    output::page(&answer, "nodes", &["id", "name", "state", "set_aside"], client.json)
}

impl ClusterSubcommand {
    pub(super) async fn run(self, client: &ApiClient) -> Result {
        match self {
            ClusterSubcommand::Status => {
                let cluster = client.get("/cluster").await?;
                if client.json {
                    return output::json(&cluster);
                }
                let columns = ["id", "name", "address", "role", "applied", "lag", "lease", "live"];
                output::table(&columns, cluster["nodes"].as_array().map_or(&[], Vec::as_slice))?;
                if let Some(tip) = cluster["tip"].as_u64() {
                    writeln!(io::stdout(), "\nThe fleet tip is at {tip}.")?;
                }
                if let Some(key) = cluster["secrets_key"].as_str() {
                    writeln!(io::stdout(), "Secrets are encrypted with the key {key}.")?;
                }
                if cluster["leader"].is_null() {
                    writeln!(
                        io::stdout(),
                        "\nThis node knows of no leader, so it takes no events."
                    )?;
                }
                Ok(())
            }
            ClusterSubcommand::Invite => {
                let invitation = client.call(Method::POST, "/cluster/join-tokens", None).await?;
                if client.json {
                    output::json(&invitation)
                } else {
                    Ok(writeln!(io::stdout(), "{}", text(&invitation["token"]))?)
                }
            }
            ClusterSubcommand::Remove { node } => client
                .call_raw(Method::DELETE, &format!("/cluster/nodes/{}", url_encode(&node)), None)
                .await
                .map(drop),
            ClusterSubcommand::RotateAuthority { new_cluster_secret } => {
                let body = serde_json::json!({ "cluster_secret": new_cluster_secret });
                let rotated =
                    client.call(Method::POST, "/cluster/rotate-authority", Some(body)).await?;
                if client.json {
                    return output::json(&rotated);
                }
                writeln!(
                    io::stderr(),
                    "Rotated. A node that has a ca.pem replaces it with this certificate at its next start:"
                )?;
                Ok(write!(io::stdout(), "{}", rotated["ca"].as_str().unwrap_or_default())?)
            }
            ClusterSubcommand::ResetClock => {
                let reset = client.call(Method::POST, "/cluster/reset-clock", None).await?;
                output::record(&reset, client.json)
            }
            ClusterSubcommand::Recover { accept_loss: false, .. } => Err(CliError::Usage(format!(
                "{DATA_LOSS_WARNING}\nTo go ahead, add --accept-loss."
            ))),
            ClusterSubcommand::Recover { data, name, key, .. } => {
                Node::recover_alone(
                    name.into_iter().fold(key.add_to(Config::on_disk(data))?, Config::name),
                )
                .await?;
                Ok(writeln!(
                    io::stdout(),
                    "This node is now a cluster of one. Start it, and then restart the others."
                )?)
            }
        }
    }
}

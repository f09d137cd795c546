use std::io::{self, Write};

use serde_json::{Value, json};

use super::client::Client;
use super::output::{self, text};
use super::{Result, subscription};

pub(super) async fn run(client: &Client) -> Result {
    let mut node = client.get("/node").await?;
    if client.json {
        return output::json(&node);
    }
    let (id, role, version) = (text(&node["id"]), text(&node["role"]), text(&node["version"]));
    let Value::Array(mut subsystems) = node["subsystems"].take() else {
        return output::json(&node);
    };
    writeln!(
        io::stdout(),
        "node {id}, {role}, version {version}, log of {} bytes\n",
        node["log"]["bytes"]
    )?;
    for subsystem in &mut subsystems {
        let path: Vec<String> =
            subsystem["state"].as_array().into_iter().flatten().map(text).collect();
        subsystem["state"] = json!(path.join(" / "));
    }
    output::table(&["name", "state", "queued"], &subsystems)?;
    let subscriptions = subscription::all(client).await?;
    if subscriptions.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    output::table(&subscription::COLUMNS, &subscriptions)
}

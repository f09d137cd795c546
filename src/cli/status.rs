//! The `nightdesk status` command. It prints a node's role, any warnings about it, the state of
//! each of its subsystems, and the progress of every subscription, those in trouble first.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::client::ApiClient;
use super::output::{self, text};
use super::{Result, subscription};

pub(super) async fn run(client: &ApiClient) -> Result {
    let mut node = client.get("/node").await?;
    if client.json {
        return output::json(&node);
    }
    let id = text(&node["id"]);
    let role = text(&node["role"]);
    let version = text(&node["version"]);
    let Value::Array(mut subsystems) = node["subsystems"].take() else {
        return output::json(&node);
    };
    writeln!(
        io::stdout(),
        "node {id}, {role}, version {version}, log of {} bytes\n",
        node["log"]["bytes"]
    )?;
    for warning in warnings(&node) {
        writeln!(io::stdout(), "{warning}\n")?;
    }
    for subsystem in &mut subsystems {
        let path: Vec<String> =
            subsystem["state"].as_array().into_iter().flatten().map(text).collect();
        subsystem["state"] = json!(path.join(" / "));
    }
    output::table(&["name", "state", "queued"], &subsystems)?;
    let subscriptions = subscription::list_all(client).await?;
    if subscriptions.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    let columns = [&subscription::COLUMNS[..], &["state_since", "last_error"]].concat();
    output::table(&columns, &subscriptions)
}

/// Describes anything unusual in `node`, the response of `GET /node`: a catch-up in progress,
/// abstention from voting, a part of the log that was set aside, or damaged files.
fn warnings(node: &Value) -> Vec<String> {
    // The API's field `sync` is the progress of catch-up: downloading missing data from peers.
    let catch_up = &node["sync"];
    let size = |it: &Value| indicatif::HumanBytes(it.as_u64().unwrap_or(0));
    let time_left = catch_up["seconds_left"]
        .as_u64()
        .map_or(String::new(), |seconds| format!(", {seconds} s left"));
    let warnings = [
        (
            catch_up.is_object(),
            format!(
                "Catching up: {} of {}, {} a second{time_left}.",
                size(&catch_up["bytes"]),
                size(&catch_up["total_bytes"]),
                size(&catch_up["bytes_a_second"])
            ),
        ),
        (
            node["abstaining"] == true,
            "It abstains from voting until it has received the entries that it may have lost."
                .into(),
        ),
        (
            node["set_aside"].is_string(),
            format!("Part of its log has been set aside in {}.", text(&node["set_aside"])),
        ),
    ];
    let paused = (
        node["pauses_delivery"] == true,
        "It was started with --pause-delivery, so it calls no subscriber while it leads.".into(),
    );
    let damage = node["damage"].as_array().into_iter().flatten().map(text);
    warnings
        .into_iter()
        .chain([paused])
        .filter_map(|(applies, warning)| applies.then_some(warning))
        .chain(damage)
        .collect()
}
